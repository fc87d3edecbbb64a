//! The real gate and graph under every interleaving that loom finds, with the library's own threads
//! as threads of the model.
//!
//! `RUSTFLAGS="--cfg loom" cargo test -p lastcall-shutdown --release --test loom`
#![cfg(loom)]

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use lastcall_shutdown::__private::{explore_polls, join_threads};
use lastcall_shutdown::{Failure, Gate, Graph, Handle, NodeSpec, Refused, Resource, Settings};
use loom::cell::UnsafeCell;
use loom::thread;

type Log = Arc<Mutex<Vec<&'static str>>>;

/// Loom fails the model if a use of `driver_state` is not ordered before its release.
struct Object {
    name: &'static str,
    driver_state: Arc<UnsafeCell<()>>,
    log: Log,
    in_place: bool,
}

// SAFETY: the cell holds nothing, and exists for loom to check exactly this.
unsafe impl Send for Object {}
// SAFETY: as above.
unsafe impl Sync for Object {}

impl Resource for Object {
    fn release(mut self) -> Result<(), Failure> {
        self.in_place = true;
        self.release_in_place();
        Ok(())
    }

    fn release_in_place(&mut self) -> bool {
        if self.in_place {
            self.driver_state.with_mut(|_| {});
            self.log.lock().unwrap().push(self.name);
        }
        self.in_place
    }
}

#[derive(Clone)]
struct World {
    graph: Graph,
    log: Log,
}

impl World {
    fn add(
        &self,
        name: &'static str,
        parent: Option<&Handle<Object>>,
        in_place: bool,
    ) -> Result<Handle<Object>, Refused<Object>> {
        let spec = parent.map(Handle::id).into_iter().fold(NodeSpec::new(name), NodeSpec::parent);
        let driver_state = Arc::new(UnsafeCell::new(()));
        self.graph.insert(spec, Object { name, driver_state, log: self.log.clone(), in_place })
    }

    fn released(&self) -> Vec<&'static str> {
        self.log.lock().unwrap().clone()
    }

    fn shut_down(&self) -> Vec<&'static str> {
        assert!(self.graph.shutdown().is_clean());
        self.released()
    }
}

fn model(test: impl Fn(World) + Send + Sync + 'static) {
    model_with_preemptions(2, test);
}

fn model_with_preemptions(most: usize, test: impl Fn(World) + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    (builder.preemption_bound, builder.max_branches) = (Some(most), 20_000);
    builder.check(move || {
        let graph = Graph::new(Settings::default().deadline(Duration::from_secs(3600)));
        test(World { graph, log: Log::default() });
        join_threads();
    });
}

#[test]
fn use_against_shutdown() {
    model(|world| {
        let parent = world.add("parent", None, false).unwrap();
        let child = world.add("child", Some(&parent), false).unwrap();
        let user = thread::spawn(move || {
            if let Ok(pass) = child.enter() {
                pass.driver_state.with(|_| {});
                // A thread that holds a pass may take another.
                parent.enter().unwrap().driver_state.with(|_| {});
            }
            (child, parent)
        });
        assert_eq!(world.shut_down(), ["child", "parent"]);
        user.join().unwrap();
    });
}

#[test]
fn drop_against_shutdown() {
    for in_place in [true, false] {
        model(move |world| {
            let parent = world.add("parent", None, in_place).unwrap();
            let child = world.add("child", Some(&parent), in_place).unwrap();
            drop(parent);
            let dropper = thread::spawn(move || drop(child));
            assert_eq!(world.shut_down(), ["child", "parent"]);
            dropper.join().unwrap();
            assert_eq!(world.released(), ["child", "parent"]);
        });
    }
}

#[test]
fn registration_against_shutdown() {
    for holds_pass in [true, false] {
        model(move |world| {
            let (parent, other) = (world.add("parent", None, false).unwrap(), world.clone());
            let maker = thread::spawn(move || {
                let pass = holds_pass.then(|| parent.enter().ok()).flatten();
                let child = other.add("child", Some(&parent), false).ok();
                assert!(pass.is_none() || child.is_some());
                drop(pass);
                (child, parent)
            });
            let released = world.shut_down();
            match maker.join().unwrap().0 {
                Some(_) => assert_eq!(released, ["child", "parent"]),
                None => assert_eq!(released, ["parent"]),
            }
        });
    }
}

