//! The library's threads, when the system refuses more, and when they wait for the host's.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, mpsc};
use std::time::Duration;
use std::{mem, thread};

use lastcall_shutdown::{Drain, Graph, NodeSpec, Settings};

use super::{Case, case, patient_graph, say};
use crate::common::{Log, PATIENCE};

pub(super) fn cases() -> Vec<Case> {
    vec![
        case!(one_thread_does_all_the_work => |child| child.stdout == "done\n"),
        case!(drain_may_join_a_worker_that_the_gate_holds => |child| child.stderr.is_empty()),
    ]
}

/// Makes `pthread_create` fail, as `ulimit -u` does. That limit does not bind root.
fn refuse_new_threads() {
    let none = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the one pointer is valid.
    unsafe {
        assert!(libc::getuid() != 0 || libc::setuid(65534) == 0);
        assert_eq!(libc::setrlimit(libc::RLIMIT_NPROC, &none), 0);
    }
    assert!(thread::Builder::new().spawn(|| {}).is_err());
}

/// A watch on the guard and a watcher that never ends both want a thread all the time.
fn one_thread_does_all_the_work() {
    let (graph, log) = (patient_graph(), Log::default());
    let _node = log.probe("node").insert(&graph, &[]);
    refuse_new_threads();
    let _watch = lastcall_shutdown::keep_guard_newest();
    static CALLBACKS: AtomicUsize = AtomicUsize::new(0);
    let drain = || Ok(if CALLBACKS.load(SeqCst) == 0 { Drain::Pending } else { Drain::Done });
    drop(graph.insert(NodeSpec::new("watcher").watcher(), log.probe("watcher").on_drain(drain)));

    let (send, called) = mpsc::channel();
    drop(graph.callback(move |_: Option<()>| send.send(CALLBACKS.fetch_add(1, SeqCst)).unwrap()));
    called.recv_timeout(PATIENCE).unwrap();
    assert!(graph.shutdown().is_clean());
    assert_eq!(log.names(), ["watcher", "node"]);
    say("done");
}

fn drain_may_join_a_worker_that_the_gate_holds() {
    let graph = Graph::new(Settings::default().deadline(Duration::from_secs(16)));
    let entered = graph.clone();
    let worker = Mutex::new(Some(thread::spawn(move || while entered.enter().is_ok() {})));
    let drain = move || {
        if let Some(worker) = worker.lock().unwrap().take() {
            worker.join().unwrap();
        }
        Ok(Drain::Done)
    };
    mem::forget(Log::default().probe("pool").on_drain(drain).insert(&graph, &[]));
}
