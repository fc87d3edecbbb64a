//! What is particular to CUDA under `lastcall check`: addresses and contexts.

use std::collections::HashMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use crate::probe::api::cuda::driver::{self as cuda, stream_of};
use crate::probe::api::{Arg, Call, Effect, Note};
use crate::probe::tracker;
use lastcall_protect::inject::lock;

use super::objects::Life;
use super::{Dead, Watch};
use crate::ledger::Site;
use crate::terms::{Fault, Kind};

/// Whether the CUDA runtime has started, in this process or in the one that it was forked from.
static HAS_RUNTIME: AtomicBool = AtomicBool::new(false);

/// The primary context of each device, as it was last retained.
pub type Primaries = Mutex<HashMap<i32, Arc<Life>>>;

/// The CUDA runtime unloads its kernels and lets go of its context after the driver's handlers have
/// begun, in every program and every forked child. That is one part of the vendor calling another.
pub fn is_runtime_teardown(call: &Call) -> bool {
    call.signature.ends_cuda_runtime && HAS_RUNTIME.load(Relaxed)
}

impl Watch {
    /// Checks the device addresses that a call is given, a kernel's arguments among them.
    pub(super) fn check_addresses(&self, call: &Call) -> Result<(), Dead> {
        for (index, &arg) in call.signature.args.iter().enumerate() {
            let address = call.args[index];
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
        let Some(dead) =
            objects.allocation(Kind::CuMemory, address).filter(|object| object.life.is_dead())
        else {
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

    pub(super) fn forward_cuda(&self, call: &mut Call, site: Site, note: Option<Note>) -> usize {
        match call.signature.effect {
            Effect::CuPrivateLookup => HAS_RUNTIME.store(true, Relaxed),
            Effect::CuReleasePrimary | Effect::CuResetPrimary => {
                return self.end_primary(call, site);
            }
            _ => {}
        }

        let result = tracker::forward(call, note);

        if !call.succeeded(result) {
            return result;
        }
        match (call.signature.effect, call.made()) {
            (Effect::Create(kind), Some(handle)) => self.created_cuda(call, kind, handle, site),
            (Effect::CuRetainPrimary, Some(context)) => {
                self.created(call, Kind::CuContext, context, 0, site, None);
                let life = lock(&self.objects).life(Kind::CuContext, context);
                lock(&self.primaries).extend(life.map(|life| (call.args[1] as i32, life)));
            }
            _ => {}
        }
        result
    }

    fn created_cuda(&self, call: &Call, kind: Kind, handle: usize, site: Site) {
        let bytes = call.find(Arg::Bytes).unwrap_or(0);
        let is_pooled = call.position(Arg::Handle(Kind::CuStream)).is_some();
        let parent = match kind {
            // A graph allocates anew at each launch, and the probe sees none of that.
            Kind::CuMemory if cuda::is_capturing(call) => {
                return lock(&self.objects).forget_range(kind, handle, bytes);
            }
            // These outlive the context that was current.
            Kind::CuMemory if is_pooled => None,
            Kind::CuContext | Kind::CuLibrary => None,
            _ if kind.is_only_counted() => None,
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
        self.created(call, kind, handle, bytes, site, parent);
    }

    /// A primary context's handle stays valid, but its last release or a reset empties it.
    fn end_primary(&self, call: &mut Call, site: Site) -> usize {
        let device = call.args[0] as i32;
        let Some(life) = lock(&self.primaries).get(&device).cloned() else {
            return tracker::forward(call, None);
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

        let result = tracker::forward(call, None);

        const CUDA_ERROR_INVALID_CONTEXT: u32 = 201;
        if !is_reset && result as u32 == CUDA_ERROR_INVALID_CONTEXT {
            self.journal.record(Fault::ReleasedTwice, Some(&life), Some(site));
        }
        // The CUDA runtime can hold a reference that it did not take by a call that is seen.
        if is_last
            && call.succeeded(result)
            && (is_reset || call.is_moot || cuda::is_primary_context_active(device) != Some(true))
        {
            lock(&self.objects).end_children((Kind::CuContext, context), site);
        }
        result
    }
}
