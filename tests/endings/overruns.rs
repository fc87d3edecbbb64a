//! Work that outlasts the deadline.

use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use crate::host;
use crate::rig::{self, RUNTIME, Rig};

/// In seconds, and a fortieth of the kernel's length.
pub const DEADLINE: &str = "0.1";

/// A worker launches a kernel and waits for it, so it is inside the driver when the guard gives up.
/// Its pass is taken first, and so it is let in however late it gets there.
fn outlast_the_deadline(open: fn() -> Box<dyn Rig>) {
    host::add_slow_exit_handler();
    let mut rig = open();
    let (entered, entry) = mpsc::channel();
    thread::spawn(move || {
        let pass = RUNTIME.enter().unwrap();
        entered.send(()).unwrap();
        // A refusal means that this thread was too slow, and its pass has outlasted the deadline.
        let _ = rig.launch(Duration::from_secs(4)).and_then(|()| rig.launches());
        drop(pass);
        host::wait_for_exit()
    });
    entry.recv().unwrap();
    lastcall::testing::linger(host::A_WHILE);
}

pub fn overrun_in_a_kernel() {
    outlast_the_deadline(rig::open_warm);
}

/// The driver's thread is still compiling when the guard gives up.
pub fn overrun_in_first_launch() {
    outlast_the_deadline(rig::open);
}
