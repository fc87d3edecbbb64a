//! What is known of each driver API. To add one, add a [`Model`] and a variant of [`Api`].
//!
//! A *front* is a library that exports an API to programs: libcuda, NVRTC, or the loader of OpenCL
//! or of Level Zero. The *vendor* is such a library and whatever it loads. No lock is held here while
//! a call of the program's is in a driver.

#![allow(missing_docs, missing_debug_implementations, reason = "this is no public API")]

mod call;
pub mod cuda;
pub(crate) mod functions;
mod level_zero;
pub(crate) mod libraries;
mod nvrtc;
mod opencl;
mod signature;
mod thread;
pub mod widths;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::{Duration, Instant};

pub use self::call::Call;
pub use self::signature::{Arg, Callback, Effect, Kind, Name, Signature};
pub use self::thread::{InCallback, Thread};
use self::widths::Widths;
use lastcall_protect::inject::Image;

/// How often a wait looks again.
pub(crate) const POLL: Duration = Duration::from_millis(1);

/// The APIs that this process, or the one it was forked from, has called.
pub static STARTED: ApiSet = ApiSet::new();
/// The APIs that were started before a fork, and so belong to another process.
pub static INHERITED: ApiSet = ApiSet::new();

/// A family of driver calls.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Api {
    Cuda,
    OpenCl,
    LevelZero,
    Nvrtc,
}

impl Api {
    pub const ALL: [Self; 4] = [Self::Cuda, Self::OpenCl, Self::LevelZero, Self::Nvrtc];

    pub fn model(self) -> &'static dyn Model {
        match self {
            Self::Cuda => &cuda::Cuda,
            Self::OpenCl => &opencl::OpenCl,
            Self::LevelZero => &level_zero::LevelZero,
            Self::Nvrtc => &nvrtc::Nvrtc,
        }
    }

    /// A compiler is none. It still works after a fork, and its calls of a driver are like a program's.
    #[inline]
    pub(crate) fn is_driver(self) -> bool {
        self != Self::Nvrtc
    }
}

/// How a library exports an API.
#[derive(Clone, Copy, PartialEq)]
pub enum Front {
    /// The library is the vendor's.
    Vendor,
    /// The library may be the program's, with a loader or forwarders linked in, as LightGBM's is.
    Embedded,
}

/// What an observer wants to be told again if a command or callback is found unfinished.
pub type Note = u64;

/// A command that has not finished.
pub struct Unfinished {
    pub queue: (Kind, usize),
    pub note: Note,
}

/// One driver API.
pub trait Model: Sync {
    fn name(&self) -> &'static str;

    /// Whether and how `image` exports the API.
    fn front(&self, image: &Image<'_>) -> Option<Front>;

    /// The functions that can be redirected.
    fn widths(&self) -> &'static Widths;

    fn describe(&self, name: Name) -> Signature;

    /// Follows a successful lookup, and puts a thunk in place of the function found.
    fn wrap_lookup(&self, _call: &Call<'_>, result: usize) -> usize {
        result
    }

    /// The error for a call that comes after the driver has ended.
    fn ended_code(&self) -> i32;

    /// The status by which a query says that work is unfinished, which is no error.
    fn not_ready_code(&self) -> Option<i32> {
        None
    }

    /// The error that the driver has for a handle that it does not know.
    fn bad_handle_code(&self, call: &Call<'_>, kind: Kind) -> i32;

    /// Whether the callback that `call` registers is recorded, to run any number of times.
    fn is_recorded(&self, _call: &Call<'_>) -> bool {
        false
    }

    /// Whether [`Model::forward`] has anything to learn from this function, if there is no note.
    fn follows(&self, signature: &Signature) -> bool;

    /// Passes on a call, and keeps track of where the program can have work in flight. With a note,
    /// it also keeps track of the call's own command.
    fn forward(&self, call: &mut Call<'_>, note: Option<Note>) -> usize;

    /// The commands with a note that have not finished. This neither waits nor starts any work.
    fn unfinished(&self) -> Vec<Unfinished>;

    /// Waits for all work, and returns whether it is sure to have ended. It gives up at `limit`,
    /// unless the driver blocks.
    fn drain(&self, limit: Instant) -> bool;
}

#[derive(Default)]
pub struct ApiSet([AtomicBool; Api::ALL.len()]);

impl ApiSet {
    pub const fn new() -> Self {
        Self([const { AtomicBool::new(false) }; _])
    }

    #[inline]
    pub fn has(&self, api: Api) -> bool {
        self.0[api as usize].load(Relaxed)
    }

    #[inline]
    pub fn any(&self) -> bool {
        self.iter().next().is_some()
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = Api> {
        Api::ALL.into_iter().filter(|&api| self.has(api))
    }

    /// Returns whether `api` is new to the set.
    #[inline]
    pub(crate) fn add(&self, api: Api) -> bool {
        !self.has(api) && !self.0[api as usize].swap(true, Relaxed)
    }
}

/// Waits until `is_done` or until `limit`, and returns which. It asks at least once.
pub(crate) fn poll_until(limit: Instant, mut is_done: impl FnMut() -> bool) -> bool {
    let mut pause = POLL / 32;
    while !is_done() {
        if Instant::now() >= limit {
            return false;
        }
        std::thread::sleep(pause);
        pause = POLL.min(2 * pause);
    }
    true
}

/// Is set while a drain is in a driver call that blocks, and that some of the program's calls must
/// not overlap. They can meet only if the exit has stopped waiting for that drain.
struct BlockingCall(AtomicBool);

impl BlockingCall {
    /// A signal handler can leave a driver blocked for good.
    const LONGEST_WAIT: Duration = Duration::from_secs(10);

    const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    fn set(&self, is_inside: bool) {
        self.0.store(is_inside, SeqCst);
    }

    fn wait_out(&self) {
        let is_over = || !self.0.load(SeqCst);
        if !is_over() && !poll_until(Instant::now() + Self::LONGEST_WAIT, is_over) {
            self.set(false);
        }
    }
}
