//! OpenCL binaries that users have stored.

use std::fs;

use lastcall::{Context, Error, Grid, Program, Runtime, Source};
use opencl3::program::{CL_PROGRAM_BINARIES, get_program_info};
use testkit::{Case, case};

use crate::recorded;

const SOURCE: &str = "kernel void store(global uint *out, uint value) { *out = value; }";

pub fn cases() -> Vec<Case> {
    vec![
        case!(stored_binary_runs).on(&["oclgrind"]),
        case!(format_1_and_bare_binaries_run).on(&["pocl"]),
    ]
}

/// Oclgrind's binaries are the only ones that do not depend on the processor.
fn stored_binary_runs() {
    // The driver writes the current folder into a binary.
    std::env::set_current_dir("/").unwrap();
    let context = open();
    recorded::record("oclgrind.bin", &compile(&context).binary().unwrap());
    for file in recorded::files("oclgrind.bin") {
        let stored = fs::read(file).unwrap();
        let version = format!("\0{}\0", context.device().driver_version());
        if stored.windows(version.len()).any(|window| window == version.as_bytes()) {
            assert_runs(&context, stored);
        } else {
            let error = load(&context, stored).unwrap_err().to_string();
            assert!(error.contains("another device or driver"), "{error}");
        }
    }
}

fn format_1_and_bare_binaries_run() {
    let context = open();
    let program = compile(&context);
    let binaries = get_program_info(program.raw().unwrap().as_ptr(), CL_PROGRAM_BINARIES);
    let bare = binaries.unwrap().to_vec_vec_uchar().remove(0);
    assert_runs(&context, format_1(&context, &bare));
    assert_runs(&context, bare);
}

/// The layout in `docs/promises.md`, written apart from the library's own code.
fn format_1(context: &Context, bare: &[u8]) -> Vec<u8> {
    let device = context.device();
    let mut body = format!("{}\0{}\0", device.name(), device.driver_version()).into_bytes();
    body.extend(bare);
    let mut hash = 0xcbf2_9ce4_8422_2325_u64;
    for &byte in &body {
        hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    }
    let length = body.len() as u64;
    [b"lastcall-opencl1".as_slice(), &length.to_le_bytes(), &hash.to_le_bytes(), &body].concat()
}

fn open() -> Context {
    Runtime::new().default_device().unwrap().open().unwrap()
}

fn compile(context: &Context) -> Program {
    context.build(Source::new().opencl_c(SOURCE)).unwrap()
}

fn load(context: &Context, binary: Vec<u8>) -> Result<Program, Error> {
    // SAFETY: the bytes are a whole export of a driver.
    context.build(unsafe { Source::new().opencl_binary(binary) })
}

fn assert_runs(context: &Context, binary: Vec<u8>) {
    let kernel = load(context, binary).unwrap().kernel("store").unwrap();
    let queue = context.new_queue().unwrap();
    let mut out = queue.alloc_zeroed::<u32>(1).unwrap();
    // SAFETY: these are the kernel's parameters, and it writes one element.
    unsafe { queue.launch(&kernel, Grid::threads(1), (&mut out, 42u32)) }.unwrap();
    assert_eq!(queue.download(&out).unwrap(), [42]);
}
