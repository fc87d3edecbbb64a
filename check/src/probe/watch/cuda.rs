//! What is particular to CUDA under `lastcall check`: addresses, contexts and streams.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use super::objects::Life;
use super::{Dead, Watch};
use crate::ledger::Site;
use crate::probe::call::Call;
use crate::probe::calls::{Arg, Effect};
use crate::probe::driver::cuda;
use crate::probe::lock;
use crate::probe::thread::Thread;
use crate::terms::{Fault, Kind};

/// The streams that have been given work. The locks are held over queries, which never wait, so
/// that no stream is destroyed meanwhile.
#[derive(Default)]
pub struct Work {
    /// The last command of each stream. A context stands for its default streams.
    streams: Mutex<HashMap<(Kind, usize), Command>>,
    /// Streams that were destroyed while busy, which does not wait, with an event behind their work.
    destroyed: Mutex<Vec<(usize, Command)>>,
    /// The primary context of each device, as it was last retained.
    primaries: Mutex<HashMap<i32, Arc<Life>>>,
    has_runtime: AtomicBool,
}

#[derive(Clone, Copy)]
struct Command {
    context: usize,
    stream: usize,
    site: Site,
}

impl Command {
    fn ask(&self, question: impl FnOnce() -> bool) -> bool {
        cuda::in_context(self.context, question) == Some(true)
    }
}

impl Work {
    /// The handle and last command of each busy stream.
    pub fn unfinished(&self) -> Vec<(usize, Site)> {
        let (streams, destroyed) = (lock(&self.streams), lock(&self.destroyed));
        let busy =
            streams.values().filter(|command| command.ask(|| cuda::is_stream_busy(command.stream)));
        let gone = destroyed
            .iter()
            .filter(|(event, command)| command.ask(|| cuda::is_event_unfinished(*event)));
        busy.chain(gone.map(|(_, command)| command))
            .map(|command| (command.stream, command.site))
            .collect()
    }

    /// The CUDA runtime unloads its kernels and lets go of its context after the driver's handlers
    /// have begun, in every program. That is one part of the vendor calling another.
    pub fn is_runtime_teardown(&self, call: &Call) -> bool {
        call.signature.ends_cuda_runtime && self.has_runtime.load(Relaxed)
    }

    fn add(&self, context: usize, stream: usize, site: Site) {
        let (key, stream) = match stream {
            ..=cuda::PER_THREAD_STREAM => ((Kind::CuContext, context), cuda::LEGACY_STREAM),
            _ => ((Kind::CuStream, stream), stream),
        };
        lock(&self.streams).insert(key, Command { context, stream, site });
    }

    fn before_destroy(&self, stream: usize, timely: bool) {
        let Some(command) =
            lock(&self.streams).remove(&(Kind::CuStream, stream)).filter(|_| timely)
        else {
            return;
        };
        let mut destroyed = lock(&self.destroyed);
        destroyed.retain(|&(event, command)| {
            command.ask(|| {
                let is_unfinished = cuda::is_event_unfinished(event);
                (!is_unfinished).then(|| cuda::destroy_event(event));
                is_unfinished
            })
        });
        let marker = cuda::in_context(command.context, || {
            cuda::is_stream_busy(stream).then(|| cuda::marker(stream))?
        });
        destroyed.extend(marker.flatten().map(|event| (event, command)));
    }

    fn before_teardown(&self, context: usize) {
        lock(&self.streams).retain(|_, command| command.context != context);
        for (event, _) in
            lock(&self.destroyed).extract_if(.., |(_, command)| command.context == context)
        {
            cuda::destroy_event(event);
        }
    }
}

/// The stream that a call adds work to.
fn stream_of(call: &Call) -> Option<usize> {
    /// Where `CUlaunchConfig` has its stream, in words.
    const CONFIG_STREAM: usize = 4;
    match call.signature.effect {
        Effect::CuLaunchEx => call.array(0, CONFIG_STREAM + 1).last().copied(),
        _ => call.find(Arg::Work(Kind::CuStream)),
    }
}

