//! Uses and misuses of the CUDA driver.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::time::Duration;

use crate::raw::{call, make, ok, symbol};

const SOURCE: &CStr = cr#"
struct Step { int add; double times; };
extern "C" __global__ void reverse(int *data, Step step) {
    __shared__ int fixed[4];
    extern __shared__ int dynamic[];
    int i = threadIdx.x;
    fixed[i] = data[i];
    dynamic[i] = i * HUNDRED;
    __syncthreads();
    data[i] = fixed[3 - i] * step.times + step.add + dynamic[3 - i];
}
extern "C" __global__ void spin(int *) { for (int i = 0; i < 60000; i++) __nanosleep(1000000); }
extern "C" __global__ void store(int *to) { *to = 1; }
extern "C" __global__ void stop(int *) { __trap(); }
"#;

fn open() -> usize {
    ok!(cuInit(0));
    let context = make!(cuDevicePrimaryCtxRetain(0));
    ok!(cuCtxSetCurrent(context));
    context
}

fn cubin(architecture: &CStr) -> Vec<u8> {
    let program = make!(nvrtcCreateProgram(SOURCE.as_ptr(), 0, 0, 0, 0));
    let options = [architecture.as_ptr(), c"-DHUNDRED=100".as_ptr()];
    ok!(nvrtcCompileProgram(program, options.len(), options.as_ptr()));
    let mut size = 0usize;
    ok!(nvrtcGetCUBINSize(program, &raw mut size));
    let mut image = vec![0u8; size];
    ok!(nvrtcGetCUBIN(program, image.as_mut_ptr()));
    image
}

struct Setup {
    stream: usize,
    module: usize,
    memory: usize,
}

impl Setup {
    fn new() -> Self {
        open();
        let [major, minor] = [75, 76].map(|attribute| make!(cuDeviceGetAttribute(attribute, 0)));
        let image = cubin(&std::ffi::CString::new(format!("-arch=sm_{major}{minor}")).unwrap());
        Self {
            stream: make!(cuStreamCreate(1)),
            module: make!(cuModuleLoadData(image.as_ptr())),
            memory: make!(cuMemAlloc_v2(16)),
        }
    }

    fn spinning() -> Self {
        let setup = Self::new();
        setup.launch(c"spin", setup.memory);
        setup
    }

    fn launch(&self, name: &CStr, pointer: usize) {
        #[repr(C)]
        struct Step(i32, f64);
        let step = Step(1, 2.0);
        let function = make!(cuModuleGetFunction(self.module, name.as_ptr()));
        let arguments = [&raw const pointer as usize, &raw const step as usize];
        ok!(cuLaunchKernel(function, 1, 1, 1, 4, 1, 1, 16, self.stream, arguments.as_ptr(), 0));
    }

    fn close(self, expected: i32) {
        assert_eq!(call!(cuStreamSynchronize(self.stream)) as i32, expected);
        assert_eq!(call!(cuMemFree_v2(self.memory)) as i32, expected);
        assert_eq!(call!(cuModuleUnload(self.module)) as i32, expected);
        assert_eq!(call!(cuStreamDestroy_v2(self.stream)) as i32, expected);
        ok!(cuDevicePrimaryCtxRelease_v2(0));
    }
}

pub fn stream_and_context() {
    open();
    call!(cuStreamDestroy_v2(make!(cuStreamCreate(1))));
    ok!(cuDevicePrimaryCtxRelease_v2(0));
}

pub fn kernel_with_shared_memory_runs() {
    let setup = Setup::new();
    let mut data = [1, 2, 3, 4];
    ok!(cuMemcpyHtoDAsync_v2(setup.memory, data.as_ptr(), 16, setup.stream));
    setup.launch(c"reverse", setup.memory);
    ok!(cuMemcpyDtoHAsync_v2(data.as_mut_ptr(), setup.memory, 16, setup.stream));
    setup.close(0);
    assert_eq!(data, [309, 207, 105, 3]);
}

pub fn stream_stands_in_for_a_current_context() {
    let Setup { stream, module, memory } = Setup::new();
    let store = make!(cuModuleGetFunction(module, c"store".as_ptr()));
    let (context, arguments, mut stored) = (make!(cuCtxPopCurrent_v2()), [&raw const memory], 0);
    ok!(cuLaunchKernel(store, 1, 1, 1, 1, 1, 1, 0, stream, arguments.as_ptr(), 0));
    ok!(cuMemFreeAsync(make!(cuMemAllocAsync(16, stream)), stream));
    assert_eq!(call!(cuMemAllocAsync([0usize].as_mut_ptr(), 16, 0)) as i32, 201);
    assert_eq!(make!(cuCtxGetCurrent()), 0);
    let mut owner = 0usize;
    ok!(cuStreamGetCtx(stream, &raw mut owner));
    assert_eq!(owner, context);

    ok!(cuCtxSetCurrent(context));
    ok!(cuMemcpyDtoHAsync_v2(&raw mut stored, memory, 4, stream));
    Setup { stream, module, memory }.close(0);
    assert_eq!(stored, 1);
}

