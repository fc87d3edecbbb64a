//! Finding NVRTC, its builtins and CUDA's headers where each kind of installation puts them.

use std::path::Path;
use std::{env, fs};

use lastcall::Grid;
use testkit::{Case, Driver, Failed, Scratch, Trial, case, fixtures};

use crate::rig::{self, Rig, refused};

const VERSION_13: [&str; 2] = ["standin/libnvrtc.so.13", "standin/libnvrtc-builtins.so.13.0"];
const VERSION_12: [&str; 2] = ["nvrtc12/libnvrtc.so.12", "nvrtc12/libnvrtc-builtins.so.12.9"];

/// An installation under one prefix.
#[derive(Clone, Copy)]
struct Layout {
    /// A variable, and the path under the prefix that it holds.
    named_by: (&'static str, &'static str),
    version: [&'static str; 2],
    libraries: &'static str,
    headers: &'static str,
}

const TOOLKIT: Layout = Layout {
    named_by: ("CUDA_HOME", ""),
    version: VERSION_13,
    libraries: "lib64",
    headers: "include",
};
const CONDA: Layout = Layout {
    named_by: ("CONDA_PREFIX", ""),
    version: VERSION_13,
    libraries: "lib",
    headers: "targets/x86_64-linux/include",
};
const PIP_13: Layout = Layout {
    named_by: ("VIRTUAL_ENV", ""),
    version: VERSION_13,
    libraries: "lib/python3.12/site-packages/nvidia/cu13/lib",
    headers: "lib/python3.12/site-packages/nvidia/cu13/include",
};
const PIP_12: Layout = Layout {
    named_by: ("VIRTUAL_ENV", ""),
    version: VERSION_12,
    libraries: "lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib",
    headers: "lib/python3.12/site-packages/nvidia/cuda_runtime/include",
};
const NAMED_FILE: Layout =
    Layout { named_by: ("LASTCALL_NVRTC", "lib64/libnvrtc.so.13"), ..TOOLKIT };

pub fn all() -> Vec<Case> {
    vec![
        stand_in_case(),
        case!(half_precision_header_is_found).on(&["cuda"]),
        case!(device_older_than_every_nvrtc_says_so).on(&["standin"]).env("STANDIN_SM", "35"),
    ]
}

pub fn trials() -> Vec<Trial> {
    let cases: [(&str, &[Layout], &str); 6] = [
        ("toolkit_is_found", &[TOOLKIT], "90"),
        ("conda_environment_is_found", &[CONDA], "90"),
        ("wheels_of_cuda_13_are_found", &[PIP_13], "90"),
        ("wheels_of_cuda_12_are_found", &[PIP_12], "90"),
        ("named_nvrtc_finds_its_builtins_and_headers", &[NAMED_FILE], "90"),
        ("old_device_gets_the_nvrtc_that_knows_it", &[PIP_13, PIP_12], "70"),
    ];
    // An NVRTC of the system's would be found ahead of these.
    // SAFETY: NVRTC's initializers have no precondition.
    let loads = |name| unsafe { libloading::Library::new(name) }.map(std::mem::forget).is_ok();
    let is_hidden = ["libnvrtc.so", "libnvrtc.so.12", "libnvrtc.so.13"].into_iter().any(loads);
    let standin = Driver::named("standin");
    let trial = |(name, layouts, sm)| {
        let trial = standin.trial(name, move |driver| build_in(driver, layouts, sm));
        trial.with_ignored_flag(is_hidden)
    };
    if standin.is_selected() { cases.map(trial).into() } else { Vec::new() }
}

fn stand_in_case() -> Case {
    case!(header_of_the_installation_is_included).on(&[])
}

fn install(files: &[&str], folder: &Path) -> Result<(), Failed> {
    fs::create_dir_all(folder)?;
    for file in files.iter().map(|file| fixtures().join(file)) {
        fs::copy(&file, folder.join(file.file_name().unwrap()))?;
    }
    Ok(())
}

fn build_in(driver: &Driver, layouts: &[Layout], sm: &str) -> Result<(), Failed> {
    let scratch = Scratch::new();
    let driver_only = scratch.path().join("driver");
    install(&["standin/libcuda.so.1"], &driver_only)?;
    let mut command = stand_in_case().command(driver);
    command.env("LD_LIBRARY_PATH", env::join_paths([&driver_only, fixtures()])?);
    command.env("STANDIN_SM", sm).envs(driver.cold_cache_env(scratch.path()));
    for variable in ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "VIRTUAL_ENV", "LASTCALL_NVRTC"] {
        command.env_remove(variable);
    }

    let prefix = scratch.path().join("a prefix");
    for layout in layouts {
        install(&layout.version, &prefix.join(layout.libraries))?;
        let headers = prefix.join(layout.headers);
        fs::create_dir_all(&headers)?;
        fs::write(headers.join("cuda_fp16.h"), "#define FROM_HEADER 16\n")?;
        command.env(layout.named_by.0, prefix.join(layout.named_by.1));
    }
    let finished = testkit::run(&mut command, rig::PATIENCE);
    if finished.success() { Ok(()) } else { Err(finished.into()) }
}

/// The value of an expression in a kernel that includes `cuda_fp16.h`.
fn evaluate(expression: &str) -> u32 {
    let rig = Rig::new();
    let text = format!(
        "#include <cuda_fp16.h>
        extern \"C\" __global__ void store(unsigned *out) {{ *out = {expression}; }}"
    );
    let store = rig.context.build(rig::source(&text)).unwrap().kernel("store").unwrap();
    let mut out = rig.queue.alloc_zeroed::<u32>(1).unwrap();
    // SAFETY: the kernel writes one element.
    unsafe { rig.queue.launch(&store, Grid::groups(1, 1), (&mut out,)) }.unwrap();
    rig.queue.download(&out).unwrap()[0]
}

fn header_of_the_installation_is_included() {
    assert_eq!(evaluate("FROM_HEADER"), 16);
}

fn half_precision_header_is_found() {
    assert_eq!(evaluate("__half_as_ushort(__float2half(1.0f))"), 0x3c00);
}

fn device_older_than_every_nvrtc_says_so() {
    refused(Rig::new().context.build(rig::source(rig::KERNELS)), &["cannot compile for sm_35"]);
}
