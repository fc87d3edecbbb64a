//! Order, revocation and subtrees, where nothing goes wrong.
#![cfg(not(loom))]

mod common;

use std::cell::RefCell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;

use common::{Log, PATIENCE, Probe, graph};
use lastcall_shutdown::{Drain, Failure, Graph, Handle, NodeSpec, Refusal, Resource, Settings};

#[test]
fn newest_free_node_goes_first() {
    let (graph, log) = (graph(), Log::default());
    let a = log.probe("a").insert(&graph, &[]);
    let b = log.probe("b").insert(&graph, &[]);
    let gone = log.probe("gone").in_place(true).insert(&graph, &[]);
    let _ab = log.probe("ab").insert(&graph, &[&a, &b]);
    // The next node takes this one's place in the table, but not in the order.
    drop(gone);
    let _aa = log.probe("aa").insert(&graph, &[&a, &a]);
    drop(b);

    let report = graph.shutdown();
    assert_eq!(log.names(), ["gone", "aa", "ab", "b", "a"]);
    let live: Vec<_> = report.live_at_shutdown().iter().map(|node| node.label().unwrap()).collect();
    assert_eq!(live, ["aa", "ab", "a"]);
    assert_eq!(graph.shutdown().to_json(), report.to_json());
}

#[test]
fn every_node_drains_before_any_is_released() {
    let (graph, log, polls) = (graph(), Log::default(), AtomicUsize::new(0));
    let slow = log.clone();
    let drain = move || {
        if polls.fetch_add(1, Ordering::Relaxed) < 5 {
            return Ok(Drain::Pending);
        }
        slow.push("drained");
        Ok(Drain::Done)
    };
    let _older = log.probe("older").on_drain(drain).insert(&graph, &[]);
    let _newer = log.probe("newer").insert(&graph, &[]);
    assert!(graph.shutdown().is_clean());
    assert_eq!(log.names(), ["drained", "newer", "older"]);
}

#[test]
fn refused_resource_is_handed_back() {
    let (graph, other, log) = (graph(), graph(), Log::default());
    let refusal = |graph: &Graph, spec| graph.insert(spec, log.probe("x")).unwrap_err().refusal;
    let foreign = log.probe("foreign").insert(&other, &[]);
    let stale = log.probe("stale").in_place(true).insert(&graph, &[]).id();
    let _same_place = log.probe("new").insert(&graph, &[]);
    assert_eq!(refusal(&graph, NodeSpec::new("x").parent(foreign.id())), Refusal::Foreign);
    assert_eq!(refusal(&graph, NodeSpec::new("x").parent(stale)), Refusal::Released);
    graph.shutdown();
    assert_eq!(refusal(&graph, NodeSpec::new("x")), Refusal::ShutDown);
    assert_eq!(log.names(), ["stale", "new"]);
    assert!(foreign.enter().is_ok());
}

#[test]
fn thread_with_a_pass_goes_on_while_others_are_refused() {
    let (graph, log) = (graph(), Log::default());
    let node = log.probe("node").insert(&graph, &[]);
    // More than fit in a slot's first block.
    let passes: Vec<_> = (0..40).map(|_| node.enter().unwrap()).collect();
    assert!(!graph.shutdown().is_complete());
    thread::scope(|scope| _ = scope.spawn(|| while node.enter().is_ok() {}));

    let _late = log.probe("late").insert(&graph, &[&node]);
    assert_eq!(node.enter().unwrap().name, "node");
    assert!(log.names().is_empty());
    drop(passes);
    assert!(graph.shutdown().is_clean());
    assert_eq!(log.names(), ["late", "node"]);
}

#[test]
fn hooks_run_newest_first_and_may_shut_down() {
    let (graph, log) = (graph(), Log::default());
    let node = log.probe("node").insert(&graph, &[]);
    let (first, second) = (log.clone(), log.clone());
    graph.on_shutdown(move || first.push(&format!("older {}", node.enter().is_ok()))).unwrap();
    graph.on_shutdown(|| panic!("on purpose")).unwrap();
    let inner = graph.clone();
    graph
        .on_shutdown(move || second.push(&format!("newer {}", inner.shutdown().is_complete())))
        .unwrap();

    let report = graph.shutdown();
    assert_eq!(log.names(), ["newer false", "older true", "node"]);
    assert!(report.is_clean() && report.notes()[0].ends_with("panicked: on purpose"), "{report}");
}

#[test]
fn subtree_goes_alone_and_frees_its_parent() {
    let (graph, log) = (graph(), Log::default());
    let (root, other) =
        (log.probe("root").insert(&graph, &[]), log.probe("other").insert(&graph, &[]));
    let top = log.probe("top").insert(&graph, &[&root]);
    let leaf = log.probe("leaf").insert(&graph, &[&other, &top]);
    drop(root);

    let whole_graph = graph.enter().unwrap();
    let report = top.release_subtree();
    drop(whole_graph);
    assert!(report.is_clean() && report.released().len() == 2, "{report}");
    assert!(graph.collect());
    assert_eq!(log.names(), ["leaf", "top", "root"]);
    assert_eq!(leaf.enter().err(), Some(Refusal::Released));
    assert!(other.enter().is_ok() && top.release_subtree().released().is_empty());
}

