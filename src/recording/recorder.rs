//! Making a recording.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use lastcall_shutdown::Handle;

use super::{Body, Recording, RecordingNode};
use crate::backend::{Command, Place, RawArg, Shape, StoredArgs};
use crate::base::handle;
use crate::device::shared::Shared;
use crate::launch::args::Kind;
use crate::launch::{Warning, check};
use crate::memory::copy::{doublings, fill_pattern};
use crate::memory::node::MemoryNode;
use crate::memory::region::{Operand, Region};
use crate::program::kernel::KernelNode;
use crate::track::{Access, Usage};
use crate::{Args, Buffer, Context, Error, Grid, Kernel, Plain, Result, Slice, SliceMut};

const ACTION: &str = "record a command";

/// Collects the commands of a [`Recording`]. None of them runs meanwhile.
///
/// Its methods check what those of [`Queue`](crate::Queue) do, and one that fails records nothing.
#[must_use = "nothing is recorded until `finish` is called"]
pub struct Recorder {
    context: Context,
    script: Script,
}

/// Commands, and the handles that keep their objects alive, by their nodes' numbers. The raw
/// handles in the commands are left alone until `finish` has a pass on each of those.
#[derive(Default)]
struct Script {
    commands: Vec<Command>,
    buffers: BTreeMap<u64, (Handle<MemoryNode>, Access)>,
    kernels: BTreeMap<u64, Handle<KernelNode>>,
}

impl Context {
    /// Begins a [`Recording`].
    pub fn new_recorder(&self) -> Recorder {
        Recorder { context: self.clone(), script: Script::default() }
    }
}

impl Recorder {
    /// Records a [launch](crate::Queue::launch), with the values that its arguments have now.
    ///
    /// # Safety
    ///
    /// As for [`Queue::launch`](crate::Queue::launch), whatever the buffers hold at any replay.
    #[track_caller]
    pub unsafe fn launch(&mut self, kernel: &Kernel, grid: Grid, args: impl Args) -> Result<()> {
        let context = handle::enter(&self.context.handle, ACTION)?;
        let shared = &context.shared;
        let node = handle::enter(&kernel.handle, ACTION)?;
        let mut shape = Shape::default();
        check(shared, kernel, &node, &grid, &args, &mut shape)?;

        let mut script = Script::default();
        let mut raws = Vec::new();
        let mut copies = Vec::new();
        let mut kinds = Vec::new();
        args.visit::<Error>(|_, arg| {
            kinds.push(arg.0);
            Ok(())
        })?;
        for (position, &kind) in kinds.iter().enumerate() {
            let raw = match kind {
                Kind::Value(value, size) => RawArg::Value(value, size),
                Kind::Local(bytes) => RawArg::Local(bytes),
                Kind::Null => RawArg::Memory(0, None),
                Kind::Sampler(region) => {
                    let before = match kinds[..position].last() {
                        Some(&Kind::Memory(before)) => Some(script.enter(shared, before)?),
                        _ => None,
                    };
                    script.enter(shared, region)?.sampler(before.as_ref(), &mut raws)?
                }
                Kind::Memory(region) => match script.enter(shared, region)?.argument()? {
                    Some(raw) => raw,
                    None => {
                        let mut copy = self.hidden_buffer::<u8>(region.bytes, None)?;
                        let whole = SliceMut::from(&mut copy).region();
                        script.copy(shared, region, whole)?;
                        let raw = script.enter(shared, whole)?.argument()?;
                        copies.push((region, copy));
                        raw.expect("a whole buffer is never copied")
                    }
                },
            };
            raws.push(raw);
        }
        let mut stored = StoredArgs::default();
        for raw in raws {
            // SAFETY: a value is borrowed for this call.
            unsafe { stored.push(raw) };
        }
        if shape.is_empty() {
            return Ok(());
        }
        let function = node.function.clone();
        script.commands.push(Command::Launch { function, shape, args: stored });
        script.kernels.insert(kernel.handle.id().number(), kernel.handle.clone());
        for (region, copy) in copies.iter().filter(|(region, _)| region.access == Access::Write) {
            script.copy(shared, Slice::from(copy).region(Access::Read), *region)?;
        }

        let warning = copies.first().and_then(|(region, _)| Warning::once(shared, *region));
        drop((node, context));
        self.script.append(script);
        if let Some(warning) = warning {
            warning.log();
        }
        Ok(())
    }

