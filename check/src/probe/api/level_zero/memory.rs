//! How much memory each of Level Zero's calls takes or gives back, and on which device.

use super::LevelZero;
use super::kinds::{API, CONTEXT, IMAGE, MEMORY, PHYSICAL_MEMORY};
use crate::probe::model::memory::{Allocator, Change, Request, mipmap_bytes, name_in};
use crate::probe::model::{Arg, Call, Effect, Kind, Signature, own_call};

/// Out of the host's memory, out of the device's, and more than the largest allocation.
const NO_ROOM: [i32; 3] = [0x7000_0002, 0x7000_0003, 0x7800_0009];

fn is_memory(kind: &Kind) -> bool {
    [&MEMORY, &IMAGE, &PHYSICAL_MEMORY].contains(&kind)
}

impl Allocator for LevelZero {
    fn is_wanted(&self, signature: &Signature) -> bool {
        match signature.effect {
            // A view has no memory of its own, and does not keep its image's.
            _ if signature.base_name.starts_with("zeImageView") => false,
            Effect::Create(kind) | Effect::Release(kind) => is_memory(kind) || *kind == CONTEXT,
            _ => signature.base_name.starts_with("zeInit"),
        }
    }

    fn follow(&self, call: &mut Call<'_>, tell: &mut dyn FnMut(Change)) -> usize {
        match call.effect() {
            Effect::Release(kind) if *kind == CONTEXT => {
                tell(Change::ContextEnded(call.arg("context")))
            }
            Effect::Release(kind) => {
                tell(Change::Released((kind, call.find(Arg::Handle(kind)).unwrap_or(0))));
            }
            _ => {}
        }
        let result = call.pass_on();
        if let Effect::Create(kind) = call.effect()
            && is_memory(kind)
        {
            if let Some(handle) = call.succeeded(result).then(|| call.made(result)).flatten() {
                tell(Change::Allocated((kind, handle), request(call, kind)));
            } else if NO_ROOM.contains(&(result as i32)) {
                Some(request(call, kind)).filter(|it| it.bytes != 0).map(Change::Refused).map(tell);
            }
        }
        result
    }

    fn device_name(&self, device: usize) -> Option<String> {
        /// `ze_device_properties_t`.
        #[repr(C)]
        struct Properties {
            structure_type: u64,
            others: [u64; 13],
            name: [u8; 256],
        }
        let mut properties = Properties { structure_type: 3, others: [0; _], name: [0; _] };
        // Shared memory needs no device.
        let status = (device != 0)
            .then(|| own_call!(API, "zeDeviceGetProperties", device, &raw mut properties));
        (status == Some(Some(0))).then(|| name_in(&properties.name))
    }
}

fn request(call: &Call<'_>, kind: &Kind) -> Request {
    let bytes = if *kind == IMAGE {
        image_bytes(call.array("description", 9))
    } else if *kind == PHYSICAL_MEMORY {
        call.array("description", 4).last().copied()
    } else {
        call.find(Arg::Bytes)
    };
    let device = (call.name() != "zeMemAllocHost").then(|| call.arg("device"));
    Request { context: call.arg("context"), ..Request::new(&API, device, bytes.unwrap_or(0)) }
}

/// The size of the pixels of a `ze_image_desc_t`. The driver does not say how much padding it adds.
fn image_bytes(description: &[usize]) -> Option<usize> {
    /// By `ze_image_format_layout_t`.
    const BITS: [usize; 43] = [
        8, 16, 32, 16, 32, 32, 64, 64, 128, 32, 32, 16, 16, 16, 8, 12, 16, 16, 16, 16, 32, 24, 32,
        24, 16, 24, 32, 32, 8, 16, 16, 8, 8, 64, 32, 12, 12, 8, 16, 16, 24, 24, 24,
    ];
    let [_, _, _, format, _, _, width, extent, levels] = *description else { return None };
    let halves = |word: usize| (word as u32 as usize, word >> 32);
    let (height, depth) = halves(extent);
    let (layers, levels) = halves(levels);
    let bytes = mipmap_bytes([width, height, depth], levels as u32, *BITS.get(halves(format).0)?);
    Some(bytes.saturating_mul(layers.max(1)))
}
