//! Keeps the vendors from tearing themselves down while the program may still use them.
//!
//! glibc's `exit` runs the calling thread's thread-local destructors, then the exit handlers, newest
//! first, and then the ELF destructors, the executable's first. Other threads run throughout. In a
//! protected process the vendors' share of all three is left out. So for a driver the process ends as
//! by `_exit`, which it has to survive anyway, and for the program the driver works to the end.
//!
//! # Rules
//!
//! 1. No call is refused or faked that would have worked alone, and the exiting thread waits for nothing.
//! 2. Each further measure has a program that crashes without it, and a test that turns it off.
//! 3. A handler that may be the program's, a profiler's or a layer's always runs, in its turn.
//! 4. The vendors are kept whole, or they end whole and in their own order.
//!
//! # The protocol
//!
//! | When | What happens | In |
//! |---|---|---|
//! | A handler is registered | libc gets a record in its place | `hooks`, `record` |
//! | Protection starts late | the vendors' handlers in libc's list become records too | `list` |
//! | A thread is first seen in `exit` | it waits for its turn, and from then on other threads that crash are held | `turns`, `faults` |
//! | A record is due in `dlclose`, or as a thread ends | it runs | `hooks` |
//! | A record is due in `exit` | it is skipped if it is surely a vendor's, and else it runs | `handler` |
//! | The first one is skipped | Level Zero's contexts are no longer destroyed | `vendor::level_zero` |
//! | `dlclose` is called during `exit` | the vendors' libraries are pinned first | `keep` |
//! | The first of libcuda's is skipped | its releases succeed without reaching it | `vendor::cuda_releases` |
//! | An image is closed whose handlers were skipped | they run after all | `hooks` |
//! | The ELF destructors begin | the vendors' are cancelled | `keep` |
//! | The same, if a vendor must end | the skipped handlers run before the vendors' first ELF destructor | `keep` |
//!
//! # Why that is safe wherever `exit` is called
//!
//! Each record is decided by itself when it is due, on the thread that libc hands it to, from a census
//! that never changes. So nothing depends on seeing `exit` begin, on how many threads call it, or on
//! handlers being registered meanwhile. The steps that happen once are each claimed by an atomic swap.
//!
//! The only locks are the dynamic linker's: the short one of `dl_iterate_phdr`, and the one that the
//! ELF destructors have just needed too. No allocator is called, since a signal handler may have
//! interrupted one. A trace, Level Zero and vendors that must end are the exceptions to both.

#![allow(missing_docs, reason = "this is no public API")]

pub(crate) mod faults;
mod handler;
mod hooks;
mod keep;
mod list;
mod record;
mod state;
mod tracing;
mod turns;

pub use self::handler::Handler;
pub(crate) use self::hooks::HOOKS;
pub use self::hooks::is_unloading;
pub(crate) use self::keep::{REPORTER, before_elf_destructors};
pub(crate) use self::list::List;
pub(crate) use self::state::OBSERVER;
pub use self::state::{Observer, begin};
