// Ends the JVM while the driver still owes it a callback. Usage: java Host.java LIBRARY
public class Host {
    static native void callLater();

    public static void main(String[] arguments) {
        System.load(arguments[0]);
        callLater();
        System.out.println("launched");
        System.exit(0);
    }
}
