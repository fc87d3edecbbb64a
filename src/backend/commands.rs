//! Commands that are stored, to be run many times.

use std::mem::MaybeUninit;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{At, Copies, Function, INLINE_ARGS, RawArg, RawMemory, RawQueue, Result, Shape};

/// It holds copies of raw handles, so whoever runs it must know that their objects are unreleased.
pub(crate) enum Command {
    Launch {
        function: Arc<dyn Function>,
        shape: Shape,
        args: StoredArgs,
    },
    Copy {
        from: Place,
        to: Place,
        bytes: usize,
    },
    /// The driver [has a fill](super::Copies::has_fill) for it.
    Fill {
        to: Place,
        pattern: Box<[u8]>,
        bytes: usize,
    },
}

/// An [`At`] that is stored.
pub(crate) struct Place {
    memory: RawMemory,
    offset: usize,
}

impl Place {
    pub(crate) fn new(at: At) -> Self {
        Self { memory: at.memory.alias(), offset: at.offset }
    }

    pub(super) fn at(&self) -> At<'_> {
        At { memory: &self.memory, offset: self.offset }
    }
}

#[derive(Default)]
pub(crate) struct StoredArgs(Vec<StoredArg>);

enum StoredArg {
    Memory(usize, Option<std::num::NonZeroU64>),
    Unified(usize),
    /// Some of the bytes may be padding.
    Value(Box<[MaybeUninit<u8>]>),
    Local(usize),
}

impl StoredArgs {
    /// # Safety
    ///
    /// A value must be valid to read for its size.
    pub(crate) unsafe fn push(&mut self, arg: RawArg) {
        self.0.push(match arg {
            RawArg::Memory(raw, node) => StoredArg::Memory(raw, node),
            RawArg::Unified(address) => StoredArg::Unified(address),
            RawArg::Value(value, size) => {
                // SAFETY: the contract is the caller's.
                StoredArg::Value(unsafe { std::slice::from_raw_parts(value.cast(), size) }.into())
            }
            RawArg::Local(bytes) => StoredArg::Local(bytes),
            RawArg::Omitted => return,
        });
    }

    pub(super) fn raw(&self) -> SmallVec<[RawArg; INLINE_ARGS]> {
        let raw = |arg: &StoredArg| match *arg {
            StoredArg::Memory(raw, node) => RawArg::Memory(raw, node),
            StoredArg::Unified(address) => RawArg::Unified(address),
            StoredArg::Value(ref value) => RawArg::Value(value.as_ptr().cast(), value.len()),
            StoredArg::Local(bytes) => RawArg::Local(bytes),
        };
        self.0.iter().map(raw).collect()
    }
}

impl Command {
    /// # Safety
    ///
    /// Its objects must be unreleased, and it must meet the contract of the call that it stands for.
    pub(crate) unsafe fn enqueue(
        &self,
        driver: &dyn Copies,
        queue: &RawQueue,
        timeline: usize,
    ) -> Result<()> {
        // SAFETY: the contract is the caller's.
        unsafe {
            match self {
                Self::Launch { function, shape, args } => {
                    function.launch(queue, timeline, shape, &args.raw())
                }
                Self::Copy { from, to, bytes } => driver.copy(queue, from.at(), to.at(), *bytes),
                Self::Fill { to, pattern, bytes } => driver.fill(queue, to.at(), pattern, *bytes),
            }
        }
    }
}

/// Turning commands into one object of the driver's.
pub(crate) trait Graphs {
    /// # Safety
    ///
    /// As for [`Command::enqueue`]. There must be at least one command.
    unsafe fn new_graph(&self, commands: &[Command]) -> Result<Box<dyn CommandGraph>>;
}

pub(crate) trait CommandGraph: Send + Sync {
    /// # Safety
    ///
    /// The objects of its commands must be unreleased.
    unsafe fn launch(&self, queue: &RawQueue) -> Result<()>;
    fn release(self: Box<Self>) -> Result<()>;
}