impl Watch {
    /// Checks the device addresses that a call is given, a kernel's arguments among them.
    pub(super) fn check_addresses(&self, call: &Call) -> Result<(), Dead> {
        for (&arg, &address) in call.signature.args.iter().zip(&call.args) {
            match arg {
                Arg::Address => self.check_address(address, Fault::Used)?,
                // `admit` judges this handle, if the allocation is still on record afterwards.
                Arg::Handle(Kind::CuMemory) => drop(self.check_address(address, Fault::Used)),
                _ => {}
            }
        }
        let (kernel, arguments) = match call.signature.effect {
            Effect::Launch => (call.args[0], 9),
            Effect::CuLaunchEx => (call.args[1], 2),
            _ => return Ok(()),
        };
        // The signature covers neither a stream in a structure nor the other kind of kernel handle.
        let (stream, objects) = (stream_of(call).unwrap_or(0), lock(&self.objects));
        let dead_stream = objects.dead(Kind::CuStream, stream);
        if let Some(object) = dead_stream.or_else(|| objects.dead(Kind::CuKernel, kernel)) {
            return Err(Dead::new(Fault::Used, object));
        }
        drop(objects);
        for &index in self.wide_parameters(kernel, stream).as_deref().unwrap_or_default() {
            if let Some(&value) =
                call.array(arguments, index + 1).last().filter(|&&value| value != 0)
            {
                // SAFETY: the driver reads the same eight bytes as this parameter.
                let address = unsafe { (value as *const usize).read_unaligned() };
                self.check_address(address, Fault::ArgumentUsed)?;
            }
        }
        Ok(())
    }

    fn check_address(&self, address: usize, fault: Fault) -> Result<(), Dead> {
        let objects = lock(&self.objects);
        let Some(dead) = objects.allocation(address).filter(|object| object.life.is_dead()) else {
            return Ok(());
        };
        let (object, is_pooled) = (dead.life.clone(), dead.parent.is_none());
        drop(objects);
        // The driver may have reused the address for something untracked, such as a module's data.
        // It keeps a pool's addresses for that pool.
        if !is_pooled && cuda::knows_address(address) {
            let mut objects = lock(&self.objects);
            if objects.dead(Kind::CuMemory, object.handle).is_some() {
                objects.forget(Kind::CuMemory, object.handle);
            }
            return Ok(());
        }
        Err(Dead::new(fault, object))
    }

    /// A launch takes either of CUDA's two kinds of kernel handle.
    fn wide_parameters(&self, kernel: usize, stream: usize) -> Option<Arc<[usize]>> {
        let objects = lock(&self.objects);
        let object = objects
            .live(Kind::CuFunction, kernel)
            .or_else(|| objects.live(Kind::CuKernel, kernel))?;
        if let Some(known) = &object.wide_parameters {
            return Some(known.clone());
        }
        let kind = object.life.kind;
        drop(objects);
        let sizes: Vec<_> =
            cuda::on_stream(stream, || cuda::parameter_sizes(kind, kernel).collect())?;
        let sizes = sizes.into_iter().enumerate();
        let wide: Arc<[_]> =
            sizes.filter(|&(_, size)| size == size_of::<usize>()).map(|(index, _)| index).collect();
        lock(&self.objects).live_mut(kind, kernel)?.wide_parameters = Some(wide.clone());
        Some(wide)
    }

