//! Allocating, filling and copying.

use std::fmt::Debug;

use lastcall::{Error, Plain};
use testkit::{Case, case, cases};

use crate::rig::{self, Dam, Rig, refused};

pub fn all() -> Vec<Case> {
    let mut all = cases![
        zeroed_memory_is_zero_even_when_reused,
        ranges_are_read_written_and_copied,
        fill_works_for_every_size_of_element,
        empty_buffers_work,
        bad_sizes_are_refused_and_change_nothing,
        pinned_memory_round_trips,
        refused_transfer_gives_its_memory_back,
    ];
    all.push(case!(dropped_transfer_keeps_its_memory_until_it_ends).on(rig::WITH_DAMS));
    all
}

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub struct Padded {
    pub low: u8,
    pub high: u32,
}

// SAFETY: any bytes make a valid `u8` and `u32`.
unsafe impl Plain for Padded {}

fn zeroed_memory_is_zero_even_when_reused() {
    let Rig { queue, runtime, .. } = Rig::new();
    drop(queue.upload(&[u64::MAX; 1000]).unwrap());
    assert!(runtime.collect());
    assert_eq!(queue.download(&queue.alloc_zeroed::<u64>(1000).unwrap()).unwrap(), [0; 1000]);
    assert_eq!(queue.download(&queue.alloc_uninit::<u64>(1000).unwrap()).unwrap().len(), 1000);
}

fn ranges_are_read_written_and_copied() {
    let Rig { queue, .. } = Rig::new();
    let mut a = queue.upload(&[0u16, 1, 2, 3, 4, 5]).unwrap();
    let mut b = queue.alloc_zeroed::<u16>(4).unwrap();
    queue.write(a.slice_mut(1..=2).unwrap(), &[10, 20]).unwrap();
    queue.copy(a.slice(2..5).unwrap(), b.slice_mut(1..).unwrap()).unwrap();
    let mut tail = [0; 2];
    queue.read(a.slice(4..).unwrap(), &mut tail).unwrap();
    assert_eq!(tail, [4, 5]);
    assert_eq!(queue.download(&a).unwrap(), [0, 10, 20, 3, 4, 5]);
    assert_eq!(queue.download(&b).unwrap(), [0, 20, 3, 4]);
}

fn fill_works_for_every_size_of_element() {
    fn check<T: Plain + PartialEq + Debug>(rig: &Rig, old: T, new: T) {
        let mut expected = vec![old; 40];
        let mut buffer = rig.queue.upload(&expected).unwrap();
        rig.queue.fill(buffer.slice_mut(3..38).unwrap(), new).unwrap();
        expected[3..38].fill(new);
        assert_eq!(rig.queue.download(&buffer).unwrap(), expected);
    }
    let rig = Rig::new();
    check(&rig, 1u8, 2);
    check(&rig, 1u16, 0x1234);
    check(&rig, 1f32, -2.5);
    check(&rig, 1f64, 0.1);
    check(&rig, 1u64, u64::MAX);
    check(&rig, [1u8; 3], [4, 5, 6]);
    check(&rig, [1u32; 64], std::array::from_fn(|at| at as u32));
    check(&rig, Padded { low: 1, high: 2 }, Padded { low: 3, high: 4 });
}

fn empty_buffers_work() {
    let Rig { queue, context, .. } = Rig::new();
    let mut empty = queue.upload::<f32>(&[]).unwrap();
    queue.fill(&mut empty, 1.0).unwrap();
    queue.copy(&queue.alloc_zeroed(0).unwrap(), &mut empty).unwrap();
    assert!(empty.is_empty() && queue.download(&empty).unwrap().is_empty());
    let full = queue.upload(&[1u8]).unwrap();
    assert!(queue.download(full.slice(1..).unwrap()).unwrap().is_empty());
    assert_eq!(queue.download(&queue.alloc_zeroed::<()>(5).unwrap()).unwrap(), [(); 5]);
    let host = queue.read_async(&empty, context.alloc_pinned(0).unwrap()).unwrap().wait().unwrap();
    assert!(host.read().unwrap().is_empty());
}

fn bad_sizes_are_refused_and_change_nothing() {
    let rig = Rig::new();
    let queue = &rig.queue;
    let mut buffer = queue.upload(&[1u32, 2, 3]).unwrap();
    refused(buffer.slice(2..4), &["2..4", "out of bounds", "3 elements"]);
    refused(buffer.slice(buffer.len()..1), &["3..1"]);
    refused(buffer.slice_mut(..=usize::MAX), &["out of bounds"]);
    refused(queue.write(&mut buffer, &[9; 4]), &["4 elements", "destination 3"]);
    refused(queue.read(&buffer, &mut [0; 2]), &["3 elements", "destination 2"]);
    refused(queue.copy(&queue.alloc_zeroed(5).unwrap(), &mut buffer), &["5 elements"]);
    refused(queue.alloc_zeroed::<u64>(usize::MAX / 4), &["overflows"]);
    refused(rig.context.alloc_pinned::<u64>(usize::MAX / 4), &["overflows"]);
    assert_eq!(queue.download(&buffer).unwrap(), [1, 2, 3]);
    rig.assert_clean_shutdown();
}

fn pinned_memory_round_trips() {
    let rig = Rig::new();
    let mut host = rig.context.alloc_pinned::<u32>(500).unwrap();
    assert_eq!(*host.read().unwrap(), [0; 500]);
    host.write().unwrap().iter_mut().zip(0..).for_each(|(element, at)| *element = at);
    let mut buffer = rig.queue.alloc_zeroed(600).unwrap();
    let host =
        rig.queue.write_async(buffer.slice_mut(100..).unwrap(), host).unwrap().wait().unwrap();
    let host = rig.queue.read_async(buffer.slice(99..599).unwrap(), host).unwrap().wait().unwrap();
    assert_eq!(host.read().unwrap()[..4], [0, 0, 1, 2]);
    assert_eq!(host.read().unwrap()[499], 498);
    rig.assert_clean_shutdown();
    assert!(matches!(host.read(), Err(Error::ShutDown { .. })));
}

fn refused_transfer_gives_its_memory_back() {
    let rig = Rig::new();
    let mut host = rig.context.alloc_pinned::<u8>(2).unwrap();
    host.write().unwrap().fill(9);
    let failed = rig.queue.write_async(&mut rig.queue.alloc_zeroed(3).unwrap(), host).unwrap_err();
    assert!(matches!(failed.error, Error::InvalidArgument { .. }));
    assert_eq!(*failed.host.unwrap().read().unwrap(), [9, 9]);
}

fn dropped_transfer_keeps_its_memory_until_it_ends() {
    let rig = Rig::new();
    let mut host = rig.context.alloc_pinned::<u32>(1000).unwrap().with_label("in flight");
    host.write().unwrap().fill(5);
    let mut buffer = rig.queue.alloc_zeroed(1000).unwrap();
    let is_listed =
        || rig.runtime.snapshot().nodes().iter().any(|node| node.label() == Some("in flight"));

    let dam = Dam::new(&rig.context, &rig.queue);
    let transfer = rig.queue.write_async(&mut buffer, host).unwrap();
    let event = transfer.event().clone();
    drop(transfer);
    assert!(!event.wait_timeout(std::time::Duration::from_millis(50)).unwrap());
    assert!(is_listed());
    drop(dam);
    assert_eq!(rig.queue.download(&buffer).unwrap(), [5; 1000]);
    assert!(rig.runtime.collect() && !is_listed());
}
