//! The C library. `include/lastcall.h` is its documentation and its contract: each `unsafe`
//! function here asks that its pointers be null or as the header describes them.
//!
//! Nothing here has a thread-local destructor or a static one, so every function works in exit
//! handlers and ELF destructors.

mod abi;
mod callback;
mod entry;
mod error;
mod function;
mod gate;
mod object;
mod protect;
mod registry;
mod report;
mod runtime;
