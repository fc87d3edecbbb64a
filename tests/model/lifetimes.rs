//! Operations that begin and end queues, contexts and runtimes.

use std::mem;
use std::sync::{Arc, mpsc};
use std::thread;

use lastcall::{Limit, Report, Result, Runtime};

use crate::ledger::{Duty, compare};
use crate::scope::{self, Scope, excuse};
use crate::worker::Worker;
use crate::world::{self, CONTEXTS, OpenContext, POLLED, Root};

/// The queue that it replaces is dropped, maybe with work on it.
pub fn new_queue(worker: &mut Worker) -> Result<()> {
    let open = worker.context()?;
    let queue = open.context.queue_builder().timing(!worker.random.one_in(3));
    open.queues.put(queue.priority(worker.random.below(2) as u8).build()?, &mut worker.random);
    Ok(())
}

pub fn finish_queue(worker: &mut Worker) -> Result<()> {
    worker.context()?.queue(&mut worker.random).finish()
}

/// A hook may still use the device. It keeps handles for good, as a forgotten one does.
pub fn add_hook(worker: &mut Worker) -> Result<()> {
    let data = worker.take()?;
    let runtime = data.home.root.runtime.clone();
    let queue = data.home.queue(&mut worker.random);
    let kept = worker.may_forget.then_some((data, queue));
    let duty = Duty::new("hook");
    let own_duty = duty.clone();
    runtime.on_shutdown(move || {
        own_duty.run();
        if let Some((data, queue)) = kept {
            excuse("a hook", data.verify(&queue), std::slice::from_ref(&data.home.scope));
        }
    })?;
    duty.accept();
    Ok(())
}

pub fn collect(worker: &mut Worker) -> Result<()> {
    let open = worker.context()?;
    let has_collected = open.root.runtime.collect();
    assert!(has_collected || open.scope.is_overtaken(), "{}", open.root.runtime.snapshot());
    Ok(())
}

pub fn limit_cache(worker: &mut Worker) -> Result<()> {
    let bytes = [0, 8 << 10, 1 << 20, 1 << 20][worker.random.below(4)];
    worker.context()?.context.set_limit(Limit::CacheBytes, bytes)
}

pub fn inspect(worker: &mut Worker) -> Result<()> {
    let open = worker.context()?;
    let snapshot = open.root.runtime.snapshot();
    let nodes = snapshot.nodes();
    for node in nodes {
        let has_parents = node.parents().iter().all(|&id| nodes.iter().any(|it| it.id() == id));
        assert!(has_parents, "node {} has outlived a parent:\n{snapshot}", node.id());
    }
    open.context.set_label("inspected");
    open.context.free_memory().map(drop)
}

pub fn forget_buffer(worker: &mut Worker) -> Result<()> {
    let data = worker.take()?;
    if worker.may_forget {
        mem::forget(data.buffer);
    }
    Ok(())
}

/// A runtime with a wake-up borrows a context, a queue and a buffer of another, and uses them.
pub fn lend_to_a_polled_runtime(worker: &mut Worker) -> Result<()> {
    let _exit_waits = POLLED.read().unwrap();
    let values = worker.random.values(64);
    let lender = Runtime::new();
    let device = world::some_device(&lender, &mut worker.random)?;
    let context = device.open()?;
    let queue = context.new_queue()?;
    let mut buffer = queue.alloc_zeroed::<u32>(values.len())?;
    let raw_context = context.raw()?.as_ptr();
    let raw_queue = queue.raw()?.as_ptr();
    let raw_buffer = buffer.raw_mut(&queue)?.as_u64();

    let (wake, woken) = mpsc::channel();
    let guest = Runtime::builder().wake(move || _ = wake.send(())).build();
    // SAFETY: the lender keeps all three objects until the guest has shut down, and both
    // runtimes use the buffer on one queue.
    let (_context, borrowed_queue, mut borrowed) = unsafe {
        let context = guest.device(&device.id())?.borrow_context(raw_context, ())?;
        let queue = context.borrow_queue(raw_queue, ())?;
        let buffer = context.borrow_buffer::<u32>(raw_buffer, values.len(), ())?;
        (context, queue, buffer)
    };
    borrowed_queue.write(&mut borrowed, &values)?;
    let (send, ran) = mpsc::channel();
    let callback = move |outcome: Result<()>| _ = send.send((outcome, thread::current().id()));
    borrowed_queue.record()?.on_complete(callback)?;
    let (outcome, thread) = loop {
        woken.recv().unwrap();
        guest.poll();
        if let Ok(ran) = ran.try_recv() {
            break ran;
        }
    };
    outcome?;
    assert_eq!(thread, thread::current().id(), "a polled callback ran on another thread");
    assert_clean(&guest.shutdown());
    compare(&queue.download(&buffer)?, &values);
    assert_clean(&lender.shutdown());
    Ok(())
}

pub fn open_context(worker: &mut Worker) -> Result<()> {
    let root = worker.context()?.root.clone();
    worker.open_in(&root).map(drop)
}

pub fn open_runtime(worker: &mut Worker) -> Result<()> {
    worker.open_in(&Root::new()).map(drop)
}

pub fn release_context(worker: &mut Worker) -> Result<()> {
    let open = worker.context()?;
    open.scope.begin_end();
    if assert_sound(&open.context.release_subtree(), &open.scope) {
        assert_revoked(worker, &open);
    }
    CONTEXTS.take_if(&mut worker.random, |it| Arc::ptr_eq(it, &open));
    Ok(())
}

pub fn shut_down(worker: &mut Worker) -> Result<()> {
    let open = worker.context()?;
    open.root.scope.begin_end();
    if assert_sound(&open.root.runtime.shutdown(), &open.root.scope) {
        assert_revoked(worker, &open);
    }
    while CONTEXTS.take_if(&mut worker.random, |it| Arc::ptr_eq(&it.root, &open.root)).is_some() {}
    Ok(())
}

fn assert_revoked(worker: &mut Worker, open: &OpenContext) {
    assert!(open.context.new_queue().is_err(), "a context works after its release");
    assert!(open.queue(&mut worker.random).finish().is_err(), "a queue works after its release");
}

#[track_caller]
pub fn assert_clean(report: &Report) {
    assert!(report.is_clean(), "{report}");
}

/// Judges the report of a teardown of `scope`, and says whether that ran to its end. One that a
/// wider teardown overtook may leave the rest to that.
#[track_caller]
pub fn assert_sound(report: &Report, scope: &Scope) -> bool {
    if !scope.is_overtaken() {
        assert_clean(report);
        return true;
    }
    assert!(report.failed().is_empty(), "{report}");
    assert!(report.abandoned().is_empty() || scope::is_exiting(), "{report}");
    false
}
