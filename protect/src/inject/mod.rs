//! Changes a running process, knowing nothing of drivers.
//!
//! # How a function is redirected
//!
//! Every way of finding a function (the PLT, the GOT, `dlsym` under any flags) reads the symbol
//! table of the library that defines it. So one changed entry redirects all who bind later, and
//! [`Redirects::rebind_all`] catches those who have bound already.
//!
//! # Why that is safe beside other threads
//!
//! | Another thread may | That does no harm, because |
//! |---|---|
//! | call the function | each change is one store of an aligned word, and either value will do |
//! | load a library | changes are made under `loader::with_lock`, so every image is relocated, and none binds between the two steps |
//! | unload a library | an [`Image`] exists only under the lock that `dl_iterate_phdr` holds |
//! | be another copy of this crate | pages are made writable, and get their protection back, under that same lock |
//! | hold that lock while this one forks | the child notices, and sees no images |
//! | call a stand-in at any later time | its image is pinned before anything points into it, and nothing is ever undone |

#![allow(missing_docs, missing_debug_implementations, reason = "this is no public API")]

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
mod arch;
mod code;
mod destructors;
mod fork;
mod hook;
mod image;
pub mod loader;
mod pages;
mod symbols;
mod system;

pub use self::arch::with_return_address;
pub(crate) use self::code::function_around;
pub(crate) use self::fork::watch_forks;
pub use self::hook::{AnyHook, Hook, hooks};
pub use self::image::Image;
pub(crate) use self::pages::Pages;
pub use self::symbols::Redirects;
pub(crate) use self::system::peek;
pub use self::system::{lock, thread_id, warn, without_signals};