#[test]
fn callback_runs_once_whoever_comes_first() {
    let (graph, (send, called)) = (graph(), mpsc::channel());
    let [completed, dropped, late] = ["completed", "dropped", "late"].map(|name| {
        let send = send.clone();
        graph.callback(move |value: Option<u8>| send.send((name, value)).unwrap()).unwrap()
    });
    completed.complete(1);
    drop(dropped);
    assert!(graph.shutdown().is_clean());
    late.complete(2);
    drop(send);
    assert_eq!(
        called.iter().collect::<Vec<_>>(),
        [("completed", Some(1)), ("dropped", None), ("late", None)]
    );
}

#[test]
fn host_is_woken_once_for_each_poll_and_never_after_shutdown() {
    let (wakes, log) = (Arc::new(AtomicUsize::new(0)), Log::default());
    let counter = wakes.clone();
    let graph =
        Graph::new(Settings::default().wake(move || _ = counter.fetch_add(1, Ordering::SeqCst)));
    let callback = |name: &'static str| {
        let log = log.clone();
        graph.callback(move |_: Option<()>| log.push(name)).unwrap()
    };
    drop((callback("a"), callback("b")));
    assert_eq!((wakes.load(Ordering::SeqCst), log.names().len()), (1, 0));
    assert!(graph.poll() && !graph.poll());

    let pending = callback("c");
    assert!(graph.shutdown().is_clean());
    let before = wakes.load(Ordering::SeqCst);
    pending.complete(());
    assert_eq!(wakes.load(Ordering::SeqCst), before);
    assert_eq!(log.names(), ["a", "b", "c"]);
}

#[test]
fn handle_works_in_a_thread_local_destructor() {
    struct UsedLate(Handle<Probe>, mpsc::Sender<bool>);
    impl Drop for UsedLate {
        fn drop(&mut self) {
            self.1.send(self.0.enter().is_ok()).unwrap();
        }
    }
    thread_local!(static LATE: RefCell<Option<UsedLate>> = const { RefCell::new(None) });

    let (graph, log, (send, entered)) = (graph(), Log::default(), mpsc::channel());
    let node = log.probe("node").insert(&graph, &[]);
    let worker = thread::spawn(move || {
        LATE.set(Some(UsedLate(node.clone(), send)));
        drop(node.enter());
    });
    worker.join().unwrap();
    assert_eq!(entered.recv_timeout(PATIENCE), Ok(true));
    assert!(graph.collect());
    assert_eq!(log.names(), ["node"]);
}

/// One link of a chain, which checks that it goes right after the link below it.
struct Link {
    depth: usize,
    remaining: Arc<AtomicUsize>,
    _owned: Option<Handle<Link>>,
}

impl Resource for Link {
    fn release(mut self) -> Result<(), Failure> {
        self.release_in_place();
        Ok(())
    }

    fn release_in_place(&mut self) -> bool {
        assert_eq!(self.remaining.fetch_sub(1, Ordering::Relaxed), self.depth);
        true
    }
}

/// Runs `end` on a stack that recursion would overflow. A link `owns` the one above, or is its child.
fn chain(length: usize, owns: bool, end: impl FnOnce(&Graph, Handle<Link>) + Send + 'static) {
    let run = move || {
        let (graph, remaining) = (graph(), Arc::new(AtomicUsize::new(length)));
        let mut last: Option<Handle<Link>> = None;
        for depth in 1..=length {
            let parent = last.iter().filter(|_| !owns).map(Handle::id);
            let spec = parent.fold(NodeSpec::new("link"), NodeSpec::parent);
            let link = Link { depth, remaining: remaining.clone(), _owned: last.take_if(|_| owns) };
            last = graph.insert(spec, link).ok();
        }
        end(&graph, last.unwrap());
        assert_eq!(remaining.load(Ordering::Relaxed), 0);
        assert!(graph.shutdown().is_clean());
    };
    thread::Builder::new().stack_size(256 << 10).spawn(run).unwrap().join().unwrap();
}

#[test]
fn chain_of_a_million_shuts_down_without_recursion() {
    chain(1_000_000, false, |graph, _last| {
        assert_eq!(graph.shutdown().released().len(), 1_000_000)
    });
}

#[test]
fn chain_of_a_million_is_dropped_without_recursion() {
    chain(1_000_000, false, |_, last| drop(last));
}

#[test]
fn chain_of_resources_that_own_handles_is_dropped_without_recursion() {
    chain(20_000, true, |graph, last| {
        drop(last);
        assert!(graph.collect());
    });
}

/// Work that grew with the graph at each step would take minutes here, and not seconds.
#[test]
fn leaves_of_a_large_graph_are_released_one_by_one() {
    let (graph, log) = (graph(), Log::default());
    let root = log.probe("root").insert(&graph, &[]);
    let leaves: Vec<_> = (0..100_000).map(|at| log.probe(at).insert(&graph, &[&root])).collect();
    for leaf in &leaves[..5_000] {
        assert_eq!(leaf.release_subtree().released().len(), 1);
    }
    assert_eq!(root.release_subtree().released().len(), 95_001);
}

#[test]
fn half_a_million_hooks_all_run() {
    let (graph, count) = (graph(), Arc::new(AtomicUsize::new(0)));
    for _ in 0..500_000 {
        let count = count.clone();
        graph.on_shutdown(move || _ = count.fetch_add(1, Ordering::Relaxed)).unwrap();
    }
    assert!(graph.shutdown().is_clean());
    assert_eq!(count.load(Ordering::Relaxed), 500_000);
}
