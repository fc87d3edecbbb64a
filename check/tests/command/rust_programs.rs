//! Rust programs for `protect` and `memory`. This test binary becomes one if a variable names it.

use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex, mpsc};
use std::{env, thread};

use cudarc::driver::CudaContext;
use testkit::Driver;

use crate::harness::Way;

pub const VARIABLE: &str = "LASTCALL_TEST_PROGRAM";

/// `name` is `cudarc` or `handles`, with `protected-` before it for the call of `protect`.
pub fn command(driver: &Driver, name: &str) -> Command {
    let mut command = Way::Alone.command(driver, &[env::current_exe().unwrap()]);
    command.env(VARIABLE, name);
    command
}

/// Returns whether a program has run.
pub fn run_if_asked() -> bool {
    let Ok(name) = env::var(VARIABLE) else { return false };
    if name == "hoard" {
        hoard().unwrap();
        return true;
    }
    if name.starts_with("protected-") {
        lastcall::protect().unwrap();
    }
    let round: fn() = if name.ends_with("cudarc") { cudarc_round } else { handles_round };
    let (going, started) = mpsc::channel();
    for going in [(); 4].map(|()| going.clone()) {
        thread::spawn(move || {
            loop {
                round();
                let _ = going.send(());
            }
        });
    }
    drop(going);
    assert_eq!(started.iter().take(20).count(), 20);
    println!("launched");
    true
}

fn cudarc_round() {
    static CONTEXT: LazyLock<Arc<CudaContext>> = LazyLock::new(|| CudaContext::new(0).unwrap());
    let ptx = cudarc::nvrtc::compile_ptx(r#"extern "C" __global__ void idle() {}"#).unwrap();
    CONTEXT.load_module(ptx).unwrap().load_function("idle").unwrap();
    let stream = CONTEXT.new_stream().unwrap();
    let values = stream.clone_htod(&[7u32; 4096]).unwrap();
    assert_eq!(stream.clone_dtoh(&values).unwrap()[9], 7);
}

/// After the guard has run, each step gives an error.
fn handles_round() {
    static CONTEXT: LazyLock<lastcall::Context> =
        LazyLock::new(|| lastcall::Runtime::new().default_device().unwrap().open().unwrap());
    // Oclgrind allows one thread at a time.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap();
    let _ = CONTEXT.new_queue().and_then(|queue| queue.finish());
}

/// Each buffer that is kept comes from the cache, into which a temporary has just put it.
fn hoard() -> lastcall::Result<()> {
    #[inline(never)]
    fn keep(queue: &lastcall::Queue, kept: &mut Vec<lastcall::Buffer<u8>>) -> lastcall::Result<()> {
        kept.push(queue.alloc_zeroed(64 << 10)?);
        Ok(())
    }
    let context = lastcall::Runtime::new().default_device()?.open()?;
    let queue = context.new_queue()?;
    queue.alloc_zeroed::<u8>(1 << 20)?;
    let mut kept = Vec::new();
    for _ in 0..100 {
        queue.alloc_zeroed::<u8>(64 << 10)?;
        keep(&queue, &mut kept)?;
        queue.finish()?;
        thread::sleep(std::time::Duration::from_millis(2));
    }
    Ok(())
}
