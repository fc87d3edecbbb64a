//! `lastcall check`: applies the rules to each call, to the exit and to a crash.

mod calls;
pub mod ending;
mod gpu_libraries;
mod hooks;
mod pause;
mod signals;
mod thread_locals;

pub use self::calls::call;
pub use self::hooks::HOOKS;
pub use self::thread_locals::note_thread_local;
use super::record::origin;
use crate::mode::Mode;

/// Reads what the process was started with. Call it before `main`, once [`HOOKS`] are installed.
pub fn start() {
    if std::env::var_os(Mode::FAILURES_VARIABLE).is_some() {
        calls::record_failures();
    }
    let test = std::env::var_os(origin::TEST_VARIABLE.to_str().unwrap_or_default());
    origin::set_test(test.unwrap_or_default().as_encoded_bytes());
    signals::install_handlers();
}
