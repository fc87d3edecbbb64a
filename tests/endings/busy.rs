//! `main` returns while the device, the driver's compiler or other threads are at work.

#[path = "../rig/kinds.rs"]
mod kinds;

use std::sync::{Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use lastcall::testing::linger;

use self::kinds::use_every_kind;
use crate::host::{self, A_WHILE};
use crate::rig::{self, Result, Rig};

pub const JOINED: &str = "[workers joined]";
/// About as long as the CPU drivers take to compile a kernel at its first launch.
pub const COMPILATION: Duration = Duration::from_millis(200);

type Step = fn(&mut dyn Rig) -> Result<()>;

const ALLOCATE: Step = |rig| rig.allocate();
const BUILD: Step = |rig| rig.build();
const LAUNCH: Step = |rig| {
    (0..8).try_for_each(|_| rig.launch(Duration::ZERO))?;
    rig.launches().map(drop)
};
const DROP: Step = |rig| {
    rig.sibling()?.launch(Duration::ZERO)?;
    rig.launches().map(drop)
};

/// Leaves kernels running. Dropping the rig would let a peer wait for them.
pub fn kernels_running() {
    let rig = Box::leak(rig::open_warm());
    (0..3).for_each(|_| rig.launch(A_WHILE / 3).unwrap());
    linger(A_WHILE / 3);
}

pub fn first_launch_compiling() {
    Box::leak(rig::open()).launch(Duration::ZERO).unwrap();
    linger(COMPILATION);
}

pub fn first_launch_and_slow_handler() {
    host::add_slow_exit_handler();
    first_launch_compiling();
}

pub fn workers_allocating() {
    start_workers(&[ALLOCATE; 4]);
}

pub fn workers_building() {
    start_workers(&[BUILD; 2]);
}

pub fn workers_launching() {
    start_workers(&[LAUNCH; 4]);
}

pub fn workers_dropping() {
    start_workers(&[DROP; 4]);
}

/// One of each kind is left for the guard, and a worker is somewhere in making more.
pub fn worker_on_every_kind_of_object() {
    let context = rig::RUNTIME.default_device().unwrap().open().unwrap();
    std::mem::forget(use_every_kind(&context).unwrap());
    thread::spawn(move || {
        let error = std::iter::repeat_with(|| use_every_kind(&context)).find_map(|made| made.err());
        assert!(matches!(error, Some(lastcall::Error::ShutDown { .. })), "{error:?}");
    });
    linger(A_WHILE);
}

/// The workers unwrap, and any panic aborts. Cargo builds no test with `panic=abort`, so a hook
/// does the same: it runs before any unwinding would.
pub fn workers_under_panic_abort() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print(panic);
        std::process::abort();
    }));
    start_workers_with(&[ALLOCATE, BUILD, LAUNCH, DROP], |error| panic!("{error}"));
}

/// The workers stop at their first error, which a peer never gives them.
pub fn workers_joined_by_exit_handler() {
    static WORKERS: Mutex<Vec<JoinHandle<()>>> = Mutex::new(Vec::new());
    extern "C" fn join() {
        WORKERS.lock().unwrap().drain(..).for_each(|worker| worker.join().unwrap());
        host::print_in_c(JOINED);
    }
    host::at_exit(join);
    *WORKERS.lock().unwrap() = start_workers(&[ALLOCATE, LAUNCH, DROP]);
}

/// Starts workers that stop quietly when they are told that the end has come.
pub fn start_workers(steps: &[Step]) -> Vec<JoinHandle<()>> {
    start_workers_with(steps, |error| {
        let is_shut_down = matches!(error.downcast_ref(), Some(lastcall::Error::ShutDown { .. }));
        assert!(is_shut_down || rig::is_on_peer(), "{error}");
    })
}

/// Returns a moment after every worker has begun to repeat its step.
fn start_workers_with(
    steps: &[Step],
    on_error: fn(Box<dyn std::error::Error + Send + Sync>),
) -> Vec<JoinHandle<()>> {
    let rig = rig::open_warm();
    let (started, starts) = mpsc::channel();
    let start = |&step: &Step| {
        let (mut rig, started) = (rig.sibling().unwrap(), started.clone());
        thread::spawn(move || {
            started.send(()).unwrap();
            loop {
                if let Err(error) = step(&mut *rig) {
                    return on_error(error);
                }
            }
        })
    };
    let workers: Vec<_> = steps.iter().map(start).collect();
    assert_eq!(starts.iter().take(steps.len()).count(), steps.len());
    linger(A_WHILE);
    workers
}
