//! Shutdown against what is stuck, fails or panics. Nothing here asserts a time but the deadline's
//! effect: each obstacle lasts until the test removes it.
#![cfg(not(loom))]

mod common;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use common::{Log, PATIENCE, abandoned, blocker, graph};
use lastcall_shutdown::{Drain, Failure, Graph, NodeSpec, Settings};

fn impatient() -> Graph {
    Graph::new(Settings::default().deadline(Duration::from_secs(4)))
}

#[test]
fn held_pass_abandons_its_node_and_ancestors_only() {
    let (graph, log, barrier) = (impatient(), Log::default(), Barrier::new(2));
    let parent = log.probe("parent").insert(&graph, &[]);
    let held = log.probe("held").insert(&graph, &[&parent]);
    let _others = [
        log.probe("sibling").insert(&graph, &[&parent]),
        log.probe("child").insert(&graph, &[&held]),
    ];
    thread::scope(|scope| {
        scope.spawn(|| {
            let pass = held.enter().unwrap();
            barrier.wait();
            barrier.wait();
            assert_eq!(pass.name, "held");
        });
        barrier.wait();
        let report = graph.shutdown();
        barrier.wait();
        let expected = [
            ("held", "a thread still held a pass on it at the deadline"),
            ("parent", "a descendant was abandoned"),
        ];
        assert_eq!(abandoned(&report), expected);
    });
    drop((held, parent));
    assert_eq!(log.names(), ["child", "sibling"]);
}

#[test]
fn forgotten_pass_on_the_graph_releases_nothing() {
    let (graph, log) = (impatient(), Log::default());
    let _node = log.probe("node").insert(&graph, &[]);
    thread::scope(|scope| _ = scope.spawn(|| std::mem::forget(graph.enter())));
    assert_eq!(graph.shutdown().abandoned().len(), 1);
    assert!(log.names().is_empty());
}

#[test]
fn stuck_drain_and_stuck_release_hold_up_only_their_own() {
    let (graph, log, (_unblock, block)) = (impatient(), Log::default(), blocker());
    let _fine = log.probe("fine").insert(&graph, &[]);
    let in_drain = block.clone();
    let drain = move || {
        in_drain();
        Ok(Drain::Done)
    };
    let release = move || {
        block();
        Ok(())
    };
    let queue = log.probe("queue").on_drain(drain).insert(&graph, &[]);
    let _used = log.probe("used").insert(&graph, &[&queue]);
    let _stuck = log.probe("stuck").on_release(release).insert(&graph, &[]);
    let _busy = log.probe("busy").on_drain(|| Ok(Drain::Pending)).insert(&graph, &[]);

    let report = graph.shutdown();
    assert_eq!(log.names(), ["fine"]);
    let labels: Vec<_> = abandoned(&report).iter().map(|(label, _)| *label).collect();
    assert_eq!(labels, ["busy", "stuck", "used", "queue"]);
    assert!(report.is_complete() && !report.is_clean());
}

#[test]
fn stuck_hook_and_callback_hold_up_their_own_kind_and_no_node() {
    let (graph, log, (_unblock, block)) = (impatient(), Log::default(), blocker());
    let _node = log.probe("node").insert(&graph, &[]);
    let (hook, callback, in_hook) = (log.clone(), log.clone(), block.clone());
    graph.on_shutdown(move || hook.push("hook")).unwrap();
    graph.on_shutdown(in_hook).unwrap();
    drop(graph.callback(move |_: Option<()>| block()));
    drop(graph.callback(move |_: Option<()>| callback.push("callback")));

    let report = graph.shutdown();
    assert_eq!(log.names(), ["node"]);
    assert_eq!(report.notes()[0], "2 callback(s) did not finish");
    assert!(!report.is_complete() && report.notes().len() == 3, "{report}");
}

#[test]
fn failed_release_is_reported_and_its_parent_still_goes() {
    let (graph, log) = (graph(), Log::default());
    let parent = log.probe("parent").insert(&graph, &[]);
    drop(log.probe("dropped").on_release(|| Err(Failure::new("early"))).insert(&graph, &[&parent]));
    assert!(graph.collect());
    let _panics =
        log.probe("panics").on_release(|| std::panic::panic_any(3)).insert(&graph, &[&parent]);

    let report = graph.shutdown();
    let reasons: Vec<_> = report.failed().iter().map(|incident| incident.reason()).collect();
    assert_eq!(reasons, ["early", "its release panicked"]);
    assert_eq!(log.names(), ["parent"]);
}

/// With an hour to go, the test would hang if shutdown waited for these.
#[test]
fn what_can_never_go_is_abandoned_without_waiting() {
    let graph = Graph::new(Settings::default().deadline(PATIENCE * 60));
    let log = Log::default();
    let top = log.probe("top").insert(&graph, &[]);
    let undrained =
        log.probe("undrained").on_drain(|| Err(Failure::new("no sync"))).insert(&graph, &[&top]);
    let _below = log.probe("below").insert(&graph, &[&undrained]);
    let _unsafe =
        log.probe("unsafe").on_release(|| Err(Failure::abandon("stale"))).insert(&graph, &[&top]);

    let expected = [
        ("unsafe", "stale"),
        ("below", "an ancestor's work, which may use it, was not drained"),
        ("undrained", "no sync"),
        ("top", "a descendant was abandoned"),
    ];
    assert_eq!(abandoned(&graph.shutdown()), expected);
    assert!(log.names().is_empty());
}

