//! Another process, whose buffers this one can open. It keeps them until this one has ended.

use std::env;
use std::io::{self, Read, Write};
use std::process::{self, Child, Command, Stdio};
use std::sync::{LazyLock, Mutex};

use lastcall::{Buffer, Context, Exported, Result, Runtime};

/// Set in the exporter.
const ROLE: &str = "LASTCALL_TEST_EXPORTER";

static EXPORTER: LazyLock<Mutex<Child>> = LazyLock::new(|| {
    let mut command = Command::new(env::current_exe().unwrap());
    // It is not under test.
    for setting in ["DOOR_LOG", "DOOR_FAIL_NTH", "LASTCALL_REPORT"] {
        command.env_remove(setting);
    }
    Mutex::new(command.env(ROLE, "1").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap())
});

/// Opens a new buffer of the exporter's, of `len` elements that are each `len`. That cannot be zero.
pub fn open(context: &Context, len: u32) -> Result<Buffer<u32>> {
    let mut answer = [0; 72];
    let mut exporter = EXPORTER.lock().unwrap();
    exporter.stdin.as_mut().unwrap().write_all(&len.to_ne_bytes()).unwrap();
    exporter.stdout.as_mut().unwrap().read_exact(&mut answer).unwrap();
    drop(exporter);
    // SAFETY: the exporter has filled the buffer, and keeps it without using it again.
    unsafe { context.open_exported(&Exported::from_bytes(answer)) }
}

/// Call it first in `main`. In the exporter it does not return.
pub fn serve_if_asked() {
    if env::var_os(ROLE).is_none() {
        return;
    }
    let queue = Runtime::new().default_device().unwrap().open().unwrap().new_queue().unwrap();
    let (mut request, mut kept) = ([0; 4], Vec::new());
    while io::stdin().read_exact(&mut request).is_ok() {
        let len = u32::from_ne_bytes(request);
        let mut buffer = queue.alloc_exportable(len as usize).unwrap();
        queue.fill(&mut buffer, len).unwrap();
        let answer = queue.export(&buffer).unwrap().to_bytes();
        kept.push(buffer);
        // The other process may end at any moment.
        let _ = io::stdout().write_all(&answer).and_then(|()| io::stdout().flush());
    }
    process::exit(0);
}
