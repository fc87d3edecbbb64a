//! How much memory each of CUDA's calls takes or gives back, and on which device.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::Cuda;
use super::driver;
use super::kinds::{ADDRESS_RANGE, API, ARRAY, HOST_MEMORY, MEMORY, PHYSICAL_MEMORY};
use crate::probe::lock::lock;
use crate::probe::model::memory::{Allocator, Change, Request, Usage, mipmap_bytes, name_in};
use crate::probe::model::objects::Key;
use crate::probe::model::{Call, Kind, Signature, own_call};

const OUT_OF_MEMORY: i32 = 2;

/// The contexts that are no device's primary one. The CUDA runtime can retain a primary one unseen.
static CREATED_CONTEXTS: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());
static HAS_USED_POOL: AtomicBool = AtomicBool::new(false);

/// The kind of object that a function allocates.
fn allocates(name: &str) -> Option<&'static Kind> {
    match name {
        "cuMemAlloc" | "cuMemAllocManaged" | "cuMemAllocPitch" => Some(&MEMORY),
        "cuMemAllocAsync" | "cuMemAllocFromPoolAsync" => Some(&MEMORY),
        "cuMemAllocHost" | "cuMemHostAlloc" | "cuMemHostRegister" => Some(&HOST_MEMORY),
        "cuArrayCreate" | "cuArray3DCreate" | "cuMipmappedArrayCreate" => Some(&ARRAY),
        "cuMemCreate" => Some(&PHYSICAL_MEMORY),
        _ => None,
    }
}

/// The kind of object that a function's first argument is, if it frees that.
fn frees(name: &str) -> Option<&'static Kind> {
    match name {
        "cuMemFree" | "cuMemFreeAsync" => Some(&MEMORY),
        "cuMemFreeHost" | "cuMemHostUnregister" => Some(&HOST_MEMORY),
        "cuArrayDestroy" | "cuMipmappedArrayDestroy" => Some(&ARRAY),
        "cuMemRelease" => Some(&PHYSICAL_MEMORY),
        _ => None,
    }
}

impl Allocator for Cuda {
    fn is_wanted(&self, signature: &Signature) -> bool {
        const TAKE_32_BITS: &[&str] = &[
            "cuMemAlloc",
            "cuMemAllocHost",
            "cuMemAllocPitch",
            "cuArrayCreate",
            "cuArray3DCreate",
        ];
        const OTHERS: &[&str] = &[
            "cuInit",
            "cuMemMap",
            "cuMemUnmap",
            "cuMemRetainAllocationHandle",
            "cuCtxCreate",
            "cuCtxDestroy",
            "cuDevicePrimaryCtxRelease",
            "cuDevicePrimaryCtxReset",
        ];
        let name = signature.base_name;
        let is_oldest = TAKE_32_BITS.contains(&signature.name.text) && !signature.name.is_looked_up;
        !is_oldest && (allocates(name).or(frees(name)).is_some() || OTHERS.contains(&name))
    }

    fn follow(&self, call: &mut Call<'_>, tell: &mut dyn FnMut(Change)) -> usize {
        if let Some(kind) = frees(call.name()) {
            tell(Change::Released((kind, call.args[0])));
        } else if call.name() == "cuMemUnmap" {
            let start = call.arg("address");
            let end = start.saturating_add(call.arg("size"));
            tell(Change::Unmapped((&ADDRESS_RANGE, start)..(&ADDRESS_RANGE, end)));
        }
        let result = call.pass_on();
        let change = match (result as i32, allocates(call.name())) {
            (0, Some(kind)) => allocated(call, kind),
            (0, None) => other_change(call),
            (OUT_OF_MEMORY, Some(kind)) => request(call, kind, None).map(Change::Refused),
            _ => None,
        };
        change.map(tell);
        result
    }

    fn device_name(&self, device: usize) -> Option<String> {
        let mut name = [0u8; 256];
        let status = own_call!(API, "cuDeviceGetName", name.as_mut_ptr(), name.len(), device);
        (status == Some(0)).then(|| name_in(&name))
    }

