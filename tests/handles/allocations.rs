//! What a launch takes from the heap.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use lastcall::Grid;
use testkit::{Case, cases};

use crate::rig::Rig;

thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: every call goes on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the contract is the caller's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the contract is the caller's.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

pub fn all() -> Vec<Case> {
    cases![steady_launch_allocates_nothing]
}

fn steady_launch_allocates_nothing() {
    let rig = Rig::new();
    let kernel = rig.program().kernel("churn").unwrap();
    let [from, mut to] = [(); 2].map(|()| rig.queue.alloc_zeroed::<u32>(4).unwrap());
    let mut allocations_of_a_launch = || {
        let before = ALLOCATIONS.get();
        // SAFETY: these are the kernel's parameters, and it stays within 4 elements.
        unsafe { rig.queue.launch(&kernel, Grid::threads(4), (&from, &mut to, 1u32, 4u32)) }
            .unwrap();
        ALLOCATIONS.get() - before
    };
    allocations_of_a_launch();
    assert_eq!([(); 50].map(|()| allocations_of_a_launch()), [0; 50]);
    assert!(ALLOCATIONS.get() > 0, "the counter does not count");
}