pub fn null_write_is_sticky() {
    let setup = Setup::new();
    setup.launch(c"store", 0);
    setup.close(700);
    let mut context = 0usize;
    assert_eq!(call!(cuDevicePrimaryCtxRetain(&raw mut context, 0)) as i32, 700);
}

pub fn trap_is_sticky() {
    let setup = Setup::new();
    setup.launch(c"stop", 0);
    setup.close(719);
}

/// What `call` returns in a host callback. It is given the callback's stream.
fn in_callback(call: fn(usize) -> usize) -> i32 {
    struct Job(fn(usize) -> usize, usize, AtomicI32);
    extern "C" fn callback(job: &Job) {
        job.2.store(job.0(job.1) as i32, Ordering::SeqCst);
    }
    let setup = Setup::new();
    let job = Job(call, setup.stream, AtomicI32::new(0));
    ok!(cuLaunchHostFunc(setup.stream, callback as *const (), &raw const job));
    setup.close(0);
    job.2.into_inner()
}

pub fn callback_may_query_its_stream() {
    assert_eq!(in_callback(|stream| call!(cuStreamQuery(stream))), 600);
}

pub fn callback_may_not_allocate() {
    assert_eq!(in_callback(|_| call!(cuMemAlloc_v2([0usize].as_mut_ptr(), 16))), 800);
}

pub fn modules_and_unpinning_wait_for_every_stream() {
    static HAS_WOKEN: AtomicBool = AtomicBool::new(false);
    extern "C" fn nap(_: usize) {
        std::thread::sleep(Duration::from_millis(100));
        HAS_WOKEN.store(true, Ordering::SeqCst);
    }
    let setup = Setup::new();
    let waits = |call: &mut dyn FnMut()| {
        ok!(cuLaunchHostFunc(setup.stream, nap as *const (), 0));
        ok!(cuMemsetD8Async(setup.memory, 0, 16, setup.stream));
        call();
        assert!(HAS_WOKEN.swap(false, Ordering::SeqCst));
    };
    let (ptx, pinned, mut module) =
        (concat!(include_str!("../rig/store.ptx"), "\0"), make!(cuMemHostAlloc(16, 0)), 0);
    waits(&mut || module = make!(cuModuleLoadData(ptx.as_ptr())));
    waits(&mut || ok!(cuModuleUnload(module)));
    waits(&mut || ok!(cuMemFreeHost(pinned)));
    setup.close(0);
}

pub fn late_call_is_refused() {
    extern "C" fn handler() {
        assert_eq!(call!(cuCtxSynchronize()) as i32, 4);
    }
    // SAFETY: the handler is a plain function of this executable.
    unsafe { libc::atexit(handler) };
    stream_and_context();
}

pub fn free_spoils_capture_unless_relaxed() {
    let setup = Setup::new();
    let spare = make!(cuMemAlloc_v2(16));
    let mut graph = 0usize;
    for (mut mode, freed, ended) in [(0, 900, 901), (2, 0, 0)] {
        ok!(cuStreamBeginCapture_v2(setup.stream, 0));
        ok!(cuThreadExchangeStreamCaptureMode(&raw mut mode));
        assert_eq!(call!(cuMemFree_v2(spare)) as i32, freed);
        assert_eq!(call!(cuStreamEndCapture(setup.stream, &raw mut graph)) as i32, ended);
    }
    ok!(cuGraphDestroy(graph));
    setup.close(0);
}

pub fn remade_context_has_new_id() {
    let context = open();
    let (mut before, mut after) = (0u64, 0u64);
    ok!(cuCtxGetId(context, &raw mut before));
    let stale = make!(cuMemAlloc_v2(16));
    ok!(cuDevicePrimaryCtxRelease_v2(0));
    assert_eq!(call!(cuCtxGetId(context, &raw mut after)) as i32, 709);

    assert_eq!(open(), context);
    ok!(cuCtxGetId(context, &raw mut after));
    assert_ne!(before, after);
    assert_eq!(make!(cuMemAlloc_v2(16)), stale);
    ok!(cuMemFree_v2(stale));
    ok!(cuDevicePrimaryCtxRelease_v2(0));
}