    fn device_number(&self, device: usize) -> Option<u32> {
        Some(device as u32)
    }

    fn usage(&self, device: usize) -> Option<Usage> {
        current_device().filter(|&current| current == device)?;
        let (mut free, mut capacity) = (0u64, 0u64);
        let ask = || {
            let status = own_call!(API, "cuMemGetInfo_v2", &raw mut free, &raw mut capacity);
            let used = capacity.saturating_sub(free);
            (status == Some(0)).then(|| Usage {
                used,
                capacity,
                idle: idle_in_pool(device).unwrap_or(0),
            })
        };
        driver::in_context(driver::current_context(), ask)?
    }
}

/// What the device's current pool keeps for later stream-ordered allocations.
fn idle_in_pool(device: usize) -> Option<u64> {
    const RESERVED: usize = 5;
    const USED: usize = 7;
    let mut pool = 0usize;
    // To ask for the pool may be to make it.
    if !HAS_USED_POOL.load(Relaxed)
        || own_call!(API, "cuDeviceGetMemPool", &raw mut pool, device)? != 0
    {
        return None;
    }
    let attribute = |attribute: usize| {
        let mut bytes = 0u64;
        (own_call!(API, "cuMemPoolGetAttribute", pool, attribute, &raw mut bytes)? == 0)
            .then_some(bytes)
    };
    attribute(RESERVED)?.checked_sub(attribute(USED)?)
}

fn allocated(call: &Call<'_>, kind: &'static Kind) -> Option<Change> {
    let handle = match call.name() {
        "cuMemHostRegister" => call.arg("address"),
        _ => call.pointee(call.signature.parameters[0].0).filter(|&handle| handle != 0)?,
    };
    Some(Change::Allocated((kind, handle), request(call, kind, Some(handle))?))
}

fn other_change(call: &Call<'_>) -> Option<Change> {
    let physical = |handle| -> Key { (&PHYSICAL_MEMORY, handle) };
    match call.name() {
        "cuMemMap" => Some(Change::Shared {
            new: (&ADDRESS_RANGE, call.arg("address")),
            whole: physical(call.arg("allocation")),
        }),
        "cuMemRetainAllocationHandle" => {
            Some(Change::Retained(physical(call.pointee("allocation")?)))
        }
        "cuCtxCreate" => {
            lock(&CREATED_CONTEXTS).extend(call.pointee("context"));
            None
        }
        "cuCtxDestroy" => {
            lock(&CREATED_CONTEXTS).remove(&call.arg("context"));
            Some(Change::ContextEnded(call.arg("context")))
        }
        _ if driver::ends_primary_context(call) => {
            let device = call.arg("device") as i32;
            let has_ended = call.name() == "cuDevicePrimaryCtxReset"
                || driver::is_primary_context_active(device) == Some(false);
            has_ended.then(|| Change::ContextEnded(primary_context(device as usize)))
        }
        _ => None,
    }
}

/// Stands for a device's primary context. No handle is so small.
fn primary_context(device: usize) -> usize {
    device + 1
}

fn current_device() -> Option<usize> {
    let mut device = 0i32;
    (own_call!(API, "cuCtxGetDevice", &raw mut device)? == 0).then_some(device as usize)
}

/// What a call asks for. `handle` is what it got, unless it failed.
fn request(call: &Call<'_>, kind: &'static Kind, handle: Option<usize>) -> Option<Request> {
    let bytes = match call.name() {
        "cuMemCreate" => return physical_request(call),
        "cuMemAllocAsync" | "cuMemAllocFromPoolAsync" => return ordered_request(call, handle),
        "cuMemAllocPitch" => {
            let pitch = handle.and_then(|_| call.pointee("pitch")).unwrap_or(call.arg("width"));
            pitch.saturating_mul(call.arg("height"))
        }
        _ if *kind == ARRAY => array_bytes(call)?,
        _ => call.arg("size"),
    };
    let device = current_device()?;
    let context = driver::current_context();
    let is_created = lock(&CREATED_CONTEXTS).contains(&context);
    let context = if is_created { context } else { primary_context(device) };
    let device = Some(device).filter(|_| *kind != HOST_MEMORY);
    Some(Request { context, ..Request::new(&API, device, bytes) })
}

