//! What the rows cannot say of CUDA's objects: addresses, kernels' arguments and primary contexts.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::driver::{self, PER_THREAD_STREAM};
use super::kinds::{
    ADDRESS_RANGE, API, CONTEXT, FUNCTION, INVALID_CONTEXT, IPC_MEMORY, KERNEL, LIBRARY, MEMORY,
    STREAM,
};
use crate::ledger::Fault;
use crate::probe::lock::lock;
use crate::probe::model::objects::{Dead, Life, Made, Objects, Witness};
use crate::probe::model::{Arg, Call, Effect, Kind, Model};

/// The primary context of each device, as it was last retained.
static PRIMARIES: Mutex<BTreeMap<i32, Arc<Life>>> = Mutex::new(BTreeMap::new());

/// Checks the device addresses that a call is given, a kernel's arguments among them.
pub fn check(call: &Call<'_>) -> Result<(), Dead> {
    match call.effect() {
        Effect::Launch => check_launch(call),
        Effect::Release(kind) if *kind == MEMORY => {
            // The handle is judged later, if the allocation is still on record then.
            let _ = check_address(call.arg("address"), Fault::Used);
            Ok(())
        }
        _ => call.addresses().try_for_each(|address| check_address(address, Fault::Used)),
    }
}

fn check_launch(call: &Call<'_>) -> Result<(), Dead> {
    let handle = call.arg("kernel");
    let stream = driver::stream_of(call).unwrap_or(0);
    let objects = API.objects();
    // The row covers neither a stream in a structure nor the other kind of kernel handle.
    let dead_stream = (stream > PER_THREAD_STREAM).then(|| objects.dead(&STREAM, stream)).flatten();
    let kernel = objects.get(&KERNEL, handle).or_else(|| objects.live(&FUNCTION, handle));
    let dead_kernel = || kernel.map(|it| &it.life).filter(|life| life.is_dead()).cloned();
    if let Some(object) = dead_stream.or_else(dead_kernel) {
        return Err(Dead::new(Fault::Used, object));
    }
    let Some(kernel) = kernel else { return Ok(()) };
    let kind = kernel.life.kind;
    let Some(wide) = &kernel.wide_parameters else {
        drop(objects);
        return match learn_parameters(kind, handle, stream) {
            Some(()) => check_launch(call),
            None => Ok(()),
        };
    };
    let arguments = wide.last().map_or(&[][..], |last| call.array("arguments", last + 1));
    let value = |&index: &usize| {
        let pointer = *arguments.get(index).filter(|&&pointer| pointer != 0)?;
        // SAFETY: the driver reads the same eight bytes as this parameter.
        Some(unsafe { (pointer as *const usize).read_unaligned() })
    };
    let values = wide.iter().filter_map(value);
    let suspects: Vec<_> =
        values.filter(|&value| freed_allocation(&objects, value).is_some()).collect();
    drop(objects);
    suspects.into_iter().try_for_each(|address| check_address(address, Fault::ArgumentUsed))
}

/// Asks the driver which of a kernel's parameters are as wide as an address.
#[cold]
fn learn_parameters(kind: &'static Kind, kernel: usize, stream: usize) -> Option<()> {
    let wide = driver::on_stream(stream, || {
        let sizes = driver::parameter_sizes(kind, kernel).enumerate();
        sizes.filter(|&(_, size)| size == size_of::<usize>()).map(|(index, _)| index).collect()
    })?;
    API.objects().live_mut(kind, kernel)?.wide_parameters = Some(wide);
    Some(())
}

/// The freed allocation that `address` lies in, and whether it came from a pool.
fn freed_allocation(objects: &Objects, address: usize) -> Option<(Arc<Life>, bool)> {
    let object = objects.allocation(&MEMORY, address).filter(|object| object.life.is_dead())?;
    Some((object.life.clone(), object.parent.is_none()))
}

