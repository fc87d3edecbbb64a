//! Whole steps of a program. Each is written once, and run on the raw driver, the peer and lastcall.
//!
//! The raw side is used well: it has events where they are needed and nowhere else, and on CUDA a
//! pool that keeps its memory. A step is timed until the device has finished it.

mod crowds;
mod cuda;
mod kinds;
mod opencl;
mod ours;

use std::sync::mpsc::{self, Sender};
use std::thread;
use std::time::{Duration, Instant};

use lastcall::{Backend, Device, Source};

use self::ours::Ours;
use crate::measure::{Side, compare, is_wanted, time};

// With no rounds it touches no memory, whose place on the card would decide its time.
const CUDA_C: &str = r#"extern "C" __global__ void work(unsigned *data, unsigned rounds) {
    if (rounds == 0) return;
    unsigned value = data[0];
    for (unsigned i = 0; i < rounds; i++) value = (value ^ (value >> 7)) * 1664525u + 1u;
    data[0] = value;
}"#;
const OPENCL_C: &str = "kernel void work(global uint *data, uint rounds) {
    if (rounds == 0) return;
    uint value = data[0];
    for (uint i = 0; i < rounds; i++) value = (value ^ (value >> 7)) * 1664525u + 1u;
    data[0] = value;
}";
const SMALL: usize = 4096;
const LARGE: usize = 64 << 20;
const REPEATS: usize = 200;

/// One side, with two queues, which are named by their numbers.
trait Api {
    type Buffer;
    /// Pinned memory of [`LARGE`] bytes.
    type Host;
    /// It is `()` where the side orders its queues by itself.
    type Event;

    fn alloc(&self, queue: usize, bytes: usize) -> Self::Buffer;
    fn free(&self, _queue: usize, _buffer: Self::Buffer) {}
    fn host(&self) -> Self::Host;
    fn launch(&self, queue: usize, buffer: &mut Self::Buffer, rounds: u32);
    fn write(&self, queue: usize, buffer: &mut Self::Buffer, data: &'static [u8]);
    fn write_pinned(&self, queue: usize, buffer: &mut Self::Buffer, host: &mut Self::Host);
    fn read_first(&self, queue: usize, buffer: &Self::Buffer);
    fn signal(&self, queue: usize) -> Self::Event;
    fn wait(&self, _queue: usize, _event: Self::Event) {}
    fn finish(&self, queue: usize);
}

/// What the peer does not offer.
trait Extras: Api {
    /// Returns what puts [`REPEATS`] empty launches on queue 0.
    fn record<'a>(&'a self, buffer: &'a mut Self::Buffer) -> impl FnMut() + 'a;
    fn call_back(&self, queue: usize, called: Sender<()>);
}

/// The kernel's rounds in a millisecond.
#[derive(Clone, Copy)]
struct Pace(f64);

impl Pace {
    fn measure(api: &impl Api) -> Self {
        const ROUNDS: u32 = 4_000_000;
        let mut buffer = api.alloc(0, SMALL);
        let mut run = || {
            api.launch(0, &mut buffer, ROUNDS);
            api.finish(0);
        };
        run();
        Self(f64::from(ROUNDS) / time(1, run).as_secs_f64() / 1000.0)
    }

