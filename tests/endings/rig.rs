//! The device as an ending sees it, so that one ending runs on this library and on its peers.

use std::sync::LazyLock;
use std::time::Duration;

use lastcall::{Buffer, Context, Grid, Kernel, Program, Queue, Runtime, Source};

use crate::peers;

pub type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Set in a child that is to use opencl3 or cudarc.
pub const ON_PEER: &str = "LASTCALL_TEST_ON_PEER";

/// The generator never reaches 0, but no compiler can tell, so the loop stays.
pub const CUDA_C: &str = r#"
extern "C" __global__ void spin(unsigned *data, unsigned rounds) {
    unsigned x = blockIdx.x + 1;
    for (unsigned i = 0; i < rounds; i++) { x ^= x << 13; x ^= x >> 17; x ^= x << 5; }
    if (x == 0 || blockIdx.x == 0) data[0] += x ? 1 : 2;
}"#;

pub const OPENCL_C: &str = "
kernel void spin(global uint *data, uint rounds) {
    uint x = get_global_id(0) + 1;
    for (uint i = 0; i < rounds; i++) { x ^= x << 13; x ^= x >> 17; x ^= x << 5; }
    if (x == 0 || get_global_id(0) == 0) data[0] += x ? 1 : 2;
}";

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(Runtime::new);

/// A context, a queue, a kernel that has not been launched, and a counter for it to raise.
pub trait Rig: Send {
    /// The same context and program, with a new queue, kernel and counter.
    fn sibling(&self) -> Result<Box<dyn Rig>>;
    /// Makes a buffer and drops it.
    fn allocate(&self) -> Result<()>;
    /// Builds a program and drops it.
    fn build(&self) -> Result<()>;
    /// Starts a kernel that runs for roughly this long.
    fn launch(&mut self, length: Duration) -> Result<()>;
    /// Waits for the launches, and returns how many there were.
    fn launches(&self) -> Result<u32>;
}

pub fn is_on_peer() -> bool {
    std::env::var_os(ON_PEER).is_some()
}

pub fn open() -> Box<dyn Rig> {
    try_open().expect("the driver starts")
}

pub fn try_open() -> Result<Box<dyn Rig>> {
    if is_on_peer() {
        return peers::open(testkit::driver());
    }
    let context = RUNTIME.default_device()?.open()?;
    Ours::on(context.build(source())?, context)
}

/// A rig whose kernel has run once, so that the driver has nothing left to compile.
pub fn open_warm() -> Box<dyn Rig> {
    let mut rig = open();
    rig.launch(Duration::ZERO).unwrap();
    assert_eq!(rig.launches().unwrap(), 1);
    rig
}

/// The groups of one thread, and the rounds of each, that keep this driver busy for `length`.
pub fn shape(length: Duration) -> (usize, u32) {
    let cores = std::thread::available_parallelism().map_or(1, |cores| cores.get() as u128);
    let nanos = length.as_nanos();
    let (rounds, most_in_a_group) = match testkit::driver().name() {
        "cuda" | "nvidia-opencl" => (nanos / 15, u32::MAX.into()),
        "standin" => (nanos / 2, 1_000_000),
        "oclgrind" => (nanos * cores / 1000, 1000),
        // It ends any loop after 65,535 rounds.
        "rusticl" => (nanos * cores / 2, 50_000),
        // PoCL compiles the kernel again for 65,535 groups or more.
        _ => (nanos * cores / 2, (nanos * cores / 100_000).max(100_000)),
    };
    (rounds.div_ceil(most_in_a_group).max(1) as usize, rounds.min(most_in_a_group) as u32)
}

pub fn source() -> Source {
    Source::new().cuda_c(CUDA_C).opencl_c(OPENCL_C)
}

struct Ours {
    context: Context,
    program: Program,
    queue: Queue,
    kernel: Kernel,
    counter: Buffer<u32>,
}

impl Ours {
    fn on(program: Program, context: Context) -> Result<Box<dyn Rig>> {
        let queue = context.new_queue()?;
        let (kernel, counter) = (program.kernel("spin")?, queue.upload(&[0])?);
        Ok(Box::new(Self { context, program, queue, kernel, counter }))
    }
}

impl Rig for Ours {
    fn sibling(&self) -> Result<Box<dyn Rig>> {
        Self::on(self.program.clone(), self.context.clone())
    }

    fn allocate(&self) -> Result<()> {
        Ok(self.queue.upload(&[0u32; 1024]).map(drop)?)
    }

    fn build(&self) -> Result<()> {
        Ok(self.context.build(source()).map(drop)?)
    }

    fn launch(&mut self, length: Duration) -> Result<()> {
        let (groups, rounds) = shape(length);
        let args = (&mut self.counter, rounds);
        // SAFETY: these are the kernel's parameters, and it touches only the first element.
        Ok(unsafe { self.queue.launch(&self.kernel, Grid::groups(groups, 1), args) }?)
    }

    fn launches(&self) -> Result<u32> {
        Ok(self.queue.download(&self.counter)?[0])
    }
}