fn check_address(address: usize, fault: Fault) -> Result<(), Dead> {
    let Some((object, is_pooled)) = freed_allocation(&API.objects(), address) else {
        return Ok(());
    };
    // The driver may have reused the address for something untracked, such as a module's data.
    // It keeps a pool's addresses for that pool.
    if !is_pooled && driver::knows_address(address) {
        let mut objects = API.objects();
        if objects.dead(&MEMORY, object.handle).is_some() {
            objects.forget(&MEMORY, object.handle);
        }
        return Ok(());
    }
    Err(Dead::new(fault, object))
}

pub fn follow(model: &impl Model, call: &mut Call<'_>, witness: Witness) -> usize {
    if call.effect() == Effect::ReleaseUntracked && driver::ends_primary_context(call) {
        return end_primary(model, call, witness);
    }

    let result = model.forward(call, witness.note());

    if let Effect::Create(kind) = call.effect()
        && call.succeeded(result)
        && let Some(handle) = call.made(result)
    {
        created(call, call.object(kind, handle), witness);
    }
    result
}

fn created(call: &Call<'_>, made: Made, witness: Witness) {
    let Made { kind, handle, .. } = made;
    let is_pooled = call.position(Arg::Handle(&STREAM)).is_some();
    let parent = if *kind == MEMORY && driver::is_capturing(call) {
        // A graph allocates anew at each launch, and the probe sees none of that.
        return API.objects().forget_range(kind, handle, made.bytes);
    } else if *kind == FUNCTION || *kind == KERNEL {
        let mut objects = API.objects();
        // The address may have passed from one kind of kernel handle to the other.
        objects.forget(&FUNCTION, handle);
        objects.forget(&KERNEL, handle);
        match made.source {
            Some((source, kernel)) if *source == KERNEL => {
                objects.live(source, kernel).and_then(|kernel| kernel.parent)
            }
            source => source,
        }
    } else if is_pooled || kind.is_only_counted || *kind == CONTEXT || *kind == LIBRARY {
        // These outlive the context that was current.
        None
    } else {
        Some((&CONTEXT, driver::current_context()))
    };

    let mut objects = API.objects();
    if *kind == ADDRESS_RANGE || *kind == IPC_MEMORY {
        objects.forget_dead(&[&MEMORY]);
    }
    objects.create(Made { parent, ..made }, witness);
    if call.name() == "cuDevicePrimaryCtxRetain" {
        lock(&PRIMARIES)
            .extend(objects.life(kind, handle).map(|it| (call.arg("device") as i32, it)));
    }
}

/// A primary context's handle stays valid, but its last release or a reset empties it.
fn end_primary(model: &impl Model, call: &mut Call<'_>, witness: Witness) -> usize {
    let device = call.arg("device") as i32;
    let Some(life) = lock(&PRIMARIES).get(&device).cloned() else {
        return model.forward(call, None);
    };
    let context = life.handle;
    let is_reset = call.name() == "cuDevicePrimaryCtxReset";
    let mut objects = API.objects();
    let is_last = match objects.live_mut(&CONTEXT, context) {
        // `cudaDeviceReset` never releases the runtime's reference.
        Some(object) if object.references > 1 && !is_reset => {
            object.references -= 1;
            false
        }
        Some(_) => {
            life.set_released(witness.site);
            objects.forget(&CONTEXT, context);
            true
        }
        None => true,
    };
    drop(objects);

    let result = model.forward(call, None);

    if !is_reset && result as i32 == INVALID_CONTEXT {
        witness.recorder.record(Fault::ReleasedTwice, Some(life.subject()), Some(witness.site));
    }
    // The CUDA runtime can hold a reference that it did not take by a call that is seen.
    if is_last
        && call.succeeded(result)
        && (is_reset || driver::is_primary_context_active(device) != Some(true))
    {
        API.objects().end_children((&CONTEXT, context), witness.site);
    }
    result
}