    /// Records a [copy](crate::Queue::copy). Both sides must be in the recorder's context.
    pub fn copy<'a, T: Plain>(
        &mut self,
        from: impl Into<Slice<'a, T>>,
        to: impl Into<SliceMut<'a, T>>,
    ) -> Result<()> {
        let (from, to) = (from.into(), to.into());
        to.0.expect_source(from.len(), ACTION)?;
        let context = handle::enter(&self.context.handle, ACTION)?;
        let mut script = Script::default();
        script.copy(&context.shared, from.region(Access::Read), to.region())?;
        self.script.append(script);
        Ok(())
    }

    /// Records a [fill](crate::Queue::fill).
    #[track_caller]
    pub fn fill<'a, T: Plain>(&mut self, to: impl Into<SliceMut<'a, T>>, value: T) -> Result<()> {
        let all = to.into().region();
        let context = handle::enter(&self.context.handle, ACTION)?;
        let shared = &context.shared;
        let mut script = Script::default();
        let target = script.enter(shared, all)?;
        let Some(start) = target.start() else { return Ok(()) };
        match fill_pattern(&value).filter(|pattern| shared.driver.has_fill(start, pattern.len())) {
            Some(pattern) => script.commands.push(Command::Fill {
                to: Place::new(start),
                pattern: pattern.into(),
                bytes: all.bytes,
            }),
            None => {
                let one = self.hidden_buffer(1, Some(&[value]))?;
                let one = Slice::from(&one).region(Access::Read);
                script.copy(shared, one, Region { bytes: one.bytes, ..all })?;
                for (from, to) in doublings(all, one.bytes) {
                    script.copy(shared, from, to)?;
                }
            }
        }
        self.script.append(script);
        Ok(())
    }

    /// Makes the recording.
    #[track_caller]
    pub fn finish(self) -> Result<Recording> {
        const ACTION: &str = "make a recording";
        let Script { commands, buffers, kernels } = self.script;
        let context = handle::enter(&self.context.handle, ACTION)?;
        let shared = &context.shared;
        shared.check()?;

        // Destroying a graph may wait for the device.
        let mut spec = shared.child("recording").slow();
        let mut blocks = Vec::new();
        let mut passes = Vec::new();
        for (handle, access) in buffers.values() {
            let memory = handle::enter(handle, ACTION)?;
            blocks.push((memory, *access));
            spec = spec.parent(handle.id());
        }
        for handle in kernels.values() {
            passes.push(handle::enter(handle, ACTION)?);
            spec = spec.parent(handle.id());
        }

        let mut variables = Vec::from_iter(passes.iter().map(|kernel| kernel.variables.clone()));
        variables.sort_by_key(Arc::as_ptr);
        variables.dedup_by_key(|it| Arc::as_ptr(it));
        let len = commands.len() as u64;
        let body = match shared.driver.graphs().filter(|_| len > 0) {
            Some(graphs) => {
                // SAFETY: the passes keep the commands' objects unreleased, and each was checked.
                Body::Graph(shared.call(ACTION, |_| unsafe { graphs.new_graph(&commands) })?)
            }
            None => Body::List(commands),
        };
        let node = RecordingNode {
            shared: shared.clone(),
            body,
            blocks: blocks
                .iter()
                .map(|(memory, access)| (memory.block().clone(), *access))
                .collect(),
            variables,
            usage: Usage::default(),
            len,
            name: shared.kernel_names.number("a recording"),
            was_replayed: AtomicBool::new(false),
        };
        Ok(Recording { handle: handle::insert(&shared.graph, spec, node, ACTION)? })
    }

    /// A buffer that only the recording will hold.
    #[track_caller]
    fn hidden_buffer<T: Plain>(&self, len: usize, data: Option<&[T]>) -> Result<Buffer<T>> {
        let queue = self.context.new_queue()?;
        match data {
            Some(data) => queue.upload(data),
            None => queue.alloc_uninit(len),
        }
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Recorder").field("commands", &self.script.commands.len()).finish()
    }
}

impl Script {
    /// Takes a pass on a region's buffer, and keeps the buffer.
    fn enter<'a>(&mut self, shared: &Shared, region: Region<'a>) -> Result<Operand<'a>> {
        let operand = region.enter_in(shared, ACTION)?;
        operand.memory.was_recorded.store(true, Relaxed);
        operand.memory.block().usage.share();
        self.keep(region.handle.clone(), region.access);
        Ok(operand)
    }

    fn keep(&mut self, handle: Handle<MemoryNode>, access: Access) {
        let (_, kept) = self.buffers.entry(handle.id().number()).or_insert((handle, access));
        if access == Access::Write {
            *kept = access;
        }
    }

    /// The regions must be equally long and apart.
    fn copy(&mut self, shared: &Shared, from: Region<'_>, to: Region<'_>) -> Result<()> {
        let source = self.enter(shared, from)?;
        let target = self.enter(shared, to)?;
        if let Some((source, target)) = source.start().zip(target.start()) {
            let bytes = from.bytes.min(to.bytes);
            self.commands.push(Command::Copy {
                from: Place::new(source),
                to: Place::new(target),
                bytes,
            });
        }
        Ok(())
    }

    fn append(&mut self, other: Self) {
        self.commands.extend(other.commands);
        self.kernels.extend(other.kernels);
        for (handle, access) in other.buffers.into_values() {
            self.keep(handle, access);
        }
    }
}
