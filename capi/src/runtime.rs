//! Making a runtime from its settings, shutting it down, and the exit guard.

use std::time::Duration;

use lastcall_shutdown::{ExitMode, Graph, Overrun, Settings};

use crate::abi::{self, Opaque, Out};
use crate::entry::Entry;
use crate::error::{Error, Result, Status, export};
use crate::registry;
use crate::report;

/// `lastcall_settings`.
#[repr(C)]
struct RawSettings {
    size: usize,
    deadline_ms: u32,
    exit_mode: u32,
    overrun: u32,
    wake_fd: i32,
    wake: Option<unsafe extern "C" fn(Opaque)>,
    wake_data: Opaque,
}

impl RawSettings {
    fn apply(&self, mut settings: Settings) -> Result<Settings> {
        let unknown = |field, value| Error::argument(format_args!("{value} is no `{field}`"));
        if self.deadline_ms != 0 {
            settings = settings.deadline(Duration::from_millis(self.deadline_ms.into()));
        }
        settings = match self.exit_mode {
            0 => settings,
            1 => settings.exit_mode(ExitMode::Release),
            2 => settings.exit_mode(ExitMode::Drain),
            3 => settings.exit_mode(ExitMode::Off),
            other => return Err(unknown("exit_mode", other)),
        };
        settings = match self.overrun {
            0 => settings,
            1 => settings.overrun(Overrun::CarryOn),
            2 => settings.overrun(Overrun::EndProcess),
            other => return Err(unknown("overrun", other)),
        };
        match (self.wake, self.wake_fd) {
            (None, 0) => Ok(settings),
            (None, fd) => wake_by_writing(settings, fd),
            (Some(wake), 0) => {
                lastcall_shutdown::pin_image(wake as usize);
                let data = self.wake_data;
                // SAFETY: the header lets any thread call it until shutdown, and it stays mapped.
                Ok(settings.wake(move || unsafe { wake(data) }))
            }
            (Some(_), _) => Err(Error::argument("set `wake` or `wake_fd`, not both")),
        }
    }
}

#[cfg(unix)]
fn wake_by_writing(settings: Settings, fd: i32) -> Result<Settings> {
    if fd < 0 {
        return Err(Error::argument(format_args!("`wake_fd` is {fd}; for none, leave it 0")));
    }
    // SAFETY: it is only duplicated, during this call, which fails cleanly if it is not open.
    let copy = unsafe { std::os::fd::BorrowedFd::borrow_raw(fd) }.try_clone_to_owned();
    let copy = copy.map_err(|error| Error::argument(format_args!("`wake_fd` is {fd}: {error}")))?;
    Ok(settings.wake_fd(copy))
}

#[cfg(not(unix))]
fn wake_by_writing(_: Settings, _: i32) -> Result<Settings> {
    Err(Error::argument("`wake_fd` needs Unix; use `wake`"))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lastcall_create(raw: *const RawSettings, id: Out<'_, u64>) -> Status {
    export("lastcall_create", || {
        let id = abi::required(id)?;
        let mut settings = Settings::read_env();
        if !raw.is_null() {
            // SAFETY: the header's contract.
            settings = unsafe { abi::read_struct(raw, "lastcall_settings") }?.apply(settings)?;
        }
        settings.validate().map_err(Error::argument)?;
        *id = registry::insert(Entry::Runtime(Graph::new(settings)));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn lastcall_shutdown(runtime: u64, report: Out<'_, u64>) -> Status {
    export("lastcall_shutdown", || {
        let id = abi::cleared(report);
        report::hand_out(&registry::get(runtime)?.runtime()?.shutdown(), id)
    })
}

#[unsafe(no_mangle)]
extern "C" fn lastcall_rearm_guard() -> Status {
    export("lastcall_rearm_guard", || {
        lastcall_shutdown::rearm_guard();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn lastcall_run_guard() -> Status {
    export("lastcall_run_guard", || {
        lastcall_shutdown::run_guard();
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn lastcall_watch_guard(id: Out<'_, u64>) -> Status {
    export("lastcall_watch_guard", || {
        let id = abi::required(id)?;
        *id = registry::insert(Entry::Watch { _alive: lastcall_shutdown::keep_guard_newest() });
        Ok(())
    })
}
