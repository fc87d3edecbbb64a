//! The arguments that a kernel keeps from one launch to the next, in OpenCL and in Level Zero.
//!
//! A kernel does not retain them, so they must be alive when it is set and launched.

use crate::probe::api::{Call, Effect};

use super::objects::{Object, Objects};
use super::{Dead, level_zero};
use crate::terms::{Api, Fault, Kind};

/// The kind of an API's kernels, and those of the handles that they take.
fn kinds(api: Api) -> (Kind, &'static [Kind]) {
    match api {
        // A queue is for kernels that enqueue others.
        Api::OpenCl => (Kind::ClKernel, &[Kind::ClMemory, Kind::ClSampler, Kind::ClQueue]),
        Api::LevelZero => (Kind::ZeKernel, &[Kind::ZeImage, Kind::ZeSampler]),
        Api::Cuda | Api::Nvrtc => (Kind::CuFunction, &[]),
    }
}

/// The object that `call` sets an argument to, a live one if there is any.
fn argument<'a>(objects: &'a Objects, call: &Call) -> Option<&'a Object> {
    if call.signature.effect != Effect::SetArgument || call.args[2] != size_of::<usize>() {
        return None;
    }
    let value = call.pointee(3)?;
    let by_handle = kinds(call.api()).1.iter().filter_map(|&kind| objects.get(kind, value));
    let has_addresses = call.api() == Api::LevelZero;
    let by_address = has_addresses.then(|| level_zero::allocation(objects, value)).flatten();
    by_handle.chain(by_address).min_by_key(|object| object.life.is_dead())
}

pub fn check(objects: &Objects, call: &Call) -> Result<(), Dead> {
    if let Some(object) = argument(objects, call).filter(|object| object.life.is_dead()) {
        return Err(Dead::new(Fault::Used, object.life.clone()));
    }
    if call.signature.effect == Effect::Launch
        && let Some(kernel) = objects.live(kinds(call.api()).0, call.args[1])
        && let Some(object) = kernel.arguments.values().find(|argument| argument.is_dead())
    {
        return Err(Dead::new(Fault::ArgumentUsed, object.clone()));
    }
    Ok(())
}

/// Follows a call that has set an argument.
pub fn set(objects: &mut Objects, call: &Call) {
    let argument = argument(objects, call).map(|object| object.life.clone());
    if let Some(kernel) = objects.live_mut(kinds(call.api()).0, call.args[0]) {
        match argument {
            Some(argument) => kernel.arguments.insert(call.args[1] as u32, argument),
            None => kernel.arguments.remove(&(call.args[1] as u32)),
        };
    }
}
