//! Dropped nodes: they do not pile up, and do not wait for one another.
#![cfg(not(loom))]

mod common;

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use common::{Log, PATIENCE, blocker, graph};
use lastcall_shutdown::{Drain, Failure, Graph, NodeSpec, Settings};

const CLASSES: [fn(NodeSpec) -> NodeSpec; 3] = [|spec| spec, NodeSpec::slow, NodeSpec::on_host];

/// Counts the objects that are alive. Ending one takes far longer than making one.
#[derive(Default)]
struct Census {
    alive: AtomicUsize,
    most: AtomicUsize,
}

impl Census {
    /// Has four threads call `make`, with a function that ends the object. Returns the most that
    /// were alive at once.
    fn of(each: usize, make: impl Fn(Box<dyn Fn() + Send + Sync>) + Sync) -> usize {
        let census = Arc::new(Self::default());
        let make_all = || {
            for _ in 0..each {
                census.most.fetch_max(census.alive.fetch_add(1, SeqCst), SeqCst);
                let census = census.clone();
                make(Box::new(move || {
                    thread::sleep(Duration::from_micros(20));
                    census.alive.fetch_sub(1, SeqCst);
                }));
            }
        };
        thread::scope(|scope| _ = [(); 4].map(|()| scope.spawn(make_all)));
        census.most.load(SeqCst)
    }
}

// The bounds leave room for the credit that makers get when a loaded machine stalls the releases.
#[test]
fn dropped_nodes_do_not_pile_up() {
    for (bytes, each, bound) in [(0, 5_000, 8_000), (1 << 20, 500, 500)] {
        let (graph, log) = (graph(), Log::default());
        let most = Census::of(each, |end| {
            let probe = log.probe("").on_release(move || {
                end();
                Ok(())
            });
            drop(graph.insert(NodeSpec::new("probe").bytes(bytes), probe));
        });
        assert!(most < bound, "{most} nodes of {bytes} bytes were waiting");
        assert!(graph.shutdown().is_clean());
    }
}

#[test]
fn ready_callbacks_do_not_pile_up() {
    let graph = graph();
    let most = Census::of(5_000, |end| drop(graph.callback(move |_: Option<()>| end())));
    assert!(most < 8_000, "{most} callbacks were waiting");
    assert!(graph.shutdown().is_clean());
}

#[test]
fn maker_that_holds_the_lock_of_the_releases_goes_on() {
    let (graph, log, lock) = (graph(), Log::default(), Arc::new(Mutex::new(())));
    let held = lock.lock().unwrap();
    for _ in 0..20_000 {
        let lock = lock.clone();
        let release = move || lock.lock().map(drop).map_err(Failure::new);
        drop(log.probe("").on_release(release).insert(&graph, &[]));
    }
    drop(held);
    assert!(graph.collect());
    assert_eq!(log.names().len(), 20_000);
}

#[test]
fn stuck_release_holds_up_only_its_ancestors() {
    for class in CLASSES {
        let (graph, log, (unblock, block)) = (graph(), Log::default(), blocker());
        let (send, released) = mpsc::channel();
        let parent = log.probe("parent").insert(&graph, &[]);
        let stuck = log.probe("stuck").on_release(move || {
            block();
            Ok(())
        });
        drop(graph.insert(class(NodeSpec::new("probe").parent(parent.id())), stuck));
        drop(parent);
        let other = log.probe("other").on_release(move || send.send(()).map_err(Failure::new));
        drop(graph.insert(class(NodeSpec::new("probe")), other));

        released.recv_timeout(PATIENCE).unwrap();
        assert!(!log.names().contains(&"parent".into()));
        drop(unblock);
        assert!(graph.collect());
        assert_eq!(log.names().len(), 3);
    }
}

#[test]
fn collect_waits_for_a_watcher_only_if_it_keeps_a_dropped_node() {
    let graph = Graph::new(Settings::default().deadline(Duration::from_millis(200)));
    let log = Log::default();
    let event = log.probe("event").insert(&graph, &[]);
    let watcher = log.probe("watcher").on_drain(|| Ok(Drain::Pending));
    drop(graph.insert(NodeSpec::new("watcher").parent(event.id()).watcher(), watcher));
    assert!(graph.collect());
    drop(event);
    assert!(!graph.collect() && !graph.shutdown().is_clean());
}

#[test]
fn collecting_a_group_waits_for_it_and_for_nodes_of_no_group() {
    let graph = Graph::new(Settings::default().deadline(Duration::from_millis(200)));
    let log = Log::default();
    let [first, second] = [1, 2].map(|group| NonZeroU32::new(group).unwrap());
    let busy = || log.probe("busy").on_drain(|| Ok(Drain::Pending));
    let context = graph.insert(NodeSpec::new("context").group(first), log.probe("")).unwrap();
    drop(busy().insert(&graph, &[&context]));
    assert!(graph.collect_group(Some(second)));
    assert!(!graph.collect_group(Some(first)) && !graph.collect_group(None));
    drop(busy().insert(&graph, &[]));
    assert!(!graph.collect_group(Some(second)) && !graph.shutdown().is_clean());
}
