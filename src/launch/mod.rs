//! Launching a kernel: checking its arguments, ordering its buffers, and starting it.

mod check;
mod first;
mod ranges;

use std::panic::Location;
use std::sync::atomic::Ordering;

use lastcall_shutdown::keep_guard_newest;

use self::check::check_arguments;
use self::first::FirstLaunch;
use crate::args::Kind;
use crate::backend::{RawArg, Shape};
use crate::program::KernelNode;
use crate::queue::QueueNode;
use crate::{Args, Error, Grid, Kernel, Queue, Result, handle};

const ACTION: &str = "launch a kernel";

impl Queue {
    /// Starts a kernel after the work that is on the queue, and does not wait for it.
    ///
    /// The kernel and the buffers may be dropped at once. See [`Arg`](crate::Arg) for what an
    /// argument can be.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the grid does not fit, or the arguments differ from the
    /// parameters in a way that the driver can tell. [`Error::WrongContext`] for a foreign handle.
    ///
    /// # Safety
    ///
    /// The arguments must have the types of the kernel's parameters. The kernel must stay within
    /// their bounds, write only those that are passed as `&mut` or
    /// [`SliceMut`](crate::SliceMut), and leave valid values in them.
    #[track_caller]
    pub unsafe fn launch(&self, kernel: &Kernel, grid: Grid, args: impl Args) -> Result<()> {
        let caller = Location::caller();
        let (queue, node) = (self.enter(ACTION)?, handle::enter(&kernel.handle, ACTION)?);
        queue.shared.expect_own(&node.shared, "kernel", ACTION)?;
        let (info, device) = (node.function.info(), queue.shared.info());
        let invalid = |reason| Error::invalid(ACTION, format!("{}: {reason}", kernel.name()));
        check_arguments(&args, info, device).map_err(invalid)?;
        let shape = grid.fit(info, device).map_err(invalid)?;

        let (mut raw, mut passes) = (args.one_each(|| RawArg::Local(0)), args.one_each(|| None));
        let (raw, passes, mut stand_ins) = (raw.as_mut(), passes.as_mut(), None);
        args.visit::<Error>(
            #[inline(always)]
            |position, arg| {
                raw[position] = match arg.0 {
                    Kind::Value(value, size) => RawArg::Value(value, size),
                    Kind::Local(bytes) => RawArg::Local(bytes),
                    Kind::Memory(region) => {
                        let memory = passes[position].insert(region.enter(&queue, ACTION)?);
                        self.raw_region(&queue, memory, region, &mut stand_ins)?
                    }
                };
                Ok(())
            },
        )?;
        let Some(shape) = &shape else { return Ok(()) };
        // SAFETY: the values are borrowed for this call, the passes keep the memory alive, and
        // the caller vouches for the rest.
        let start = || unsafe { start(&queue, &node, shape, raw, caller) };
        match stand_ins {
            None => start(),
            Some(stand_ins) => self.with_stand_ins(&stand_ins, &start),
        }
    }
}

/// The part of a launch that is the same for all types of arguments.
///
/// # Safety
///
/// As for [`Function::launch`](crate::backend::Function::launch).
unsafe fn start(
    queue: &QueueNode,
    kernel: &KernelNode,
    shape: &Shape,
    args: &[RawArg],
    caller: &'static Location<'static>,
) -> Result<()> {
    let is_first = !kernel.was_launched.load(Ordering::Relaxed);
    let watch = is_first.then(keep_guard_newest);
    kernel.usage.add(queue.lane);
    // SAFETY: the contract is the caller's.
    let launch = || unsafe { kernel.function.launch(&queue.raw, queue.lane, shape, args) };
    queue.shared.call(ACTION, |_| queue.lane().launch(kernel.name, caller, launch))?;

    if let Some(watch) = watch {
        kernel.was_launched.store(true, Ordering::Relaxed);
        if kernel.function.info().compiles_late {
            FirstLaunch::watch(queue, watch);
        }
    }
    Ok(())
}