#[test]
fn two_shutdowns_at_once() {
    model(|world| {
        explore_polls(8);
        let (parent, other) = (world.add("parent", None, false).unwrap(), world.clone());
        let _child = world.add("child", Some(&parent), false).unwrap();
        let second = thread::spawn(move || other.shut_down());
        assert_eq!(world.shut_down(), ["child", "parent"]);
        assert_eq!(second.join().unwrap(), ["child", "parent"]);
    });
}

#[test]
fn last_two_handles_drop_at_once() {
    model(|world| {
        let parent = world.add("parent", None, true).unwrap();
        let (child, clone) = (world.add("child", Some(&parent), true).unwrap(), parent.clone());
        let other = thread::spawn(move || {
            clone.enter().unwrap().driver_state.with(|_| {});
            drop((clone, child));
        });
        drop(parent);
        other.join().unwrap();
        assert_eq!(world.released(), ["child", "parent"]);
    });
}

#[test]
fn use_comes_before_the_last_handles_drop() {
    model(|world| {
        let node = world.add("node", None, true).unwrap();
        let clone = node.clone();
        let user = thread::spawn(move || clone.enter().unwrap().driver_state.with(|_| {}));
        thread::yield_now();
        drop(node);
        user.join().unwrap();
        assert_eq!(world.released(), ["node"]);
    });
}

#[test]
fn use_against_the_release_of_a_subtree() {
    model(|world| {
        let node = world.add("node", None, false).unwrap();
        let clone = node.clone();
        let user =
            thread::spawn(move || _ = clone.enter().map(|pass| pass.driver_state.with(|_| {})));
        assert!(node.release_subtree().is_clean());
        assert_eq!(world.released(), ["node"]);
        user.join().unwrap();
    });
}

/// A thread that holds another pass is still let in while the subtree closes, so only the seal stops it.
#[test]
fn nested_use_against_the_release_of_a_subtree() {
    model_with_preemptions(1, |world| {
        let [node, other] = ["node", "other"].map(|name| world.add(name, None, false).unwrap());
        let clone = node.clone();
        let releaser = thread::spawn(move || assert!(clone.release_subtree().is_clean()));
        let _outer = other.enter().unwrap();
        thread::yield_now();
        _ = node.enter().map(|pass| pass.driver_state.with(|_| {}));
        releaser.join().unwrap();
    });
}

#[test]
fn subtree_against_shutdown() {
    model(|world| {
        explore_polls(2);
        let top = world.add("top", None, false).unwrap();
        let child = world.add("child", Some(&top), false).unwrap();
        let other = thread::spawn(move || {
            top.release_subtree();
            if let Ok(pass) = child.enter() {
                pass.driver_state.with(|_| {});
            }
            (top, child)
        });
        assert_eq!(world.shut_down(), ["child", "top"]);
        other.join().unwrap();
    });
}

#[test]
fn insertion_against_the_release_of_a_subtree() {
    model(|world| {
        let top = world.add("top", None, false).unwrap();
        let (parent, other) = (top.clone(), world.clone());
        let maker = thread::spawn(move || other.add("child", Some(&parent), false).ok());
        assert!(top.release_subtree().is_clean());
        match maker.join().unwrap() {
            Some(_) => assert_eq!(world.released(), ["child", "top"]),
            None => assert_eq!(world.released(), ["top"]),
        }
    });
}

#[test]
fn callback_against_shutdown() {
    model(|world| {
        let log = world.log.clone();
        let callback = move |_: Option<()>| log.lock().unwrap().push("callback");
        let completion = world.graph.callback(callback).unwrap();
        let other = thread::spawn(move || completion.complete(()));
        assert_eq!(world.shut_down(), ["callback"]);
        other.join().unwrap();
    });
}

#[test]
fn gate_alone_waits_for_its_passes() {
    model(|_| {
        let gate = Arc::new(Gate::new());
        let driver_state = Arc::new(UnsafeCell::new(()));
        let (entered, used) = (gate.clone(), driver_state.clone());
        let user = thread::spawn(move || _ = entered.enter().map(|_pass| used.with(|_| {})));
        assert!(gate.close(Instant::now() + Duration::from_secs(3600)));
        driver_state.with_mut(|_| {});
        user.join().unwrap();
    });
}

#[test]
fn find_against_the_last_drop() {
    model(|world| {
        let object = world.add("object", None, true).unwrap();
        let (graph, id) = (world.graph.clone(), object.id());
        let finder = thread::spawn(move || {
            if let Ok(found) = graph.find::<Object>(id) {
                found.enter().unwrap().driver_state.with(|_| {});
            }
        });
        drop(object);
        finder.join().unwrap();
        assert_eq!(world.released(), ["object"]);
    });
}
