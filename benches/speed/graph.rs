//! The gate, the graph and the guard, with no driver.

use std::hint::black_box;
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use lastcall_shutdown::{Failure, Graph, Handle, NodeSpec, Resource, Settings};

use crate::measure::{compare, in_parallel, time};

/// Set in the children that time their own exit.
pub const EXIT_CHILD: &str = "LASTCALL_BENCH_EXIT";

pub struct Nothing;

impl Resource for Nothing {
    fn release(self) -> Result<(), Failure> {
        Ok(())
    }

    fn release_in_place(&mut self) -> bool {
        true
    }
}

pub fn insert(graph: &Graph, parent: Option<&Handle<Nothing>>) -> Handle<Nothing> {
    let spec =
        parent.into_iter().fold(NodeSpec::new("node"), |spec, parent| spec.parent(parent.id()));
    graph.insert(spec, Nothing).unwrap()
}

pub fn run() {
    println!("\ngraph");
    node_size();
    passes();
    nodes();
    shutdowns();
    guard();
}

fn passes() {
    const CALLS: usize = 200_000;
    let (graph, mutex) = (Graph::new(Settings::default()), Mutex::new(()));
    let node = insert(&graph, None);
    let pass = || drop(black_box(node.enter()));
    let threads = |count: usize| {
        in_parallel(&mut vec![(); count], |(), start| {
            pass();
            start();
            time(CALLS, pass)
        })
    };
    // The control shares nothing, so what it loses on more threads is the machine's doing.
    let own_mutexes = |count: usize| {
        in_parallel(&mut vec![(); count], |(), start| {
            let mutex = Mutex::new(());
            start();
            time(CALLS, || drop(black_box(mutex.lock())))
        })
    };
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    compare(
        &format!("take and return a pass ({cores} cores)"),
        31,
        CALLS,
        &mut [
            ("uncontended mutex", &mut || time(CALLS, || drop(black_box(mutex.lock())))),
            ("pass", &mut || time(CALLS, pass)),
            ("pass, 2 threads on one node", &mut || threads(2)),
            ("pass, 8 threads on one node", &mut || threads(8)),
            ("pass, 16 threads on one node", &mut || threads(16)),
            ("a mutex each, 8 threads", &mut || own_mutexes(8)),
            ("a mutex each, 16 threads", &mut || own_mutexes(16)),
        ],
    );
}

fn nodes() {
    const NODES: usize = 50_000;
    let graph = Graph::new(Settings::default());
    let parent = insert(&graph, None);
    compare(
        "register and release a node",
        51,
        NODES,
        &mut [
            ("Arc::new and drop", &mut || time(NODES, || drop(black_box(Arc::new(0u64))))),
            ("node with a parent", &mut || {
                time(NODES, || drop(black_box(insert(&graph, Some(&parent)))))
            }),
        ],
    );
}

/// Counts resident memory, so the allocator's own overhead is in it.
fn node_size() {
    const NODES: usize = 1_000_000;
    let resident = || {
        let status = std::fs::read_to_string("/proc/self/status").ok()?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:"))?;
        line.trim().strip_suffix(" kB")?.parse::<usize>().ok()
    };
    let graph = Graph::new(Settings::default());
    let (parent, before) = (insert(&graph, None), resident());
    (0..NODES).for_each(|_| std::mem::forget(insert(&graph, Some(&parent))));
    match resident().zip(before) {
        Some((after, before)) => {
            println!("  memory: {} bytes a node", (after - before) * 1024 / NODES)
        }
        None => println!("  memory: skipped, there is no /proc"),
    }
    graph.shutdown();
}

fn shutdowns() {
    for (title, is_deep) in [("shut down a wide graph", false), ("shut down a deep graph", true)] {
        let shut_down = |nodes: usize| {
            let graph = Graph::new(Settings::default());
            let mut handles = vec![insert(&graph, None)];
            for _ in 1..nodes {
                let node = insert(&graph, if is_deep { handles.last() } else { handles.first() });
                handles.push(node);
            }
            let start = Instant::now();
            let report = graph.shutdown();
            let elapsed = start.elapsed();
            assert_eq!(report.released().len(), nodes);
            elapsed
        };
        compare(
            title,
            9,
            1,
            &mut [
                ("100,000 nodes", &mut || shut_down(100_000)),
                ("1,000,000 nodes", &mut || shut_down(1_000_000)),
            ],
        );
    }
}

fn guard() {
    let child = |part: &str| {
        let output =
            Command::new(std::env::current_exe().unwrap()).env(EXIT_CHILD, part).output().unwrap();
        Duration::from_nanos(String::from_utf8_lossy(&output.stdout).trim().parse().unwrap())
    };
    compare(
        "end of main to the host's exit handler, 100 idle objects",
        41,
        1,
        &mut [
            ("released by hand", &mut || child("hand")),
            ("released by the guard", &mut || child("guard")),
        ],
    );
}

pub fn exit_child(part: &str) {
    static END_OF_MAIN: OnceLock<Instant> = OnceLock::new();
    extern "C" fn report() {
        println!("{}", END_OF_MAIN.get().map_or(0, |end| end.elapsed().as_nanos()));
    }
    // SAFETY: the handler is a plain function.
    unsafe { libc::atexit(report) };
    if part == "hand" {
        let objects: Vec<_> = (0..100).map(|_| black_box(Arc::new(0u64))).collect();
        END_OF_MAIN.get_or_init(Instant::now);
        return drop(objects);
    }
    let graph = Graph::new(Settings::default());
    let parent = insert(&graph, None);
    (1..100).for_each(|_| std::mem::forget(insert(&graph, Some(&parent))));
    // The library's thread is still starting, as it would not be in a real program.
    std::thread::sleep(Duration::from_millis(5));
    END_OF_MAIN.get_or_init(Instant::now);
}
