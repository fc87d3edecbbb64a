//! The files that tests need: the built fixtures, ICD folders and scratch folders.

use std::fs::{File, TryLockError};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{env, fs, io};

/// Names a folder of fixtures that are already built.
pub(crate) const PREBUILT: &str = "LASTCALL_TEST_FIXTURES";

/// The folder of built fixtures, brought up to date on first use.
pub fn fixtures() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| match env::var_os(PREBUILT) {
        Some(folder) => std::path::absolute(folder).expect("a folder in LASTCALL_TEST_FIXTURES"),
        None => build(),
    })
}

fn build() -> PathBuf {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../tests/fixtures/build");
    let folder = target_tmp().join("fixtures");
    let output = Command::new(script).arg(&folder).output();
    let output = output.expect("tests/fixtures/build, or built fixtures in LASTCALL_TEST_FIXTURES");
    assert!(
        output.status.success(),
        "the fixtures did not build (scripts/test installs what they need):\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    folder
}

/// The folder `target/tmp`. Cargo names it only to test targets, so it is found from the running
/// test, which is `target/PROFILE/deps/NAME`.
fn target_tmp() -> PathBuf {
    let test = env::current_exe().expect("the test binary's path");
    test.ancestors().nth(3).expect("a test binary in cargo's target folder").join("tmp")
}

fn unique() -> String {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    format!("{}-{}", process::id(), NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A folder for `OCL_ICD_VENDORS` that names exactly these libraries.
pub fn icd_folder(libraries: &[PathBuf]) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    libraries.hash(&mut hasher);
    let folder = fixtures().join(format!("vendors/{:016x}", hasher.finish()));
    if !folder.exists() {
        let draft = folder.with_extension(unique());
        fs::create_dir_all(&draft).expect("an ICD folder");
        for (index, library) in libraries.iter().enumerate() {
            let line = format!("{}\n", library.display());
            fs::write(draft.join(format!("{index}.icd")), line).expect("an ICD file");
        }
        // Losing the race to another test leaves an equal folder in place.
        if fs::rename(&draft, &folder).is_err() {
            fs::remove_dir_all(&draft).expect("the draft ICD folder is removable");
        }
    }
    // Older Khronos loaders join the file's name to this path without a separator.
    folder.join("")
}

/// A kernel cache that no other thread of any test runner is using. PoCL removes a cache file
/// before it writes it anew, and a process that was about to read that file aborts.
pub(crate) fn own_cache() -> PathBuf {
    fn lease(slot: u32) -> Option<(PathBuf, File)> {
        let folder = fixtures().join(format!("cache/{slot}"));
        let lock = fs::create_dir_all(&folder).and_then(|()| File::open(&folder));
        let lock = lock.expect("a folder for the kernel cache");
        match lock.try_lock() {
            Ok(()) => Some((folder, lock)),
            Err(TryLockError::WouldBlock) => None,
            Err(error) => panic!("cannot lock {}: {error}", folder.display()),
        }
    }
    thread_local!(static LEASE: (PathBuf, File) = (0..).find_map(lease).expect("a free slot"));
    LEASE.with(|(folder, _)| folder.clone())
}

/// An empty folder, removed on drop.
#[derive(Debug)]
pub struct Scratch(PathBuf);

impl Scratch {
    pub fn new() -> Self {
        loop {
            let path = env::temp_dir().join(format!("lastcall-test-{}", unique()));
            match fs::create_dir(&path) {
                Ok(()) => return Self(path),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                Err(error) => panic!("cannot create {}: {error}", path.display()),
            }
        }
    }

    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // A driver's orphaned compiler may still be writing here; that is no test's failure.
        let _ = fs::remove_dir_all(&self.0);
    }
}
