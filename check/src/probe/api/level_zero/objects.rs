//! What the rows cannot say of Level Zero's objects: addresses and parents.

use super::kinds::{API, IMAGE, KERNEL, MEMORY, SAMPLER};
use crate::ledger::Fault;
use crate::probe::model::kernel_arguments::KernelArguments;
use crate::probe::model::objects::{Dead, Made, Object, Objects, Witness};
use crate::probe::model::{Call, Effect, Model};
use crate::probe::record::is_mapped;

static KERNEL_ARGUMENTS: KernelArguments =
    KernelArguments { kernel: &KERNEL, handles: &[&IMAGE, &SAMPLER], allocation };

/// The allocation that `address` lies in. Calls take ordinary memory too, which may have come where a
/// freed allocation was. So a dead one counts only while nothing is mapped there.
fn allocation(objects: &Objects, address: usize) -> Option<&Object> {
    let object = objects.allocation(&MEMORY, address)?;
    (!object.life.is_dead() || !is_mapped(address)).then_some(object)
}

pub fn check(call: &Call<'_>) -> Result<(), Dead> {
    KERNEL_ARGUMENTS.check(call)?;
    for address in call.addresses() {
        if let Some(object) = allocation(&API.objects(), address).filter(|it| it.life.is_dead()) {
            return Err(Dead::new(Fault::Used, object.life.clone()));
        }
    }
    Ok(())
}

pub fn follow(model: &impl Model, call: &mut Call<'_>, witness: Witness) -> usize {
    let result = model.forward(call, witness.note());
    match call.effect() {
        _ if !call.succeeded(result) => {}
        Effect::Create(kind) => {
            if let Some(made) = call.made(result).map(|handle| call.object(kind, handle)) {
                let parent = made.source.filter(|_| !kind.is_only_counted);
                API.objects().create(Made { parent, ..made }, witness);
            }
        }
        Effect::SetArgument => KERNEL_ARGUMENTS.set(call),
        _ if call.name() == "zeCommandListAppendLaunchKernelWithArguments" => {
            if let Some(kernel) = API.objects().live_mut(&KERNEL, call.arg("kernel")) {
                kernel.arguments.clear();
            }
        }
        _ => {}
    }
    result
}
