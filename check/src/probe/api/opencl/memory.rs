//! How much memory each of OpenCL's calls takes or gives back, and on which device.

use super::OpenCl;
use super::kinds::{API, CONTEXT, MEMORY, SHARED_MEMORY};
use crate::probe::model::memory::{Allocator, Change, Request, name_in};
use crate::probe::model::{Arg, Call, Effect, Kind, Model, Signature, own_call};

/// `CL_MEM_OBJECT_ALLOCATION_FAILURE`, `CL_OUT_OF_RESOURCES`, `CL_OUT_OF_HOST_MEMORY`, and
/// `CL_INVALID_BUFFER_SIZE`, which is the answer to more than the device's largest allocation.
const NO_ROOM: [i32; 4] = [-4, -5, -6, -61];

impl Allocator for OpenCl {
    fn is_wanted(&self, signature: &Signature) -> bool {
        let name = signature.base_name;
        match signature.effect {
            // That memory is OpenGL's.
            _ if name.starts_with("clCreateFromGL") => false,
            Effect::Create(kind) if *kind == CONTEXT => true,
            Effect::Create(kind) | Effect::Retain(kind) | Effect::Release(kind) => {
                *kind == MEMORY || *kind == SHARED_MEMORY
            }
            _ => {
                matches!(name, "clGetPlatformIDs" | "clSetMemObjectDestructorCallback")
                    || name.starts_with("clEnqueueSVMFree")
            }
        }
    }

    fn follow(&self, call: &mut Call<'_>, tell: &mut dyn FnMut(Change)) -> usize {
        match call.effect() {
            Effect::Create(kind) if *kind != CONTEXT => return create(call, kind, tell),
            Effect::Retain(kind) => tell(Change::Retained((kind, call.arg("memory")))),
            Effect::Release(kind) => {
                tell(Change::Released((kind, call.find(Arg::Handle(kind)).unwrap_or(0))));
            }
            // It runs inside a release, where its own releases would be taken for the driver's.
            _ if call.name() == "clSetMemObjectDestructorCallback" => {
                return self.forward(call, None);
            }
            // A function of the program's would free them itself.
            _ if call.name().starts_with("clEnqueueSVMFree") && call.arg("function") == 0 => {
                for &address in call.array("addresses", call.arg("count") as u32 as usize) {
                    tell(Change::Released((&SHARED_MEMORY, address)));
                }
            }
            _ => {}
        }
        call.pass_on()
    }

    fn device_name(&self, device: usize) -> Option<String> {
        const NAME: usize = 0x102b;
        let mut name = [0u8; 512];
        let status =
            own_call!(API, "clGetDeviceInfo", device, NAME, name.len(), name.as_mut_ptr(), 0);
        (status == Some(0)).then(|| name_in(&name))
    }
}

fn create(call: &mut Call<'_>, kind: &'static Kind, tell: &mut dyn FnMut(Change)) -> usize {
    let mut own_status = 0i32;
    let status = call.position(Arg::Status);
    if let Some(index) = status.filter(|&index| call.args[index] == 0) {
        call.args[index] = &raw mut own_status as usize;
    }
    let made = call.pass_on();
    let asked = call.find(Arg::Bytes);
    let change = if made == 0 {
        // `clSVMAlloc` gives no reason.
        let has_no_room =
            status.is_none() || call.error(made).is_some_and(|it| NO_ROOM.contains(&it));
        let bytes = asked.unwrap_or(0);
        (has_no_room && asked != Some(0))
            .then(|| request(call, bytes))
            .flatten()
            .map(Change::Refused)
    } else if let Some(bytes) = asked {
        request(call, bytes).map(|request| Change::Allocated((kind, made), request))
    } else {
        made_without_size(call, made)
    };
    change.map(tell);
    made
}

/// An image, a pipe or a sub-buffer.
fn made_without_size(call: &Call<'_>, memory: usize) -> Option<Change> {
    const SIZE: usize = 0x1102;
    const ASSOCIATED_OBJECT: usize = 0x1107;
    let ask = |query: usize| {
        let mut value = 0usize;
        own_call!(API, "clGetMemObjectInfo", memory, query, size_of::<usize>(), &raw mut value, 0);
        value
    };
    let whole = call.find(Arg::Handle(&MEMORY)).unwrap_or_else(|| ask(ASSOCIATED_OBJECT));
    if whole != 0 {
        return Some(Change::Shared { new: (&MEMORY, memory), whole: (&MEMORY, whole) });
    }
    Some(Change::Allocated((&MEMORY, memory), request(call, ask(SIZE))?))
}

fn request(call: &Call<'_>, bytes: usize) -> Option<Request> {
    const ALLOC_HOST_PTR: usize = 1 << 4;
    let device = match call.name() {
        "clHostMemAllocINTEL" => None,
        "clDeviceMemAllocINTEL" | "clSharedMemAllocINTEL" => match call.arg("device") {
            0 => Some(first_device(call.arg("context"))?),
            device => Some(device),
        },
        _ if call.arg("flags") & ALLOC_HOST_PTR != 0 => None,
        _ => Some(first_device(call.arg("context"))?),
    };
    Some(Request::new(&API, device, bytes))
}

/// A driver moves memory among a context's devices as it likes, so it all counts for the first.
fn first_device(context: usize) -> Option<usize> {
    const DEVICES: usize = 0x1081;
    let mut devices = [0usize; 256];
    let room = size_of_val(&devices);
    let status =
        own_call!(API, "clGetContextInfo", context, DEVICES, room, devices.as_mut_ptr(), 0);
    (status == Some(0)).then_some(devices[0])
}