    pub(super) fn forward_cuda(
        &self,
        call: &Call,
        thread: &Thread,
        site: Site,
        timely: bool,
    ) -> usize {
        let first = call.args[0];
        match call.signature.effect {
            Effect::Release(Kind::CuStream) => self.cuda.before_destroy(first, timely),
            Effect::Release(Kind::CuContext) => self.cuda.before_teardown(first),
            Effect::CuPrivateLookup => self.cuda.has_runtime.store(true, Relaxed),
            Effect::CuReleasePrimary | Effect::CuResetPrimary => {
                return self.end_primary(call, thread, site);
            }
            _ => {}
        }

        let result = call.forward(thread);

        if !call.succeeded(result) {
            return result;
        }
        if let Some(stream) = stream_of(call).filter(|_| timely) {
            self.cuda.add(self.context_of(stream), stream, site);
        }
        match (call.signature.effect, call.find(Arg::Out).and_then(|_| call.pointee(0))) {
            (_, None | Some(0)) => {}
            (Effect::Create(kind), Some(handle)) => self.created_cuda(call, kind, handle, site),
            (Effect::CuRetainPrimary, Some(context)) => {
                self.created(Kind::CuContext, context, 0, site, None);
                let life = lock(&self.objects).life(Kind::CuContext, context);
                lock(&self.cuda.primaries).extend(life.map(|life| (call.args[1] as i32, life)));
            }
            _ => {}
        }
        result
    }

    /// A stream takes work whichever context is current, or none.
    fn context_of(&self, stream: usize) -> usize {
        let parent = lock(&self.objects).live(Kind::CuStream, stream).and_then(|it| it.parent);
        parent.map_or_else(cuda::current_context, |(_, context)| context)
    }

    fn created_cuda(&self, call: &Call, kind: Kind, handle: usize, site: Site) {
        let bytes = call.find(Arg::Bytes).unwrap_or(0);
        let is_pooled = call.position(Arg::Handle(Kind::CuStream)).is_some();
        let parent = match kind {
            // A graph allocates anew at each launch, and the probe sees none of that.
            Kind::CuMemory if cuda::is_capturing(call) => {
                return lock(&self.objects).forget_range(handle, bytes);
            }
            // These outlive the context that was current.
            Kind::CuMemory if is_pooled => None,
            Kind::CuContext | Kind::CuLibrary => None,
            Kind::CuFunction | Kind::CuKernel => {
                let objects = &mut *lock(&self.objects);
                // The address may have passed from one kind of kernel handle to the other.
                objects.forget(Kind::CuFunction, handle);
                objects.forget(Kind::CuKernel, handle);
                call.handles().next().and_then(|(kind, from)| match kind {
                    Kind::CuKernel => objects.live(kind, from)?.parent,
                    _ => Some((kind, from)),
                })
            }
            _ => Some((Kind::CuContext, cuda::current_context())),
        };
        self.created(kind, handle, bytes, site, parent);
    }

    /// A primary context's handle stays valid, but its last release or a reset empties it.
    fn end_primary(&self, call: &Call, thread: &Thread, site: Site) -> usize {
        let device = call.args[0] as i32;
        let Some(life) = lock(&self.cuda.primaries).get(&device).cloned() else {
            return call.forward(thread);
        };
        let context = life.handle;
        let is_reset = call.signature.effect == Effect::CuResetPrimary;
        let mut objects = lock(&self.objects);
        let is_last = match objects.live_mut(Kind::CuContext, context) {
            // `cudaDeviceReset` never releases the runtime's reference.
            Some(object) if object.references > 1 && !is_reset => {
                object.references -= 1;
                false
            }
            Some(_) => {
                life.set_released(site);
                objects.forget(Kind::CuContext, context);
                true
            }
            None => true,
        };
        drop(objects);
        if is_last {
            self.cuda.before_teardown(context);
        }

        let result = call.forward(thread);

        const CUDA_ERROR_INVALID_CONTEXT: u32 = 201;
        if !is_reset && result as u32 == CUDA_ERROR_INVALID_CONTEXT {
            self.journal.record(Fault::ReleasedTwice, Some(&life), Some(site));
        }
        // The CUDA runtime can hold a reference that it did not take through the door.
        if is_last
            && call.succeeded(result)
            && (is_reset || cuda::is_primary_context_active(device) != Some(true))
        {
            lock(&self.objects).end_children((Kind::CuContext, context), site);
        }
        result
    }
}
