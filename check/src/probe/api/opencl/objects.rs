//! What the rows cannot say of OpenCL's objects: parents, mappings, and calls that make several.

use super::kinds::{API, CONTEXT, EVENT, KERNEL, MEMORY, PROGRAM, QUEUE, SAMPLER, SHARED_MEMORY};
use super::rows::EVENT_OUT;
use crate::probe::model::kernel_arguments::KernelArguments;
use crate::probe::model::objects::Witness;
use crate::probe::model::{Call, Effect, Kind, Model};

/// A queue is for kernels that enqueue others.
pub static KERNEL_ARGUMENTS: KernelArguments = KernelArguments {
    kernel: &KERNEL,
    handles: &[&MEMORY, &SAMPLER, &QUEUE],
    allocation: |_, _| None,
};

/// The kind of handle that a `clGet...Info` gives for this query.
fn parent_kind(query: u32) -> Option<&'static Kind> {
    match query {
        // The context of a queue, memory object, sampler, program, kernel or event.
        0x1090 | 0x1106 | 0x1151 | 0x1161 | 0x1193 | 0x11d4 => Some(&CONTEXT),
        // CL_QUEUE_DEVICE_DEFAULT and CL_EVENT_COMMAND_QUEUE.
        0x1095 | 0x11d0 => Some(&QUEUE),
        // CL_MEM_ASSOCIATED_MEMOBJECT and CL_IMAGE_BUFFER.
        0x1107 | 0x1118 => Some(&MEMORY),
        // CL_KERNEL_PROGRAM.
        0x1194 => Some(&PROGRAM),
        _ => None,
    }
}

pub fn follow(model: &impl Model, call: &mut Call<'_>, witness: Witness) -> usize {
    match call.name() {
        "clCreateKernelsInProgram" => return create_kernels(model, call, witness),
        // The queue may free them, and another thread get their addresses, before the call returns.
        "clEnqueueSVMFree" | "clEnqueueSVMFreeARM" => {
            for &address in call.array("addresses", call.arg("count") as u32 as usize) {
                API.objects().release(&SHARED_MEMORY, address, witness.site);
            }
        }
        _ => {}
    }

    let result = model.forward(call, witness.note());

    if !call.succeeded(result) {
        return result;
    }
    if let Some(event) = call.written(EVENT_OUT) {
        API.objects().create(call.object(&EVENT, event), witness);
    }
    match call.effect() {
        Effect::Create(kind) => API.objects().create(call.object(kind, result), witness),
        Effect::Query if call.signature.takes_objects() => take_back_parent(call),
        _ => {}
    }
    match call.name() {
        "clCloneKernel" => {
            let mut objects = API.objects();
            let arguments =
                objects.live(&KERNEL, call.arg("kernel")).map(|it| it.arguments.clone());
            if let Some((clone, arguments)) = objects.live_mut(&KERNEL, result).zip(arguments) {
                clone.arguments = arguments;
            }
        }
        "clEnqueueMapBuffer" | "clEnqueueMapImage" => count_mapping(call, 1),
        "clEnqueueUnmapMemObject" => count_mapping(call, -1),
        name if name.starts_with("clSetKernelArg") && call.signature.takes_objects() => {
            KERNEL_ARGUMENTS.set(call)
        }
        _ => {}
    }
    result
}

fn create_kernels(model: &impl Model, call: &mut Call<'_>, witness: Witness) -> usize {
    let mut own_count = 0u32;
    let index = call.index_of("count");
    if call.args[index] == 0 {
        call.args[index] = &raw mut own_count as usize;
    }
    let result = model.forward(call, witness.note());
    if call.succeeded(result) {
        // SAFETY: the driver has just written the number of kernels there.
        let count = unsafe { *(call.args[index] as *const u32) };
        for &kernel in call.array("kernels", count as usize) {
            API.objects().create(call.object(&KERNEL, kernel), witness);
        }
    }
    result
}

fn count_mapping(call: &Call<'_>, change: i32) {
    if let Some(memory) = API.objects().live_mut(&MEMORY, call.arg("memory")) {
        memory.mappings = memory.mappings.saturating_add_signed(change);
    }
}

/// A child keeps its parent alive, and the program may take a released one back by asking the child.
fn take_back_parent(call: &Call<'_>) {
    if let Some(kind) = parent_kind(call.arg("query") as u32)
        && let Some(parent) = call.pointee("value")
        && let mut objects = API.objects()
        && objects.dead(kind, parent).is_some()
    {
        objects.forget(kind, parent);
    }
}
