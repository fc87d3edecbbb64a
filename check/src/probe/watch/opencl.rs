//! What is particular to OpenCL under `lastcall check`: parents, mappings and events.

use crate::probe::api::{Arg, Call, Effect, Note};
use crate::probe::tracker;
use lastcall_protect::inject::lock;

use super::{Watch, arguments};
use crate::ledger::Site;
use crate::terms::Kind;

/// The kind of handle that a `clGet...Info` gives for this query.
fn parent_kind(query: u32) -> Option<Kind> {
    match query {
        // The context of a queue, memory object, sampler, program, kernel or event.
        0x1090 | 0x1106 | 0x1151 | 0x1161 | 0x1193 | 0x11d4 => Some(Kind::ClContext),
        // CL_QUEUE_DEVICE_DEFAULT and CL_EVENT_COMMAND_QUEUE.
        0x1095 | 0x11d0 => Some(Kind::ClQueue),
        // CL_MEM_ASSOCIATED_MEMOBJECT and CL_IMAGE_BUFFER.
        0x1107 | 0x1118 => Some(Kind::ClMemory),
        // CL_KERNEL_PROGRAM.
        0x1194 => Some(Kind::ClProgram),
        _ => None,
    }
}

impl Watch {
    pub(super) fn forward_opencl(&self, call: &mut Call, site: Site, note: Option<Note>) -> usize {
        let first = call.args[0];
        let mut kernel_count = 0u32;
        if call.signature.effect == Effect::ClCreateKernels && call.args[3] == 0 {
            call.args[3] = &raw mut kernel_count as usize;
        }
        // The queue may free them, and another thread get their addresses, before the call returns.
        if call.signature.effect == Effect::ClFreeShared {
            for &address in call.array(2, call.args[1] as u32 as usize) {
                lock(&self.objects).release(Kind::ClSharedMemory, address, site);
            }
        }

        let result = tracker::forward(call, note);

        if !call.succeeded(result) {
            return result;
        }
        let event = call.position(Arg::EventOut).and_then(|index| call.pointee(index));
        if let Some(event) = event.filter(|&event| event != 0) {
            self.created(call, Kind::ClEvent, event, 0, site, None);
        }
        match call.signature.effect {
            Effect::Create(kind) => {
                self.created(call, kind, result, call.find(Arg::Bytes).unwrap_or(0), site, None)
            }
            Effect::ClCreateKernels => {
                // SAFETY: the driver has just written the number of kernels there.
                let count = unsafe { *(call.args[3] as *const u32) };
                for &kernel in call.array(2, count as usize) {
                    self.created(call, Kind::ClKernel, kernel, 0, site, None);
                }
            }
            Effect::ClCloneKernel => {
                self.created(call, Kind::ClKernel, result, 0, site, None);
                let mut objects = lock(&self.objects);
                let arguments =
                    objects.live(Kind::ClKernel, first).map(|original| original.arguments.clone());
                if let Some((clone, arguments)) =
                    objects.live_mut(Kind::ClKernel, result).zip(arguments)
                {
                    clone.arguments = arguments;
                }
            }
            Effect::ClMap | Effect::ClUnmap => {
                if let Some(memory) = lock(&self.objects).live_mut(Kind::ClMemory, call.args[1]) {
                    let change = if call.signature.effect == Effect::ClMap { 1 } else { -1 };
                    memory.mappings = memory.mappings.saturating_add_signed(change);
                }
            }
            Effect::SetArgument | Effect::ClSetPointerArgument => {
                arguments::set(&mut lock(&self.objects), call)
            }
            // A child keeps its parent alive, and the program may take it back this way.
            Effect::ClInfo => {
                if let Some(kind) = parent_kind(call.args[1] as u32)
                    && let Some(parent) = call.pointee(3)
                    && let mut objects = lock(&self.objects)
                    && objects.dead(kind, parent).is_some()
                {
                    objects.forget(kind, parent);
                }
            }
            _ => {}
        }
        result
    }
}
