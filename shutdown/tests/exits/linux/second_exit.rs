//! `exit` is called again while the guard runs. The first status stands, the handlers run once and
//! on one thread, and nobody waits for the deadline.

use std::ffi::CStr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::time::Duration;
use std::{mem, thread};

use lastcall_shutdown::{Drain, Graph};
use testkit::Finished;

use super::{Case, at_exit, case, patient_graph, say};
use crate::common::Log;

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(c_exit_on_other_threads => is_clean),
        case!(c_exit_in_a_callback => is_clean),
        case!(c_exit_in_a_hook => is_clean),
        case!(c_exit_in_a_release => is_orderly),
        case!(rust_exit_in_a_callback => is_clean),
        case!(rust_exit_in_a_hook => is_clean),
        case!(rust_exit_in_a_release => is_orderly),
        case!(rust_exit_under_a_pass => |child| child.stderr.contains("called `exit` was using")),
        case!(thread_after_one_that_ran_the_guard_is_held => |child| child.stdout == "held\n"),
    ]
}

fn is_orderly(child: &Finished) -> bool {
    child.stdout == "released\nhandlers done\n"
}

fn is_clean(child: &Finished) -> bool {
    is_orderly(child) && child.stderr.is_empty()
}

/// From 2.41 on, glibc stops a second caller of `exit` itself, where the guard cannot see it.
pub(super) fn is_hidden_by_glibc(case: &str) -> bool {
    // SAFETY: the call returns a static C string.
    let version = unsafe { CStr::from_ptr(libc::gnu_get_libc_version()) }.to_str().unwrap();
    let minor: u32 = version.split('.').nth(1).unwrap().parse().unwrap();
    minor >= 41 && case.starts_with("c_exit_in")
}

fn c_exit() {
    // SAFETY: that the guard makes a second call harmless is what is tested.
    unsafe { libc::exit(3) }
}

fn rust_exit() {
    std::process::exit(3)
}

/// A graph with one node, and exit handlers that take a while and end the process if they overlap.
fn host() -> Graph {
    extern "C" fn last() {
        say("handlers done");
    }
    extern "C" fn handler() {
        static IS_RUNNING: AtomicBool = AtomicBool::new(false);
        assert!(!IS_RUNNING.swap(true, SeqCst), "two exit handlers run at once");
        thread::sleep(Duration::from_millis(2));
        IS_RUNNING.store(false, SeqCst);
    }
    at_exit(last);
    for _ in 0..20 {
        at_exit(handler);
    }
    let graph = patient_graph();
    let node = Log::default().probe("node").on_release(|| {
        say("released");
        Ok(())
    });
    mem::forget(node.insert(&graph, &[]));
    graph
}

/// The threads have never used the library, and the guard drains until well after they have called.
fn c_exit_on_other_threads() {
    const THREADS: usize = 8;
    let (graph, barrier) = (host(), Arc::new(Barrier::new(THREADS + 1)));
    for _ in 0..THREADS {
        let barrier = barrier.clone();
        thread::spawn(move || {
            barrier.wait();
            c_exit();
        });
    }
    let polls = AtomicUsize::new(0);
    let drain = move || match polls.fetch_add(1, SeqCst) {
        0 => {
            barrier.wait();
            Ok(Drain::Pending)
        }
        1..500 => Ok(Drain::Pending),
        _ => Ok(Drain::Done),
    };
    mem::forget(Log::default().probe("busy").on_drain(drain).insert(&graph, &[]));
}

fn in_a_callback(exit: fn()) {
    mem::forget(host().callback(move |_: Option<()>| exit()));
}

fn in_a_hook(exit: fn()) {
    host().on_shutdown(exit).unwrap();
}

fn in_a_release(exit: fn()) {
    let node = Log::default().probe("exits").on_release(move || {
        exit();
        Ok(())
    });
    mem::forget(node.insert(&host(), &[]));
}

fn c_exit_in_a_callback() {
    in_a_callback(c_exit);
}

fn c_exit_in_a_hook() {
    in_a_hook(c_exit);
}

fn c_exit_in_a_release() {
    in_a_release(c_exit);
}

fn rust_exit_in_a_callback() {
    in_a_callback(rust_exit);
}

fn rust_exit_in_a_hook() {
    in_a_hook(rust_exit);
}

fn rust_exit_in_a_release() {
    in_a_release(rust_exit);
}

fn rust_exit_under_a_pass() {
    let (graph, barrier) = (host(), Arc::new(Barrier::new(2)));
    let (worker, in_worker, in_hook) = (graph.clone(), barrier.clone(), barrier.clone());
    graph.on_shutdown(move || _ = in_hook.wait()).unwrap();
    thread::spawn(move || {
        let _pass = worker.enter();
        in_worker.wait();
        in_worker.wait();
        rust_exit();
    });
    barrier.wait();
}

/// The second thread takes over the first one's record, but is not the exiting thread.
fn thread_after_one_that_ran_the_guard_is_held() {
    let graph = patient_graph();
    let start = std::time::Instant::now();
    thread::spawn(lastcall_shutdown::run_guard).join().unwrap();
    let refused = move || {
        // A new graph gives the thread a record.
        patient_graph();
        graph.enter().is_err()
    };
    assert!(thread::spawn(refused).join().unwrap());
    say(if start.elapsed() >= Duration::from_secs(1) { "held" } else { "let go at once" });
}
