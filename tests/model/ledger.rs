//! What the library has promised to run, and the count of the values that were compared.

use std::fmt::Debug;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

/// Printed once the ledger has been checked at exit.
pub const AUDITED: &str = "every callback, hook and release has run";

static DUTIES: Mutex<Vec<Arc<Duty>>> = Mutex::new(Vec::new());
static COMPARED: AtomicUsize = AtomicUsize::new(0);

/// A callback, hook or release, which must run exactly once if the library accepts it.
pub struct Duty {
    what: &'static str,
    has_run: AtomicBool,
}

impl Duty {
    pub fn new(what: &'static str) -> Arc<Self> {
        Arc::new(Self { what, has_run: AtomicBool::new(false) })
    }

    pub fn accept(self: Arc<Self>) {
        DUTIES.lock().unwrap().push(self);
    }

    pub fn run(&self) {
        assert!(!self.has_run.swap(true, Ordering::SeqCst), "a {} ran twice", self.what);
    }

    pub fn has_run(&self) -> bool {
        self.has_run.load(Ordering::SeqCst)
    }
}

/// Has the ledger checked after the exit guard. Call it before the library is first used.
pub fn audit_at_exit() {
    extern "C" fn audit() {
        let duties = DUTIES.lock().unwrap();
        let missed: Vec<_> = duties.iter().filter(|it| !it.has_run()).map(|it| it.what).collect();
        assert!(missed.is_empty(), "these were accepted, and never ran: {missed:?}");
        let compared = COMPARED.load(Ordering::Relaxed);
        println!("{AUDITED} ({}), and {compared} values were right", duties.len());
    }
    // SAFETY: the handler is a function of the executable.
    assert_eq!(unsafe { libc::atexit(audit) }, 0);
}

/// Asserts that the device's values are the CPU's.
#[track_caller]
pub fn compare<T: PartialEq + Debug>(device: &[T], cpu: &[T]) {
    assert_eq!(device.len(), cpu.len());
    if let Some(at) = device.iter().zip(cpu).position(|(device, cpu)| device != cpu) {
        panic!("element {at} of {} is {:?}, and should be {:?}", cpu.len(), device[at], cpu[at]);
    }
    COMPARED.fetch_add(cpu.len(), Ordering::Relaxed);
}