    fn rounds(self, milliseconds: f64) -> u32 {
        (self.0 * milliseconds) as u32
    }
}

fn source() -> Source {
    Source::new().cuda_c(CUDA_C).opencl_c(OPENCL_C)
}

pub fn run(device: &Device) {
    if device.memory() < 32 * LARGE as u64 {
        return println!("  whole steps: skipped, the device has too little memory");
    }
    let context = device.open().unwrap();
    let program = context.build(source()).unwrap();
    let ours = Ours::new(&context, &program);
    let pace = Pace::measure(&ours);
    if device.backend() == Backend::Cuda {
        let raw = cuda::Raw::new(&context, &program);
        run_steps(&raw, Some(&cuda::Peer::new(device, &program)), &ours, pace);
        kinds::run(&raw, &ours, &program);
        cuda::between_runtimes(&raw, device);
    } else {
        // opencl3 adds nothing to the raw calls of these steps.
        let raw = opencl::Raw::new(&context, &program);
        run_steps(&raw, None, &ours, pace);
        kinds::run(&raw, &ours, &program);
    }
    if is_wanted("crowds") {
        crowds::run(device, pace);
    }
}

fn run_steps(raw: &impl Extras, peer: Option<&cuda::Peer>, ours: &Ours, pace: Pace) {
    macro_rules! compare_step {
        ($title:literal, $rounds:literal, $operations:expr, $step:ident, $peer:expr) => {{
            let mut raw_step = $step(raw, pace);
            let mut peers_step = $peer;
            let mut our_step = $step(ours, pace);
            let mut sides: Vec<Side> = vec![("raw driver", &mut raw_step)];
            sides.extend(peers_step.as_mut().map(|step| -> Side { ("cudarc", step) }));
            sides.push(("lastcall", &mut our_step));
            compare($title, $rounds, $operations, &mut sides);
        }};
        ($title:literal, $rounds:literal, $operations:expr, $step:ident) => {
            compare_step!($title, $rounds, $operations, $step, peer.map(|it| $step(it, pace)))
        };
    }
    let no_peer = None::<fn() -> Duration>;
    compare_step!("download beside an unrelated 10 ms kernel", 15, 1, download_beside_work);
    compare_step!("double buffering, 64 MiB and 1.3 ms", 7, 16, double_buffering);
    compare_step!("made on one queue, used on another, dropped", 15, REPEATS, hand_over);
    compare_step!("eight 64 MiB temporaries and a value read back", 41, 1, temporaries);
    compare_step!("a 4 KiB upload before each kernel", 41, REPEATS, small_uploads);
    compare_step!("200 launches, recorded", 41, 1, replay, no_peer);
    compare_step!("200 small launches and a wait", 41, 1, small_launches);
    compare_step!("a callback after a 20 µs kernel", 201, 1, early_callback, no_peer);
    compare_step!("a callback after a 2 ms kernel", 41, 1, late_callback, no_peer);
}

fn download_beside_work(api: &impl Api, pace: Pace) -> impl FnMut() -> Duration {
    let mut wanted = api.alloc(0, SMALL);
    let mut unrelated = api.alloc(0, SMALL);
    move || {
        api.launch(0, &mut wanted, 0);
        let written = api.signal(0);
        api.launch(0, &mut unrelated, pace.rounds(10.0));
        thread::sleep(Duration::from_millis(1));
        let start = Instant::now();
        api.wait(1, written);
        api.read_first(1, &wanted);
        let elapsed = start.elapsed();
        api.finish(0);
        elapsed
    }
}

fn double_buffering(api: &impl Api, pace: Pace) -> impl FnMut() -> Duration {
    let mut halves = [(); 2].map(|()| (api.alloc(0, LARGE), api.host()));
    move || {
        time(1, || {
            let mut used = [None, None];
            for half in (0..16).map(|step| step % 2) {
                let (buffer, host) = &mut halves[half];
                if let Some(used) = used[half].take() {
                    api.wait(0, used);
                }
                api.write_pinned(0, buffer, host);
                api.wait(1, api.signal(0));
                api.launch(1, buffer, pace.rounds(1.3));
                used[half] = Some(api.signal(1));
            }
            api.finish(1);
        })
    }
}

fn hand_over(api: &impl Api, pace: Pace) -> impl FnMut() -> Duration {
    move || {
        let enqueued = time(REPEATS, || {
            let mut buffer = api.alloc(0, 1 << 20);
            api.launch(0, &mut buffer, pace.rounds(0.05));
            api.wait(1, api.signal(0));
            api.launch(1, &mut buffer, pace.rounds(0.05));
            api.free(1, buffer);
        });
        enqueued + time(1, || api.finish(1))
    }
}

fn temporaries(api: &impl Api, _: Pace) -> impl FnMut() -> Duration {
    move || {
        time(1, || {
            let mut buffers = [(); 8].map(|()| api.alloc(0, LARGE));
            for buffer in &mut buffers {
                api.launch(0, buffer, 0);
            }
            api.read_first(0, &buffers[7]);
            for buffer in buffers {
                api.free(0, buffer);
            }
            api.finish(0);
        })
    }
}

fn small_uploads(api: &impl Api, _: Pace) -> impl FnMut() -> Duration {
    static DATA: [u8; SMALL] = [1; SMALL];
    let mut buffer = api.alloc(0, SMALL);
    move || {
        let enqueued = time(REPEATS, || {
            api.write(0, &mut buffer, &DATA);
            api.launch(0, &mut buffer, 0);
        });
        enqueued + time(1, || api.finish(0))
    }
}

fn replay<A: Extras>(api: &A, _: Pace) -> impl FnMut() -> Duration {
    let mut replay = api.record(Box::leak(Box::new(api.alloc(0, SMALL))));
    move || time(1, &mut replay) + time(1, || api.finish(0))
}

fn small_launches(api: &impl Api, _: Pace) -> impl FnMut() -> Duration {
    let mut buffer = api.alloc(0, SMALL);
    move || time(REPEATS, || api.launch(0, &mut buffer, 0)) + time(1, || api.finish(0))
}

fn early_callback(api: &impl Extras, pace: Pace) -> impl FnMut() -> Duration {
    callback(api, pace.rounds(0.02))
}

fn late_callback(api: &impl Extras, pace: Pace) -> impl FnMut() -> Duration {
    callback(api, pace.rounds(2.0))
}

fn callback(api: &impl Extras, rounds: u32) -> impl FnMut() -> Duration {
    let mut buffer = api.alloc(0, SMALL);
    let (send, called) = mpsc::channel();
    move || {
        time(1, || {
            api.launch(0, &mut buffer, rounds);
            api.call_back(0, send.clone());
            called.recv().unwrap();
        })
    }
}