#[test]
fn subtree_that_overran_is_tried_again_at_shutdown() {
    let (graph, log, work) = (impatient(), Log::default(), Arc::new(Mutex::new(Drain::Pending)));
    let answer = work.clone();
    let node = log.probe("node").on_drain(move || Ok(*answer.lock().unwrap())).insert(&graph, &[]);
    assert_eq!(
        abandoned(&node.release_subtree()),
        [("node", "its work had not ended at the deadline")]
    );
    *work.lock().unwrap() = Drain::Done;
    assert!(graph.shutdown().is_clean());
    assert_eq!(log.names(), ["node"]);
}

#[test]
fn poll_that_the_deadline_interrupts_does_not_hide_the_work() {
    let (graph, log, (_unblock, block)) = (impatient(), Log::default(), blocker());
    let was_polled = AtomicBool::new(false);
    let poll = move || {
        if was_polled.swap(true, Ordering::Relaxed) {
            block();
        }
        Ok(Drain::Pending)
    };
    let _node = log.probe("node").on_drain(poll).insert(&graph, &[]);
    assert_eq!(abandoned(&graph.shutdown()), [("node", "its work had not ended at the deadline")]);
}

#[test]
fn host_that_never_polls_loses_only_its_own_nodes() {
    let graph = Graph::new(Settings::default().deadline(Duration::from_secs(4)).wake(|| {}));
    let log = Log::default();
    let _ours = log.probe("ours").insert(&graph, &[]);
    let _hosts = graph
        .insert(NodeSpec::new("probe").label("host's").on_host(), log.probe("host's"))
        .unwrap();
    let report = thread::scope(|scope| scope.spawn(|| graph.shutdown()).join().unwrap());
    assert_eq!(abandoned(&report).iter().map(|(label, _)| *label).collect::<Vec<_>>(), ["host's"]);
    // What the report calls abandoned stays so, even if the host wakes up.
    graph.poll();
    assert_eq!(log.names(), ["ours"]);
}

/// The pass on the graph keeps the shutdown from sealing, and does not hold up the subtree.
#[test]
fn subtree_seals_what_is_under_a_dropped_watcher() {
    let (graph, log) = (impatient(), Log::default());
    let top = log.probe("top").insert(&graph, &[]);
    let spec = NodeSpec::new("watcher").parent(top.id()).watcher();
    let watcher = graph.insert(spec, log.probe("watcher")).unwrap();
    let child = log.probe("child").insert(&graph, &[&watcher]);
    drop(watcher);

    let _pass = graph.enter().unwrap();
    thread::scope(|scope| {
        let subtree = scope.spawn(|| top.release_subtree());
        scope.spawn(|| while top.enter().is_ok() {}).join().unwrap();
        assert!(!graph.shutdown().is_complete());
        subtree.join().unwrap();
    });
    assert_eq!(log.names(), ["child", "watcher", "top"]);
    assert!(child.enter().is_err());
}

#[test]
fn watcher_outlasts_a_subtree_that_gave_up() {
    let graph = Graph::new(Settings::default().deadline(Duration::from_millis(200)));
    let (log, work) = (Log::default(), Arc::new(Mutex::new(Drain::Pending)));
    let (send, released) = mpsc::channel();
    let answer = work.clone();
    let event = log.probe("event").insert(&graph, &[]);
    let watcher = log
        .probe("watcher")
        .on_drain(move || Ok(*answer.lock().unwrap()))
        .on_release(move || send.send(()).map_err(Failure::new));
    drop(graph.insert(NodeSpec::new("watcher").parent(event.id()).watcher(), watcher));
    assert!(!event.release_subtree().is_clean());
    *work.lock().unwrap() = Drain::Done;
    released.recv_timeout(PATIENCE).unwrap();
}

/// The pass outlasts the stage that waits for it, and then adds work to its node's parent.
#[test]
fn parent_is_drained_again_after_a_pass_on_its_child() {
    let (graph, log, (send, drained)) = (impatient(), Log::default(), mpsc::channel());
    let drains = log.clone();
    let drain = move || {
        drains.push("drain");
        let _ = send.send(());
        Ok(Drain::Done)
    };
    let queue = log.probe("queue").on_drain(drain).insert(&graph, &[]);
    let child = log.probe("child").insert(&graph, &[&queue]);
    let pass = child.enter().unwrap();
    graph.shutdown();
    drained.recv_timeout(PATIENCE).unwrap();
    log.push("work");
    drop(pass);
    assert!(graph.shutdown().is_clean());
    assert_eq!(log.names(), ["drain", "work", "drain", "child", "queue"]);
}

#[test]
fn drain_that_outlasts_shutdown_is_followed_by_no_release() {
    let graph = Graph::new(Settings::default().deadline(Duration::from_millis(200)));
    let (log, barrier) = (Log::default(), Arc::new(Barrier::new(2)));
    let in_drain = barrier.clone();
    let drain = move || {
        in_drain.wait();
        in_drain.wait();
        Ok(Drain::Done)
    };
    drop(log.probe("late").on_drain(drain).insert(&graph, &[]));
    barrier.wait();
    assert_eq!(graph.shutdown().abandoned().len(), 1);
    barrier.wait();
    while !graph.collect() {
        thread::yield_now();
    }
    assert!(log.names().is_empty());
}

#[test]
fn list_of_failed_releases_is_bounded() {
    let (graph, log) = (graph(), Log::default());
    let failing = || log.probe("x").on_release(|| Err(Failure::new("no"))).insert(&graph, &[]);
    for _ in 0..1500 {
        drop(failing());
    }
    assert!(graph.collect());
    assert_eq!(failing().release_subtree().failed().len(), 1);
    let _last = failing();
    let report = graph.shutdown();
    assert_eq!(report.failed().len(), 1001);
    assert_eq!(report.notes(), ["501 more release(s) failed before shutdown"]);
}
