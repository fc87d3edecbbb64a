//! Protection of the whole process.

use lastcall_protect::ErrorKind;

use crate::error::{Error, Status, export};

#[unsafe(no_mangle)]
extern "C" fn lastcall_protect() -> Status {
    export("lastcall_protect", || {
        lastcall_protect::protect().map_err(|error| {
            let status = match error.kind() {
                ErrorKind::AlreadyStarted => Status::AlreadyStarted,
                ErrorKind::Forbidden => Status::Forbidden,
                _ => Status::Unsupported,
            };
            Error::new(status, error)
        })
    })
}
