//! What the other bindings' examples do and no other test here does, with no raw handle.
//! `docs/guide.md` has the whole list.

use std::sync::mpsc;
use std::thread;

use lastcall::{Feature, Grid, Local};
use testkit::{Case, cases};

use crate::rig::{self, Rig, block_on};

pub fn all() -> Vec<Case> {
    cases![
        matrices_multiply_in_tiles,
        json_passes_through_unified_memory,
        host_and_device_form_a_pipeline
    ]
}

fn matrices_multiply_in_tiles() {
    const TEXT: &str =
        "KERNEL multiply(GLOBAL const unsigned *a, GLOBAL const unsigned *b, GLOBAL unsigned *c,
                                       unsigned n SCRATCH_PARAMETER) {
        SCRATCH
        unsigned x = ID(0, x), y = ID(1, y), sum = 0;
        for (unsigned start = 0; start < n; start += 2) {
            scratch[y % 2 * 2 + x % 2] = a[y * n + start + x % 2];
            SYNC;
            for (unsigned k = 0; k < 2; k++) sum += scratch[y % 2 * 2 + k] * b[(start + k) * n + x];
            SYNC;
        }
        c[y * n + x] = sum;
    }";
    let rig = Rig::new();
    let program = rig.context.build(rig::source(&format!("{}{TEXT}", rig::KERNELS))).unwrap();
    let values = Vec::from_iter(0..16u32);
    let (a, mut c) =
        (rig.queue.upload(&values).unwrap(), rig.queue.alloc_uninit::<u32>(16).unwrap());
    let args = (&a, &a, &mut c, 4u32, Local::<u32>::new(4));
    // SAFETY: these are the kernel's parameters, and it has a thread for each element.
    unsafe {
        rig.queue.launch(&program.kernel("multiply").unwrap(), Grid::groups((2, 2), (2, 2)), args)
    }
    .unwrap();
    let element =
        |at: usize| (0..4).map(|k| values[at / 4 * 4 + k] * values[k * 4 + at % 4]).sum::<u32>();
    assert_eq!(rig.queue.download(&c).unwrap(), Vec::from_iter((0..16).map(element)));
}

fn json_passes_through_unified_memory() {
    let rig = Rig::new();
    if rig.has(Feature::UnifiedMemory, || rig.queue.alloc_unified::<u32>(3)) {
        let mut data = rig.queue.alloc_unified::<u32>(3).unwrap();
        let parsed: [u32; 3] = serde_json::from_str("[3, 2, 5]").unwrap();
        rig.queue.map_mut(&mut data).unwrap().copy_from_slice(&parsed);
        rig::add(&rig.queue, &rig.program(), &mut data, 1).unwrap();
        assert_eq!(serde_json::to_string(&*rig.queue.map(&data).unwrap()).unwrap(), "[4,3,6]");
    }
}

/// Three threads, each with its queue, pass the parts of one pool round and round.
fn host_and_device_form_a_pipeline() {
    const ROUNDS: u32 = 12;
    let rig = Rig::new();
    let program = rig.program();
    let [writer, runner, reader] = [(); 3].map(|()| rig.context.new_queue().unwrap());
    let [(free, empties), (filled, inputs), (done, outputs)] = [(); 3].map(|()| mpsc::channel());
    let mut pool = rig.queue.alloc_uninit::<u32>(3072).unwrap();
    for at in [2048, 1024, 0] {
        free.send(pool.split_off(at).unwrap()).unwrap();
    }
    thread::scope(|scope| {
        scope.spawn(move || {
            for (round, mut part) in (0..ROUNDS).zip(empties) {
                writer.write_nowait(&mut part, &[round; 1024]).unwrap();
                filled.send(part).unwrap();
            }
        });
        scope.spawn(move || {
            for mut part in inputs {
                rig::add(&runner, &program, &mut part, 100).unwrap();
                done.send(part).unwrap();
            }
        });
        let mut host = rig.context.alloc_pinned(1024).unwrap();
        for round in 0..ROUNDS {
            let part = outputs.recv().unwrap();
            let transfer = reader.read_async(&part, host).unwrap();
            // The part is written again while it may still be read.
            let _ = free.send(part);
            host = block_on(transfer).unwrap();
            assert_eq!(*host.read().unwrap(), [round + 100; 1024]);
        }
    });
}
