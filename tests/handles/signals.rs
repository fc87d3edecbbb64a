//! The host's signal handling survives the drivers' compilers.

use std::ffi::c_int;
use std::sync::atomic::{AtomicUsize, Ordering};

use lastcall::Grid;
use libc::{SIGFPE, SIGHUP, SIGINT, SIGTERM, SIGUSR1};
use testkit::{Case, case, cases};

use crate::rig::{self, Rig};

pub fn all() -> Vec<Case> {
    let mut all = cases![handlers_are_left_as_they_were];
    all.push(case!(kernel_may_still_divide_by_zero).on(&["pocl", "pocl7"]));
    all.into_iter().map(Case::cold).collect()
}

/// The handler of each signal but `SIGFPE`, which PoCL needs.
fn handlers() -> Vec<(c_int, libc::sighandler_t)> {
    let handler = |signal| {
        // SAFETY: zeroes are a valid action, and the call only writes one.
        let action = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            action
        };
        (signal, action.sa_sigaction)
    };
    (1..32).filter(|&signal| signal != SIGFPE).map(handler).collect()
}

fn handlers_are_left_as_they_were() {
    static HANDLED: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count(_: c_int) {
        HANDLED.fetch_add(1, Ordering::SeqCst);
    }
    // SAFETY: the handler only touches an atomic.
    unsafe {
        libc::signal(SIGHUP, libc::SIG_IGN);
        libc::signal(SIGTERM, libc::SIG_DFL);
        libc::signal(SIGINT, count as *const () as usize);
        libc::signal(SIGUSR1, count as *const () as usize);
    }
    let before = handlers();
    let rig = Rig::new();
    assert_eq!(handlers(), before, "after opening");
    let program = rig.program();
    assert_eq!(handlers(), before, "after building");
    let mut data = rig.queue.upload(&[1]).unwrap();
    rig::add(&rig.queue, &program, &mut data, 1).unwrap();
    assert_eq!(rig.queue.download(&data).unwrap(), [2]);
    assert_eq!(handlers(), before, "after launching");

    for signal in [SIGHUP, SIGINT, SIGUSR1] {
        // SAFETY: each is ignored or counted.
        unsafe { libc::raise(signal) };
    }
    assert_eq!(HANDLED.load(Ordering::SeqCst), 2);
}

fn kernel_may_still_divide_by_zero() {
    let rig = Rig::new();
    let text = "kernel void divide(global int *p, int by) { p[0] /= by; p[1] = 9; }";
    let divide = rig.context.build(rig::source(text)).unwrap().kernel("divide").unwrap();
    let mut data = rig.queue.upload(&[1, 1]).unwrap();
    // SAFETY: these are the kernel's parameters, and in OpenCL C the quotient is some value.
    unsafe { rig.queue.launch(&divide, Grid::threads(1), (&mut data, 0)) }.unwrap();
    assert_eq!(rig.queue.download(&data).unwrap()[1], 9);
}
