//! Rust programs that call `protect`. This test binary becomes one if a variable names it.

use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex, mpsc};
use std::{env, thread};

use cudarc::driver::CudaContext;
use testkit::Driver;

use crate::harness::Way;

const VARIABLE: &str = "LASTCALL_TEST_PROGRAM";

/// `name` is `cudarc` or `handles`, with `protected-` before it for the call of `protect`.
pub fn command(driver: &Driver, name: &str) -> Command {
    let mut command = Way::Alone.command(driver, &[env::current_exe().unwrap()]);
    command.env(VARIABLE, name);
    command
}

/// Returns whether a program has run.
pub fn run_if_asked() -> bool {
    let Ok(name) = env::var(VARIABLE) else { return false };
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
