//! This process's ledger, which is made when there is first something to write.
//!
//! That may be in a signal handler, for a crash or a hang in a process that called no driver. So
//! making it takes no lock and allocates nothing.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Cursor, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::time::{SystemTime, UNIX_EPOCH};

use lastcall_protect::inject::{thread_id, warn};

use super::process;
use crate::ledger::{Ledger, Mapping};
use crate::unseen;

static SETTINGS: OnceLock<Settings> = OnceLock::new();
/// Null until it is made, and again in a forked child.
static LEDGER: AtomicPtr<Ledger> = AtomicPtr::new(ptr::null_mut());

struct Settings {
    folder: PathBuf,
    rank: Option<u32>,
}

/// Has this process and its forks keep their ledgers in `folder`. Call it before `main`.
pub fn use_folder(folder: &Path) {
    // These are set by Open MPI, PMIx, MPICH and Slurm.
    let names = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK", "SLURM_PROCID"];
    let rank = names.iter().find_map(|name| std::env::var(name).ok()?.parse().ok());
    SETTINGS.get_or_init(|| Settings { folder: folder.into(), rank });
}

pub fn folder() -> Option<&'static Path> {
    SETTINGS.get().map(|settings| &*settings.folder)
}

pub fn existing() -> Option<&'static Ledger> {
    // SAFETY: the pointer is null, or to a mapping that is kept for good.
    unsafe { LEDGER.load(Acquire).as_ref() }
}

pub fn get_or_create() -> io::Result<&'static Ledger> {
    if let Some(ledger) = existing() {
        return Ok(ledger);
    }
    let ledger = create(SETTINGS.get().ok_or(io::ErrorKind::NotFound)?)?;
    let pointer = ptr::from_ref(ledger).cast_mut();
    // A thread that loses this race leaves an unused ledger behind.
    if LEDGER.compare_exchange(ptr::null_mut(), pointer, AcqRel, Acquire).is_ok() {
        ledger.pid.store(std::process::id(), Relaxed);
    }
    Ok(existing().unwrap_or(ledger))
}

/// In a forked child, the ledger is the parent's.
pub fn forget() {
    LEDGER.store(ptr::null_mut(), Release);
}

#[inline(never)]
fn create(settings: &Settings) -> io::Result<&'static Ledger> {
    let mut buffer = [0; libc::PATH_MAX as usize];
    let mut path = Cursor::new(&mut buffer[..]);
    // A process keeps its id across `exec`. Names sort by age.
    let time = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos();
    path.write_all(settings.folder.as_os_str().as_bytes())?;
    write!(path, "/{time}-{}", thread_id())?;
    let length = path.position() as usize;
    let ledger = Mapping::create(OsStr::from_bytes(&buffer[..length]).as_ref())?.keep();

    // The first links are gone once the main thread has ended.
    let links = [
        (c"/proc/self/exe", "/proc/self/cmdline"),
        (c"/proc/thread-self/exe", "/proc/thread-self/cmdline"),
    ];
    for (program, arguments) in links {
        // SAFETY: the call writes no more than the buffer's length.
        let length =
            unsafe { libc::readlink(program.as_ptr(), buffer.as_mut_ptr().cast(), buffer.len()) };
        let Ok(length) = usize::try_from(length) else { continue };
        ledger.program.set(buffer[..length].iter().copied());
        let length = File::open(arguments).and_then(|mut file| file.read(&mut buffer)).unwrap_or(0);
        let separate = |&byte| if byte == 0 { Ledger::SEPARATOR as u8 } else { byte };
        ledger.arguments.set(buffer[..length].iter().map(separate));
        break;
    }
    ledger.rank.store(settings.rank.map_or(0, |rank| rank.wrapping_add(1)), Relaxed);
    ledger.phase.store(process::phase().code(), Relaxed);
    ledger.exiting_thread.store(process::exiting_thread(), Relaxed);
    Ok(ledger)
}

/// Says that some or all of what this process does goes unseen.
pub fn report_unseen(why: &str) {
    match folder() {
        Some(folder) if unseen::send(folder, why).is_ok() => {}
        Some(_) => warn(format_args!("process {} goes unchecked: {why}", std::process::id())),
        None => warn(format_args!("process {} goes unprotected: {why}", std::process::id())),
    }
}
