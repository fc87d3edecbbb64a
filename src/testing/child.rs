//! One child process under a time limit. Neither it nor what it starts outlives the call.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use super::group::Group;

const POLL_PERIOD: Duration = Duration::from_millis(2);

/// Runs `command` with its output in `folder`. Returns `None` if it was killed at `limit`.
///
/// `meanwhile` is called again and again with the child, which is not reaped yet.
pub(super) fn run(
    command: &mut Command,
    folder: &Folder,
    limit: Duration,
    mut meanwhile: impl FnMut(&Child) -> io::Result<()>,
) -> io::Result<Option<ExitStatus>> {
    // Files, not pipes: a full pipe would stall the child, and a grandchild could keep one open.
    let create = |name| File::create(folder.join(name));
    command.stdin(Stdio::null()).stdout(create("stdout")?).stderr(create("stderr")?);
    let (_group, child) = Group::spawn(command)?;
    let mut child = KillOnDrop(child);
    let started = Instant::now();
    loop {
        match child.0.try_wait()? {
            None if started.elapsed() < limit => {
                meanwhile(&child.0)?;
                std::thread::sleep(POLL_PERIOD);
            }
            status => return Ok(status),
        }
    }
}

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

/// The files of one run, removed on drop.
pub(super) struct Folder(PathBuf);

impl Folder {
    pub(super) fn new() -> io::Result<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        loop {
            let number = NEXT.fetch_add(1, Ordering::Relaxed);
            let name = format!("lastcall-exit-{}-{number}", std::process::id());
            // The child may have another working directory.
            let path = std::path::absolute(std::env::temp_dir().join(name))?;
            match fs::create_dir(&path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                created => return created.map(|()| Self(path)),
            }
        }
    }

    pub(super) fn join(&self, name: &str) -> PathBuf {
        self.0.join(name)
    }

    pub(super) fn add_folder(&self, name: &str) -> io::Result<PathBuf> {
        fs::create_dir(self.join(name)).map(|()| self.join(name))
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

pub(super) fn read_text(path: &Path) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned())
}
