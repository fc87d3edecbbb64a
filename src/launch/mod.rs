//! Launching a kernel: checking its arguments, ordering its buffers, and starting it.

pub(crate) mod args;
mod check;
mod first;
pub(crate) mod grid;
mod ranges;
mod samplers;

use std::panic::Location;
use std::sync::atomic::Ordering;

use lastcall_shutdown::keep_guard_newest;

use self::check::{ACTION, check_arguments};
pub(crate) use self::first::FirstLaunch;
pub(crate) use self::ranges::Warning;
use self::ranges::{Copied, between_copies};
use crate::backend::{RawArg, Shape};
use crate::base::handle;
use crate::device::shared::Shared;
use crate::launch::args::Kind;
use crate::program::kernel::KernelNode;
use crate::queue::QueueNode;
use crate::track::{Access, Use};
use crate::{Args, Error, Grid, Kernel, Queue, Result};

impl Queue {
    /// Starts a kernel after the work that is on the queue, and does not wait for it.
    ///
    /// The kernel and the buffers may be dropped at once. See [`Arg`](crate::Arg) for what an
    /// argument can be.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the grid does not fit, or the arguments differ from the
    /// parameters in a way that the driver can tell. [`Error::Unsupported`] if the grid needs a
    /// [feature](crate::Feature) that the device lacks. [`Error::WrongContext`] for a foreign handle.
    ///
    /// # Safety
    ///
    /// The arguments must have the types of the kernel's parameters. The kernel must stay within
    /// their bounds, write only those that are passed as `&mut` or
    /// [`SliceMut`](crate::SliceMut), and leave valid values in them.
    #[inline]
    #[track_caller]
    pub unsafe fn launch(&self, kernel: &Kernel, grid: Grid, args: impl Args) -> Result<()> {
        // SAFETY: the contract is the caller's.
        if let Some(warning) = unsafe { self.launch_from(Location::caller(), kernel, grid, args) }?
        {
            warning.log();
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`Self::launch`].
    #[inline(always)]
    unsafe fn launch_from(
        &self,
        caller: &'static Location<'static>,
        kernel: &Kernel,
        grid: Grid,
        args: impl Args,
    ) -> Result<Option<Warning>> {
        let queue = self.enter(ACTION)?;
        let node = handle::enter(&kernel.handle, ACTION)?;
        let mut shape = Shape::default();
        check(&queue.shared, kernel, &node, &grid, &args, &mut shape)?;

        let mut raw = args.one_each(|| RawArg::Local(0));
        let mut operands = args.one_each(|| None);
        let (raw, operands) = (raw.as_mut(), operands.as_mut());
        let mut needs_copies = false;
        args.visit::<Error>(
            #[inline(always)]
            |position, arg| {
                match arg.0 {
                    Kind::Value(value, size) => raw[position] = RawArg::Value(value, size),
                    Kind::Local(bytes) => raw[position] = RawArg::Local(bytes),
                    Kind::Null => raw[position] = RawArg::Memory(0, None),
                    Kind::Sampler(region) => {
                        let sampler = region.enter(&queue, ACTION)?;
                        let before = operands[..position].last().and_then(Option::as_ref);
                        raw[position] = sampler.sampler(before, &mut raw[..position])?;
                        operands[position] = Some(sampler);
                    }
                    Kind::Memory(region) => {
                        let operand = operands[position].insert(region.enter(&queue, ACTION)?);
                        match operand.argument()? {
                            Some(argument) => raw[position] = argument,
                            None => needs_copies = true,
                        }
                    }
                }
                Ok(())
            },
        )?;
        if shape.is_empty() {
            return Ok(None);
        }
        let launch = Launch { queue: &queue, kernel: &node, shape: &shape, caller };
        let about = |error: Error| error.about(&kernel.handle);
        if needs_copies {
            // SAFETY: as below.
            let start = |raw: &_, uses: &[Use<'_>], copies: &[Copied<'_>]| unsafe {
                launch.start(raw, uses, copies).map_err(about)
            };
            return self.with_copies(&queue, raw, operands, &start);
        }
        let mut uses = args.one_each(|| (&node.usage, Access::Read));
        let (uses, mut count) = (uses.as_mut(), 0);
        for operand in operands.iter().flatten() {
            uses[count] = operand.usage();
            count += 1;
        }
        // SAFETY: the values are borrowed for this call, the passes keep the memory alive, and
        // the caller vouches for the rest.
        unsafe { launch.start(raw, &uses[..count], &[]) }.map_err(about)?;
        Ok(None)
    }
}

/// Checks a launch in a context, and fills in its shape, which stays empty if the grid is.
#[inline(always)]
pub(crate) fn check(
    context: &Shared,
    kernel: &Kernel,
    node: &KernelNode,
    grid: &Grid,
    args: &impl Args,
    shape: &mut Shape,
) -> Result<()> {
    context.expect_own(&node.shared, &kernel.handle, "kernel", ACTION)?;
    grid.needs(|feature| context.require(feature, ACTION))?;
    let info = &node.info;
    let invalid = |reason| kernel.refuse(reason);
    check_arguments(args, info, context.device).map_err(invalid)?;
    grid.fit(info, context.device, shape).map_err(invalid)
}

impl Kernel {
    /// Its label is its name unless the user set another, and the message has each once.
    #[cold]
    fn refuse(&self, reason: String) -> Error {
        let name = self.name();
        let is_renamed = self.label().is_none_or(|label| label != name);
        let reason = if is_renamed { format!("{name}: {reason}") } else { reason };
        Error::invalid(ACTION, reason).about(&self.handle)
    }
}

/// The part of a launch that is the same for all types of arguments.
struct Launch<'a> {
    queue: &'a QueueNode,
    kernel: &'a KernelNode,
    shape: &'a Shape,
    caller: &'static Location<'static>,
}

impl Launch<'_> {
    /// # Safety
    ///
    /// As for [`Function::launch`](crate::backend::Function::launch) and [`between_copies`].
    unsafe fn start(&self, args: &[RawArg], uses: &[Use<'_>], copies: &[Copied<'_>]) -> Result<()> {
        let Self { queue, kernel, shape, caller } = *self;
        let is_first = !kernel.was_launched.load(Ordering::Relaxed);
        let watch = is_first.then(keep_guard_newest);
        let timeline = &*queue.timeline;
        let turns = if kernel.variables.is_shared() {
            queue.prepare(ACTION, &[uses, &[(&kernel.variables, Access::Read)]].concat())?
        } else {
            queue.prepare(ACTION, uses)?
        };
        // SAFETY: the contract is the caller's.
        let launch = || unsafe { kernel.function.launch(&queue.raw, timeline.number, shape, args) };
        let started = timeline.log_launch(kernel.name, caller, || match copies {
            [] => launch(),
            // SAFETY: the contract is the caller's.
            _ => unsafe { between_copies(queue, copies, &launch) },
        });
        // Some of the copies may have started even if the launch has not.
        let serial = queue.note(1, uses);
        kernel.usage.note(timeline, serial, Access::Read);
        kernel.variables.note(timeline, serial, Access::Read);
        drop(turns);
        started.map_err(|error| queue.shared.explain(ACTION, error))?;

        if let Some(watch) = watch {
            kernel.was_launched.store(true, Ordering::Relaxed);
            if kernel.info.compiles_late {
                FirstLaunch::watch(queue, watch);
            }
        }
        Ok(())
    }
}
