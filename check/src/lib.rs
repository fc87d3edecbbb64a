//! The `lastcall` command, and the probe that it loads into a program. There is no library API.
//!
//! The command (`cli`, `check`, `doctor`) and the probe (`probe`) run in different processes. They
//! share only the environment that `launch` sets, the file that `ledger` describes, and the socket of
//! `unseen`.

#[cfg(not(all(
    target_os = "linux",
    target_env = "gnu",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!("the `lastcall` command needs Linux with glibc, on x86-64 or aarch64");

mod check;
mod cli;
mod doctor;
mod launch;
mod ledger;
mod mode;
mod probe;
mod startup;
mod terms;
mod unseen;

#[doc(hidden)]
pub use cli::main;
#[doc(hidden)]
pub use probe::start as start_probe;
/// For the test that holds the models against the headers.
#[doc(hidden)]
pub use probe::{api, thunk::MOST_WORDS};
