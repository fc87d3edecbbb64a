//! Which CUDA context is current while values and raw handles are borrowed.

use cudarc::driver::sys as cu;
use lastcall::{Context, Managed, Runtime};
use testkit::{Case, case};

use crate::rig::{self, Rig, current_context};

pub fn all() -> Vec<Case> {
    vec![
        case!(borrows_may_overlap_for_ever).cuda(),
        case!(each_borrow_is_used_in_its_own_context).on(&["standin"]),
        case!(context_that_the_host_pushed_between_borrows_comes_back).on(&["standin"]),
        case!(driver_may_insist_on_a_current_context)
            .on(&["standin"])
            .env("STANDIN_NEEDS_CONTEXT", "1"),
    ]
}

/// A context, and a managed value under it that is its `CUcontext`.
fn open(runtime: &Runtime, id: &str) -> (Context, Managed<usize>) {
    let context = runtime.device(id).unwrap().open().unwrap();
    let raw = context.raw().unwrap().as_ptr() as usize;
    let value = runtime.manage(raw).under(&context).finish().unwrap();
    (context, value)
}

#[track_caller]
fn assert_current(context: usize) {
    assert_eq!(current_context() as usize, context);
}

fn borrows_may_overlap_for_ever() {
    let (_context, value) = open(&Runtime::new(), "cuda:0");
    let mut borrow = value.read().unwrap();
    for _ in 0..1000 {
        borrow = value.read().unwrap();
        assert_current(*borrow);
    }
    drop(borrow);
    assert_current(0);
}

fn each_borrow_is_used_in_its_own_context() {
    let runtime = Runtime::new();
    let (context, first) = open(&runtime, "cuda:0");
    let (_other, second) = open(&runtime, "cuda:1");
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        let mut borrows = [&first, &second, &first].map(|value| value.read().ok());
        for ended in order {
            for borrow in borrows.iter().flatten() {
                assert_current(**borrow);
            }
            borrows[ended] = None;
        }
        assert_current(0);
    }

    let raw = context.raw().unwrap();
    let mut locked = second.lock().unwrap();
    assert_current(raw.as_ptr() as usize);
    assert_current(*std::ops::DerefMut::deref_mut(&mut locked));
    assert_current(raw.as_u64() as usize);
}

fn context_that_the_host_pushed_between_borrows_comes_back() {
    let runtime = Runtime::new();
    let (_context, value) = open(&runtime, "cuda:0");
    let (_other, hosts) = open(&runtime, "cuda:1");
    let hosts = *hosts.read().unwrap();
    let outer = value.read().unwrap();
    // SAFETY: the context is alive.
    unsafe { cu::cuCtxPushCurrent_v2(hosts as cu::CUcontext) }.result().unwrap();
    assert_current(*value.read().unwrap());
    assert_current(hosts);
    // SAFETY: the pointer is valid to write.
    unsafe { cu::cuCtxPopCurrent_v2(&mut std::ptr::null_mut()) }.result().unwrap();
    assert_current(*outer);
    drop(outer);
    assert_current(0);
}

fn driver_may_insist_on_a_current_context() {
    let rig = Rig::new();
    let mut data = rig.queue.upload(&[1]).unwrap();
    rig::add(&rig.queue, &rig.program(), &mut data, 1).unwrap();
    assert_eq!(rig.queue.download(&data).unwrap(), [2]);
    drop(data);
    assert_current(0);
    rig.assert_clean_shutdown();
}
