//! Buffers that another process opens.

use std::fs;

use lastcall::{Exported, Feature};
use testkit::{Case, Scratch, case};

use crate::rig::{self, Rig, refused};

const FILE: &str = "LASTCALL_TEST_EXPORTED";

pub fn all() -> Vec<Case> {
    vec![case!(another_process_writes_an_exported_buffer), importer()]
}

fn importer() -> Case {
    case!(open_and_add).on(&[])
}

fn another_process_writes_an_exported_buffer() {
    let (rig, scratch) = (Rig::new(), Scratch::new());
    if !rig.has(Feature::Export, || rig.queue.alloc_exportable::<u32>(3)) {
        return;
    }
    refused(rig.queue.export(&rig.queue.upload(&[1u8]).unwrap()), &["alloc_exportable"]);
    let mut data = rig.queue.alloc_exportable::<u32>(3).unwrap();
    // The other process can reach all of the 2 MiB around it.
    let neighbour = rig.queue.alloc_exportable::<u32>(3).unwrap();
    let [ours, next] = [&data, &neighbour].map(|it| it.raw(&rig.queue).unwrap().as_u64());
    assert!(ours.abs_diff(next) >= 2 << 20);
    rig.context.new_queue().unwrap().fill(data.slice_mut(1..).unwrap(), 4).unwrap();
    let file = scratch.path().join("exported");
    fs::write(&file, rig.queue.export(&data).unwrap().to_bytes()).unwrap();

    let log = scratch.path().join("door.log");
    let mut command = importer().command(&testkit::driver());
    let finished = testkit::run(command.env(FILE, file).env("DOOR_LOG", &log), rig::PATIENCE);
    assert!(finished.success(), "{finished}");
    testkit::DoorLog::read(&log).check().unwrap();
    assert_eq!(rig.queue.download(&data).unwrap(), [10, 14, 14]);
}

/// It leaves the buffer and its work to the exit guard.
fn open_and_add() {
    let rig = Rig::new();
    let bytes = fs::read(std::env::var_os(FILE).unwrap()).unwrap();
    let exported = Exported::from_bytes(bytes.try_into().unwrap());
    // SAFETY: the parent keeps its buffer of `u32`s, and leaves it alone until this process ends.
    let (wide, data) = unsafe {
        (rig.context.open_exported::<u64>(&exported), rig.context.open_exported::<u32>(&exported))
    };
    refused(wide, &["12 bytes"]);
    rig::add(&rig.queue, &rig.program(), Box::leak(Box::new(data.unwrap())), 10).unwrap();
}
