//! Copies from the host that do not wait for their queue.

use testkit::{Case, DoorLog, case, cases};

use crate::rig::{self, Hold, Rig, refused};

/// In elements: a little over two chunks of the staging memory.
const LARGE: u32 = (2 << 20) + 3;

pub fn all() -> Vec<Case> {
    let mut all = cases![data_of_any_size_arrives, staging_memory_is_reused, transfer_is_awaited];
    all.push(case!(upload_returns_while_its_queue_is_held).on(rig::WITH_DAMS));
    all.push(case!(held_queue_delays_no_others_uploads).on(&["standin", "cuda", "pocl"]));
    all.push(case!(staging_memory_is_bounded).on(&["standin"]));
    all
}

fn data_of_any_size_arrives() {
    let rig = Rig::new();
    for len in [0, 1, 1000, LARGE] {
        let values: Vec<u32> = (0..len).collect();
        let data = rig.queue.upload_nowait(&values).unwrap();
        assert!(rig.queue.download(&data).unwrap() == values, "{len} elements");
    }
    let mut data = rig.queue.upload_nowait(&[1u8, 2, 3]).unwrap();
    rig.queue.write_nowait(data.slice_mut(1..).unwrap(), &[8, 9]).unwrap();
    refused(rig.queue.write_nowait(&mut data, &[0]), &["1 elements", "3"]);
    assert_eq!(rig.queue.download(&data).unwrap(), [1, 8, 9]);
    rig.assert_clean_shutdown();
}

fn upload_returns_while_its_queue_is_held() {
    let rig = Rig::new();
    let hold = Hold::new(&rig.context);
    hold.block(&rig.queue);
    let mut values = Vec::new();
    let mut uploads = Vec::new();
    for len in [LARGE, 5, LARGE, 7] {
        values.clear();
        values.resize(len as usize, len + uploads.len() as u32);
        uploads.push((rig.queue.upload_nowait(&values).unwrap(), values[0]));
    }
    values.fill(0);
    hold.assert_holds();
    drop(hold);
    for (data, value) in uploads {
        assert!(rig.queue.download(&data).unwrap().iter().all(|&found| found == value));
    }
}

/// More than 256 MiB pass through one queue, between small writes that wait on another.
fn held_queue_delays_no_others_uploads() {
    let rig = Rig::new();
    let (other, pixels) = (rig.context.new_queue().unwrap(), vec![1u8; 3 << 20]);
    let mut frame = other.upload_nowait(&pixels).unwrap();
    let mut scalar = rig.queue.upload_nowait(&[0u32]).unwrap();
    let hold = Hold::new(&rig.context);
    hold.block(&rig.queue);
    for step in 1..=90 {
        rig.queue.write_nowait(&mut scalar, &[step]).unwrap();
        other.write_nowait(&mut frame, &pixels).unwrap();
        other.finish().unwrap();
    }
    hold.assert_holds();
    drop(hold);
    assert_eq!(rig.queue.download(&scalar).unwrap(), [90]);
}

fn staging_memory_is_reused() {
    let rig = Rig::new();
    let values = vec![1u8; 3 << 20];
    let mut data = rig.queue.upload_nowait(&values).unwrap();
    let memory = || {
        let log = DoorLog::current();
        log.created()
            .iter()
            .filter(|it| it.starts_with("memory") || it.starts_with("pinned"))
            .count()
    };
    let before = memory();
    for _ in 0..5 {
        rig.queue.finish().unwrap();
        rig.queue.write_nowait(&mut data, &values).unwrap();
    }
    assert_eq!(memory(), before);
}

fn staging_memory_is_bounded() {
    let rig = Rig::new();
    let mut data = rig.queue.alloc_zeroed::<u8>(4 << 20).unwrap();
    let chunks =
        || DoorLog::current().created().iter().filter(|it| it.starts_with("pinned")).count();
    let hold = Hold::new(&rig.context);
    hold.block(&rig.queue);
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            for value in 1..=70 {
                rig.queue.write_nowait(&mut data, &vec![value; 4 << 20]).unwrap();
            }
        });
        while chunks() < 65 && !writer.is_finished() {
            std::thread::yield_now();
        }
        std::thread::sleep(std::time::Duration::from_millis(100));
        assert!(!writer.is_finished());
        drop(hold);
    });
    assert_eq!(chunks(), 65);
    assert_eq!(rig.queue.download(data.slice(..2).unwrap()).unwrap(), [70; 2]);
}

fn transfer_is_awaited() {
    let rig = Rig::new();
    let data = rig.queue.upload(&[4u32, 5]).unwrap();
    let transfer = rig.queue.read_async(&data, rig.context.alloc_pinned(2).unwrap()).unwrap();
    assert_eq!(*rig::block_on(transfer).unwrap().read().unwrap(), [4, 5]);
}