fn load(image: &[u8]) -> i32 {
    let mut module = 0usize;
    let result = call!(cuModuleLoadData(&raw mut module, image.as_ptr())) as i32;
    if result == 0 {
        ok!(cuModuleUnload(module));
    }
    result
}

pub fn bad_ptx_is_refused() {
    let ptx = ".version 8.0\n.target sm_75\n.address_size 64\n\
               //standin extern \"C\" __global__ void idle() {}\n\
               .visible .entry idle()\n{\nret;\n}\n\0";
    open();
    assert_eq!(load(ptx.as_bytes()), 0);
    assert_eq!(load(ptx.replace("8.0", "99.0").as_bytes()), 222);
    assert_eq!(load(ptx.replace("ret;", "nonsense;").as_bytes()), 218);
    assert_eq!(load(ptx.replace("ret;\n}", "").as_bytes()), 218);
    ok!(cuDevicePrimaryCtxRelease_v2(0));
}

pub fn bad_cubin_is_refused() {
    open();
    assert_eq!(load(&cubin(c"-arch=sm_80")), 209);
    let mut image = cubin(c"-arch=sm_90");
    assert_eq!(load(&image), 0);
    image[1000] ^= 1;
    assert_eq!(load(&image), 200);
    ok!(cuDevicePrimaryCtxRelease_v2(0));
}

pub fn libcuda_is_broken_as_named() {
    match testkit::driver().name() {
        "cuda-stub" => assert_eq!(call!(cuInit(0)) as i32, 34),
        "cuda-no-device" => assert_eq!(call!(cuInit(0)) as i32, 100),
        "cuda-missing-symbol" => assert!(symbol("cuLaunchKernel").is_null()),
        _ => {
            assert_eq!((make!(cuDriverGetVersion()), symbol("cuCtxGetId").is_null()), (11040, true))
        }
    }
}

pub fn unload_in_flight() {
    call!(cuModuleUnload(Setup::spinning().module));
}

pub fn free_in_flight() {
    call!(cuMemFree_v2(Setup::spinning().memory));
}

pub fn free_on_other_stream() {
    let setup = Setup::spinning();
    let other = make!(cuStreamCreate(1));
    call!(cuMemFreeAsync(setup.memory, other));
    call!(cuStreamSynchronize(other));
}

pub fn free_pinned_in_flight() {
    let setup = Setup::spinning();
    let pinned = make!(cuMemHostAlloc(16, 0));
    ok!(cuMemcpyDtoHAsync_v2(pinned, setup.memory, 16, setup.stream));
    call!(cuMemFreeHost(pinned));
}

pub fn context_before_stream() {
    Setup::new();
    call!(cuDevicePrimaryCtxRelease_v2(0));
}

pub fn context_released_twice() {
    stream_and_context();
    call!(cuDevicePrimaryCtxRelease_v2(0));
}

pub fn stream_released_twice() {
    let setup = Setup::new();
    ok!(cuStreamDestroy_v2(setup.stream));
    call!(cuStreamDestroy_v2(setup.stream));
}

pub fn memory_freed_twice() {
    let setup = Setup::new();
    ok!(cuMemFreeAsync(setup.memory, setup.stream));
    call!(cuMemFree_v2(setup.memory));
}

pub fn released_stream_used() {
    let setup = Setup::new();
    ok!(cuStreamDestroy_v2(setup.stream));
    call!(cuStreamQuery(setup.stream));
}

pub fn freed_memory_launched() {
    let setup = Setup::new();
    ok!(cuMemFree_v2(setup.memory));
    setup.launch(c"store", setup.memory);
}

pub fn exit_with_thread_inside() {
    let (ready, started) = std::sync::mpsc::channel();
    std::thread::spawn(move || {
        let setup = Setup::spinning();
        ready.send(()).unwrap();
        call!(cuStreamSynchronize(setup.stream));
    });
    started.recv().unwrap();
    std::thread::sleep(Duration::from_secs(1));
}

/// Ends as its child did, if a signal ended that.
pub fn call_in_forked_child() {
    open();
    let mut status = 0;
    // SAFETY: this process has one thread, and `status` outlives the wait.
    unsafe {
        if libc::fork() == 0 {
            call!(cuCtxSynchronize());
            libc::_exit(0);
        }
        libc::wait(&raw mut status);
        libc::raise(libc::WTERMSIG(status));
    }
}
