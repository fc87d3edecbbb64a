//! One run of the model: its plan, its threads, and the ways in which it ends.

use std::process::{self, ExitCode};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::{mem, panic};

use testkit::DoorLog;

use crate::lifetimes::assert_clean;
use crate::random::Random;
use crate::worker::Worker;
use crate::world::{self, BUFFERS, DOWNLOADS, POLLED, RUNTIMES, Root};
use crate::{ledger, scope};

/// Not 0, 1 or 101, so that no accident produces it.
const STATUS: u8 = 7;

static SUCCEEDED: AtomicUsize = AtomicUsize::new(0);
static MUST_STOP: AtomicBool = AtomicBool::new(false);

/// The workers are busy when each of these begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    MainReturns,
    MainPanics,
    WorkerExits,
    CallbackExits,
    HookExits,
    RuntimesShutDown,
    HandlesAreDropped,
}

impl Ending {
    pub const ALL: [Self; 7] = [
        Self::MainReturns,
        Self::MainPanics,
        Self::WorkerExits,
        Self::CallbackExits,
        Self::HookExits,
        Self::RuntimesShutDown,
        Self::HandlesAreDropped,
    ];

    pub fn status(self) -> u8 {
        if self == Self::MainPanics { 101 } else { STATUS }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Plan {
    seed: u64,
    threads: usize,
    runtimes: usize,
    /// The ending begins when this many have succeeded.
    operations: usize,
    pub ending: Ending,
}

impl Plan {
    pub fn new(seed: u64) -> Self {
        let mut random = Random::new(seed);
        // A short run ends while drivers are still compiling for the first launches.
        let most = if random.one_in(5) { 100 } else { 3000 };
        Self {
            seed,
            threads: 1 + random.below(6),
            runtimes: 1 + random.below(2),
            operations: 1 + random.below(most),
            ending: Ending::ALL[(seed % Ending::ALL.len() as u64) as usize],
        }
    }
}

pub fn run(plan: Plan) -> ExitCode {
    println!("{plan:?}");
    end_at_first_panic();
    ledger::audit_at_exit();

    // An exit while a driver is loading is outside the guard's promise, so `main` loads it.
    let mut main = Worker::new(!plan.seed, false);
    for _ in 0..plan.runtimes {
        let open = main.open_in(&Root::new()).unwrap();
        println!("on {}", open.context.device());
    }
    let (reached, moment) = mpsc::channel();
    let mut workers = Vec::new();
    for _ in 0..plan.threads {
        let worker = Worker::new(main.random.next(), plan.ending != Ending::HandlesAreDropped);
        let reached = reached.clone();
        workers.push(thread::spawn(move || work(worker, plan, reached)));
    }
    moment.recv().unwrap();

    match plan.ending {
        Ending::MainReturns => begin_exit(),
        Ending::MainPanics => {
            begin_exit();
            // This panic passes the hook by.
            panic::resume_unwind(Box::new(()));
        }
        Ending::WorkerExits => unreachable!("a worker has ended the process"),
        Ending::CallbackExits => exit_from_callback(&mut main),
        Ending::HookExits => exit_from_hook(&mut main),
        Ending::RuntimesShutDown => shut_down_runtimes(workers),
        Ending::HandlesAreDropped => drop_handles(&mut main, workers),
    }
    ExitCode::from(STATUS)
}

/// The library catches the panics of callbacks and releases, but here each is a failed check.
fn end_at_first_panic() {
    let print = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        print(info);
        // SAFETY: `_exit` has no precondition.
        unsafe { libc::_exit(1) }
    }));
}

fn work(mut worker: Worker, plan: Plan, reached: mpsc::Sender<()>) {
    let mut refusals_left = 20;
    while refusals_left > 0 && !MUST_STOP.load(Ordering::SeqCst) {
        if !worker.step() {
            refusals_left -= usize::from(scope::is_exiting());
        } else if SUCCEEDED.fetch_add(1, Ordering::SeqCst) + 1 == plan.operations {
            if plan.ending == Ending::WorkerExits {
                begin_exit();
                exit();
            }
            reached.send(()).unwrap();
        }
    }
}

fn begin_exit() {
    mem::forget(POLLED.write().unwrap());
    scope::begin_exit();
}

fn exit() -> ! {
    process::exit(STATUS.into())
}

fn wait_for_exit() -> ! {
    loop {
        thread::park();
    }
}

fn exit_from_callback(main: &mut Worker) -> ! {
    begin_exit();
    let add = |main: &mut Worker| {
        main.context()?.queue(&mut main.random).record()?.on_complete(|_| exit())
    };
    while !main.attempt("adding the callback that exits", add) {}
    wait_for_exit()
}

fn exit_from_hook(main: &mut Worker) -> ! {
    begin_exit();
    let shut_down = |main: &mut Worker| {
        let root = main.context()?.root.clone();
        root.runtime.on_shutdown(|| exit())?;
        root.scope.begin_end();
        root.runtime.shutdown();
        Ok(())
    };
    while !main.attempt("adding the hook that exits", shut_down) {}
    wait_for_exit()
}

fn roots() -> Vec<Arc<Root>> {
    RUNTIMES.lock().unwrap().clone()
}

fn stop(workers: Vec<JoinHandle<()>>) {
    MUST_STOP.store(true, Ordering::SeqCst);
    for worker in workers {
        worker.join().unwrap();
    }
}

/// Under compute-sanitizer there is no door.
fn check_door() {
    if std::env::var_os("DOOR_LOG").is_some() {
        DoorLog::current().check().unwrap();
    }
}

fn shut_down_runtimes(workers: Vec<JoinHandle<()>>) {
    let shut_down_all = || {
        for root in roots() {
            root.scope.begin_end();
            assert_clean(&root.runtime.shutdown());
        }
    };
    shut_down_all();
    // The workers may have made more runtimes meanwhile.
    stop(workers);
    shut_down_all();
    check_door();
}

/// Reads what is left, and then has every object released with no shutdown.
fn drop_handles(main: &mut Worker, workers: Vec<JoinHandle<()>>) {
    stop(workers);
    for data in BUFFERS.take_all() {
        main.attempt("the last read of a buffer", |main| {
            main.touch(&data.home.scope);
            data.verify(&data.home.queue(&mut main.random))
        });
    }
    for download in DOWNLOADS.take_all() {
        main.attempt("the last wait for a transfer", |main| download.verify(main));
    }
    // Callbacks and releases that are still to come hold handles, and may hand them back.
    while roots().iter().any(|root| !root.runtime.snapshot().nodes().is_empty()) {
        world::clear();
        for root in roots() {
            root.runtime.collect();
        }
    }
    check_door();
}