/// Such memory belongs to no context.
fn physical_request(call: &Call<'_>) -> Option<Request> {
    const ON_DEVICE: u32 = 1;
    // The second word of `CUmemAllocationProp` is the type of its location, and then that one's id.
    let location = *call.array("properties", 2).last()?;
    let device = (location as u32 == ON_DEVICE).then_some(location >> 32);
    Some(Request::new(&API, device, call.arg("size")))
}

/// Such memory outlives its context, and its pool need not be that of the stream's device.
fn ordered_request(call: &Call<'_>, address: Option<usize>) -> Option<Request> {
    const MEMORY_TYPE: usize = 2;
    const DEVICE_ORDINAL: usize = 9;
    const ON_HOST: usize = 1;
    // A graph allocates at each launch, and the probe sees none of that.
    if driver::is_capturing(call) {
        return None;
    }
    HAS_USED_POOL.store(true, Relaxed);
    let attribute = |attribute: usize| {
        let mut value = 0usize;
        let status = own_call!(API, "cuPointerGetAttribute", &raw mut value, attribute, address?);
        (status == Some(0)).then_some(value)
    };
    let of_stream = || driver::on_stream(call.arg("stream"), current_device)?;
    let device = match attribute(MEMORY_TYPE) {
        Some(ON_HOST) => None,
        _ => Some(attribute(DEVICE_ORDINAL).or_else(of_stream)?),
    };
    Some(Request { is_stream_ordered: true, ..Request::new(&API, device, call.arg("size")) })
}

/// The size of an array's elements. The driver does not say how much padding it adds.
fn array_bytes(call: &Call<'_>) -> Option<usize> {
    const LAYERED_OR_CUBE: u32 = 0x01 | 0x04;
    /// The program maps physical allocations into these.
    const SPARSE_OR_DEFERRED: u32 = 0x40 | 0x80;
    let words = if call.name() == "cuArrayCreate" { 3 } else { 5 };
    let (width, height, depth, format, flags) = match *call.array("description", words) {
        [width, height, format] => (width, height, 1, format, 0),
        [width, height, depth, format, flags] => (width, height, depth, format, flags as u32),
        _ => return None,
    };
    if flags & SPARSE_OR_DEFERRED != 0 {
        return None;
    }
    let levels = if call.name() == "cuMipmappedArrayCreate" { call.arg("levels") } else { 1 };
    let (depth, layers) = if flags & LAYERED_OR_CUBE == 0 { (depth, 1) } else { (1, depth) };
    let bits = element_bits(format as u32, format >> 32)?;
    Some(mipmap_bytes([width, height, depth], levels as u32, bits).saturating_mul(layers))
}

/// For a `CUarray_format`. Only the plain formats leave the number of channels open.
fn element_bits(format: u32, channels: usize) -> Option<usize> {
    Some(match format {
        0x01 | 0x08 => 8 * channels,
        0x02 | 0x09 | 0x10 => 16 * channels,
        0x03 | 0x0a | 0x20 => 32 * channels,
        // Normalized integers: one, two and four channels of 8 bits, and then of 16.
        0xc0..=0xcb => [8, 16, 32, 16, 32, 64][(format as usize - 0xc0) % 6],
        // BC1 and BC4, and then the other compressed formats.
        0x91 | 0x92 | 0x97 | 0x98 => 4,
        0x93..=0x9e => 8,
        // The formats for video.
        0xb0 | 0x53 | 0x59 => 12,
        0xa2 | 0xa5 | 0x51 | 0x55 | 0x5b => 16,
        0x9f | 0xa1 | 0xb2 | 0xb4 | 0x54 | 0x57 | 0x5a | 0x5d => 24,
        0x50 | 0xa3 | 0xa4 | 0xa6..=0xa9 | 0x52 | 0x56 | 0x5c => 32,
        0xb3 | 0xb5 | 0x58 | 0x5e => 48,
        0xb1 => 64,
        _ => return None,
    })
}
