//! The `lastcall` command, and the probe that it loads into a program. There is no library API.
//!
//! The command and the probe run in different processes. They share only the environment that `launch`
//! sets, the file that `ledger` describes, and the socket of `unseen`. From the bottom up:
//!
//! - `ledger` is that file, and `probe` writes it from inside the program.
//! - `findings` and `usage` are plain data that is made from ledgers, and `report` writes each format.
//! - `supervise` runs a program, and passes signals on to it.
//! - `check`, `memory`, `run` and `doctor` are the subcommands, and `cli` chooses among them.

#![allow(missing_docs, missing_debug_implementations, reason = "there is no public API")]

#[cfg(not(all(
    target_os = "linux",
    target_env = "gnu",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!("the `lastcall` command needs Linux with glibc, on x86-64 or aarch64");

mod arguments;
mod check;
mod cli;
mod console;
mod doctor;
mod env;
mod findings;
mod launch;
mod ledger;
mod memory;
mod mode;
mod output;
mod probe;
mod report;
mod run;
mod startup;
mod supervise;
mod unseen;
mod usage;

#[doc(hidden)]
pub use cli::main;
/// For the test that holds the models against the headers.
#[doc(hidden)]
pub use probe::{api, model, thunk::MOST_WORDS};
#[doc(hidden)]
pub use probe::{note_cached, start as start_probe};
