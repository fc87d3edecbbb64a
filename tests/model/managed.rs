//! Operations on managed values, which check their own order of release.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use lastcall::{Managed, Result};

use crate::ledger::Duty;
use crate::lifetimes::assert_sound;
use crate::scope::Scope;
use crate::worker::Worker;
use crate::world::{Modelled, OpenContext, Root, VALUES};

#[derive(Clone)]
pub struct Value {
    root: Arc<Root>,
    scope: Arc<Scope>,
    managed: Managed<Counter>,
    release: Arc<Duty>,
    /// What the counter holds. It changes only under the value's lock.
    count: Arc<AtomicU64>,
}

struct Counter {
    count: u64,
    release: Arc<Duty>,
    parent: Option<Arc<Duty>>,
    /// A handle for the release to drop.
    _cargo: Option<Modelled>,
}

impl Counter {
    fn assert_alive(&self) {
        assert!(!self.release.has_run(), "a managed value is in use after its release");
        let is_orphan = self.parent.as_ref().is_some_and(|parent| parent.has_run());
        assert!(!is_orphan, "a managed value has outlived its parent");
    }
}

impl Drop for Counter {
    fn drop(&mut self) {
        self.assert_alive();
        self.release.run();
    }
}

pub fn make(worker: &mut Worker) -> Result<()> {
    let release = Duty::new("release");
    let mut counter = Counter { count: 0, release: release.clone(), parent: None, _cargo: None };
    let parent = VALUES.pick_if(&mut worker.random, |_| true).filter(|_| worker.random.one_in(2));
    let (root, parent_scope, managed) = if let Some(parent) = parent {
        worker.touch(&parent.scope);
        counter.parent = Some(parent.release);
        let managed = parent.root.runtime.manage(counter).under(&parent.managed).finish()?;
        (parent.root, parent.scope, managed)
    } else {
        let (home, managed) = make_in_context(worker, counter)?;
        (home.root.clone(), home.scope.clone(), managed)
    };
    release.clone().accept();
    let scope = Scope::new(Some(&parent_scope));
    VALUES.put(Value { root, scope, managed, release, count: Arc::default() }, &mut worker.random);
    Ok(())
}

fn make_in_context(
    worker: &mut Worker,
    mut counter: Counter,
) -> Result<(Arc<OpenContext>, Managed<Counter>)> {
    let data = worker.take()?;
    let home = data.home.clone();
    let queue = home.queue(&mut worker.random);
    let runtime = &home.root.runtime;
    let managed = match worker.random.below(3) {
        0 => {
            counter._cargo = Some(data);
            runtime.manage(counter).under(&home.context).label("with a buffer").finish()?
        }
        1 => {
            let drain = |counter: &mut Counter| {
                counter.assert_alive();
                Ok::<(), Infallible>(())
            };
            runtime.manage(counter).under(&queue).drain_with(drain).finish()?
        }
        _ => {
            let release = |_counter| Ok::<(), Infallible>(());
            let manage = runtime.manage(counter).under(&data.buffer).under(&queue);
            manage.release_with(release).finish()?
        }
    };
    Ok((home, managed))
}

pub fn access(worker: &mut Worker) -> Result<()> {
    let Some(value) = VALUES.pick_if(&mut worker.random, |_| true) else { return make(worker) };
    worker.touch(&value.scope);
    let read = |counter: &Counter| {
        // A release that does not wait for this access gets its chance here.
        thread::yield_now();
        counter.assert_alive();
        assert_eq!(counter.count, value.count.load(Ordering::Relaxed));
    };
    let raise = |counter: &mut Counter| {
        counter.count += 1;
        value.count.fetch_add(1, Ordering::Relaxed);
        read(counter);
    };
    match worker.random.below(4) {
        0 => value.managed.with(read)?,
        1 => value.managed.with_mut(raise)?,
        2 => read(&*value.managed.read()?),
        _ => raise(&mut *value.managed.lock()?),
    }
    Ok(())
}

pub fn discard(worker: &mut Worker) -> Result<()> {
    let context = worker.context()?;
    VALUES.take_if(&mut worker.random, |_| true);
    context.root.runtime.manage_arc(Arc::new(())).under(&context.context).finish().map(drop)
}

pub fn release_subtree(worker: &mut Worker) -> Result<()> {
    let Some(value) = VALUES.take_if(&mut worker.random, |_| true) else { return Ok(()) };
    value.scope.begin_end();
    let report = value.managed.release_subtree();
    if assert_sound(&report, &value.scope) {
        assert!(value.release.has_run(), "a subtree's root was not released: {report}");
        assert!(value.managed.lock().is_err(), "a released value can be locked");
    }
    Ok(())
}
