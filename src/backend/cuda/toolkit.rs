//! Where NVIDIA's toolkit, conda and pip put NVRTC and CUDA's headers.
//!
//! A *root* is a folder that has `lib` or `include` in it:
//!
//! | Installation | Roots |
//! |---|---|
//! | the toolkit | the prefix itself |
//! | conda | the prefix, and `targets/PLATFORM` |
//! | pip, CUDA 13 | `site-packages/nvidia/cu13` |
//! | pip, CUDA 12 | `site-packages/nvidia/PACKAGE`, one for each wheel |

use std::env;
use std::ffi::c_int;
use std::path::{Path, PathBuf};

const PREFIX_VARIABLES: [&str; 4] = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "VIRTUAL_ENV"];
const DEFAULT_PREFIX: &str = "/usr/local/cuda";
const LIBRARY_FOLDERS: &[&str] =
    if cfg!(windows) { &["bin", "bin/x64"] } else { &["lib64", "lib"] };

/// The libraries to try, best first. A driver runs what the NVRTC of its own or an older CUDA makes.
pub(super) fn nvrtc_candidates(driver_major: c_int) -> Vec<PathBuf> {
    if let Some(path) = setting("LASTCALL_NVRTC") {
        return vec![path];
    }
    let folders: Vec<_> = installed_roots()
        .flat_map(|root| LIBRARY_FOLDERS.iter().map(move |folder| root.join(folder)))
        .collect();
    let installed = |names: &[PathBuf]| -> Vec<_> {
        let paths = folders.iter().flat_map(|folder| names.iter().map(|name| folder.join(name)));
        paths.filter(|path| path.exists()).collect()
    };
    let names: Vec<_> = (12..=driver_major.clamp(12, 99)).rev().map(nvrtc_name).collect();
    let any_version = if cfg!(windows) { Vec::new() } else { vec!["libnvrtc.so".into()] };
    // A bare name is looked for on the library path.
    [names.clone(), any_version.clone(), installed(&names), installed(&any_version)].concat()
}

fn nvrtc_name(major: c_int) -> PathBuf {
    if cfg!(windows) {
        format!("nvrtc64_{major}0_0.dll").into()
    } else {
        format!("libnvrtc.so.{major}").into()
    }
}

/// The second library of the NVRTC at this path.
pub(super) fn builtins(nvrtc: &Path, major: c_int, minor: c_int) -> PathBuf {
    if cfg!(windows) {
        nvrtc.with_file_name(format!("nvrtc-builtins64_{major}{minor}.dll"))
    } else {
        nvrtc.with_file_name(format!("libnvrtc-builtins.so.{major}.{minor}"))
    }
}

/// The folders of CUDA's headers: those that were installed with this NVRTC, or else any.
pub(super) fn include_folders(nvrtc: &Path) -> Vec<PathBuf> {
    let mut roots = Vec::new();
    if let Some(own) = nvrtc.parent().and_then(Path::parent) {
        roots.extend(roots_under(own));
        roots.push(own.with_file_name("cuda_runtime"));
    }
    roots.extend(installed_roots());
    // Debian's packages put them among the system's headers.
    roots.push("/usr".into());
    let Some(root) = roots.iter().find(|root| root.join("include/cuda_fp16.h").exists()) else {
        return Vec::new();
    };
    let folders = [
        root.join("include"),
        root.join("include/cccl"),
        root.with_file_name("cuda_cccl").join("include"),
        root.with_file_name("cuda_nvcc").join("include"),
    ];
    folders.into_iter().filter(|folder| folder.is_dir()).collect()
}

fn installed_roots() -> impl Iterator<Item = PathBuf> {
    let prefixes = PREFIX_VARIABLES.into_iter().filter_map(setting).chain([DEFAULT_PREFIX.into()]);
    prefixes.flat_map(|prefix| roots_under(&prefix))
}

fn roots_under(prefix: &Path) -> Vec<PathBuf> {
    let mut roots = vec![prefix.to_owned()];
    roots.extend(entries(&prefix.join("targets")));
    let pythons =
        if cfg!(windows) { vec![prefix.join("Lib")] } else { entries(&prefix.join("lib")) };
    for python in pythons {
        roots.extend(entries(&python.join("site-packages/nvidia")));
    }
    roots
}

/// In the order of their names, which puts `cu13` before the folders of CUDA 12.
fn entries(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = folder.read_dir() else { return Vec::new() };
    let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

fn setting(name: &str) -> Option<PathBuf> {
    let value = env::var(name).ok()?;
    let path = value.trim();
    (!path.is_empty()).then(|| path.into())
}
