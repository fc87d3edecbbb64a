//! What a compiler's output depends on, beside the source and the options.

use std::path::{Path, PathBuf};
use std::{env, fs};

/// The variables of the drivers, and of the LLVM inside them, start with one of these.
const PREFIXES: &str = "AMD_ CLC_ CLOVER_ CL_CONFIG_ CPATH CPLUS_INCLUDE_ CUDA_ C_INCLUDE_ \
    GALLIVM_ GPU_ IGC_ LP_ MESA_ NEO NVRTC_ OCLGRIND_ OCL_ POCL_ RUSTICL_ __NV";
/// These only say where something is kept, or which devices there are.
const PLACES: [&str; 5] = ["_CACHE_DIR", "_CACHE_PATH", "_VISIBLE_DEVICES", "_ICD_", "_LOG"];

#[derive(Clone, Debug)]
pub(crate) struct Compiler {
    /// It differs between any two compilers, and holds the [`variables`] that this one started with.
    pub(crate) identity: String,
    /// Where it finds the headers that came with it, if those can change while it stays.
    pub(crate) include_folders: Vec<PathBuf>,
}

/// The names and values of the environment variables that a compiler may read, sorted.
pub(crate) fn variables() -> Vec<(String, String)> {
    let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    let mut all: Vec<_> = env::vars_os().map(|(name, value)| (text(name), text(value))).collect();
    all.retain(|(name, _)| {
        PREFIXES.split(' ').any(|prefix| name.starts_with(prefix))
            && !PLACES.iter().any(|place| name.contains(place))
    });
    all.sort();
    all
}

/// Changes whenever the file is written or replaced. It is `None` if there is no such file.
pub(crate) fn stamp(file: &Path) -> Option<impl std::fmt::Debug + std::hash::Hash + use<>> {
    let facts = fs::metadata(file).ok().filter(fs::Metadata::is_file)?;
    // Package managers set the time of the last write, but cannot set this one.
    #[cfg(unix)]
    let changed = {
        use std::os::unix::fs::MetadataExt;
        (facts.ctime(), facts.ctime_nsec())
    };
    #[cfg(not(unix))]
    let changed = facts.created().ok();
    Some((facts.len(), facts.modified().ok(), changed))
}
