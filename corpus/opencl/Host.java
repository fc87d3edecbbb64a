import com.sun.jna.Callback;
import com.sun.jna.NativeLibrary;
import com.sun.jna.Pointer;
import com.sun.jna.ptr.PointerByReference;
import java.util.concurrent.CountDownLatch;

/** OpenCL from the JVM, through JNA. Usage: Host work|daemon|callback */
public class Host {
    static final NativeLibrary CL = NativeLibrary.getInstance("libOpenCL.so.1");
    static final String SOURCE =
        "kernel void count(global long *out, long steps) { volatile long n = 0; while (n < steps) n++; *out = n; }";

    public interface Completed extends Callback {
        void invoke(Pointer event, int status, Pointer data);
    }

    static final Completed IGNORE = (event, status, data) -> {};

    static void call(String name, Object... arguments) {
        int code = CL.getFunction(name).invokeInt(arguments);
        if (code != 0) throw new IllegalStateException(name + " returned " + code);
    }

    static Pointer make(String name, Object... arguments) {
        return CL.getFunction(name).invokePointer(arguments);
    }

    final Pointer context;
    final Pointer queue;
    final Pointer kernel;

    Host() {
        PointerByReference platform = new PointerByReference();
        PointerByReference device = new PointerByReference();
        call("clGetPlatformIDs", 1, platform, null);
        call("clGetDeviceIDs", platform.getValue(), 0xFFFFFFFFL, 1, device, null);
        context = make("clCreateContext", null, 1, device, null, null, null);
        queue = make("clCreateCommandQueue", context, device.getValue(), 0L, null);
        Pointer program = make("clCreateProgramWithSource", context, 1, new String[] {SOURCE}, null, null);
        call("clBuildProgram", program, 0, null, "", null, null);
        kernel = make("clCreateKernel", program, "count", null);
    }

    Pointer launch(long steps, PointerByReference event) {
        Pointer out = make("clCreateBuffer", context, 1L, 8L, null, null);
        call("clSetKernelArg", kernel, 0, 8L, new PointerByReference(out));
        call("clSetKernelArg", kernel, 1, 8L, new long[] {steps});
        call("clEnqueueNDRangeKernel", queue, kernel, 1, null, new long[] {1}, null, 0, null, event);
        return out;
    }

    long count(long steps) {
        Pointer out = launch(steps, null);
        long[] result = new long[1];
        call("clEnqueueReadBuffer", queue, out, 1, 0L, 8L, result, 0, null, null);
        call("clReleaseMemObject", out);
        return result[0];
    }

    public static void main(String[] arguments) throws InterruptedException {
        Host host = new Host();
        System.out.println(host.count(42));
        if (arguments[0].equals("daemon")) {
            CountDownLatch busy = new CountDownLatch(20);
            Thread worker = new Thread(() -> {
                while (host.count(100_000) > 0) busy.countDown();
            });
            worker.setDaemon(true);
            worker.start();
            busy.await();
        } else if (arguments[0].equals("callback")) {
            // The JVM has ended by the time that the driver would call into it.
            PointerByReference event = new PointerByReference();
            host.launch(5_000_000_000L, event);
            call("clSetEventCallback", event.getValue(), 0, IGNORE, null);
            call("clFlush", host.queue);
            System.exit(0);
        }
    }
}
