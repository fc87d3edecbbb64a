//! Programs that were written for the last release still build and run, and what it stored still opens.
//!
//! The files in `stored/` were written by releases, and never change. A new version of a format adds one.

mod json;
mod manual;

use lastcall::{Context, Grid, Runtime, Source};
use testkit::case;

use self::json::assert_has_all_of;

fn main() {
    testkit::main(&[
        case!(examples_of_the_manual_run).on(&["standin", "pocl"]),
        case!(example_with_cudarc_runs).on(&["standin"]).without_door_check(),
        // Oclgrind's binaries are the only ones that do not depend on the processor.
        case!(opencl_binaries_of_each_format_run).on(&["oclgrind"]),
        case!(reports_and_snapshots_keep_their_fields).on(&["standin"]),
    ]);
}

fn examples_of_the_manual_run() {
    manual::readme::main().unwrap();
    manual::one_kernel::main().unwrap();
}

fn example_with_cudarc_runs() {
    manual::existing_code::main().unwrap();
}

fn open(runtime: &Runtime) -> Context {
    runtime.default_device().unwrap().open().unwrap()
}

/// Each holds `kernel void store(global uint *out, uint value) { *out = value; }`.
fn opencl_binaries_of_each_format_run() {
    let context = open(&Runtime::new());
    let queue = context.new_queue().unwrap();
    let binaries: [&[u8]; 2] = [
        include_bytes!("stored/opencl-format-1.bin"),
        include_bytes!("stored/opencl-format-2.bin"),
    ];
    for binary in binaries {
        // SAFETY: the bytes are a whole export of a driver.
        let built = context.build(unsafe { Source::new().opencl_binary(binary.to_vec()) });
        if context.device().driver_version() != "Oclgrind 21.10" {
            assert!(built.unwrap_err().to_string().contains("another device or driver"));
            println!("skipped, but for the refusal: the binary is for Oclgrind 21.10");
            continue;
        }
        let kernel = built.unwrap().kernel("store").unwrap();
        let mut out = queue.alloc_zeroed::<u32>(1).unwrap();
        // SAFETY: these are the kernel's parameters, and it writes one element.
        unsafe { queue.launch(&kernel, Grid::threads(1), (&mut out, 42u32)) }.unwrap();
        assert_eq!(queue.download(&out).unwrap(), [42]);
    }
}

/// There is a node of each kind and of each fate.
fn reports_and_snapshots_keep_their_fields() {
    let runtime = Runtime::new();
    let context = open(&runtime);
    let queue = context.new_queue().unwrap();
    let _buffer = queue.alloc_zeroed::<u32>(25).unwrap().with_label("a \"label\"\n");
    let _pinned = context.alloc_pinned::<u8>(7).unwrap();
    let _event = queue.record().unwrap();
    let source = Source::new().cuda_c("extern \"C\" __global__ void idle() {}");
    let _kernel = context.build(source).unwrap().kernel("idle").unwrap();
    let _failed = runtime.manage(()).release_with(|()| Err("on purpose")).finish().unwrap();
    let _abandoned = runtime.manage(()).drain_with(|()| Err("on purpose")).finish().unwrap();
    runtime.on_shutdown(|| panic!("on purpose")).unwrap();

    let varying = ["pid", "graph", "id", "parents", "file", "line", "reason", "notes"];
    assert_has_all_of(
        &runtime.snapshot().to_json(),
        include_str!("stored/snapshot.json"),
        &varying,
    );
    assert_has_all_of(&runtime.shutdown().to_json(), include_str!("stored/report.json"), &varying);
}
