//! What an API tells `lastcall memory` of its calls.

use std::ops::Range;

use super::api::Api;
use super::call::Call;
use super::objects::Key;
use super::signature::Signature;

/// Where memory lies.
#[derive(Clone, Copy, PartialEq)]
pub struct Place {
    pub api: &'static Api,
    /// The API's own handle or number for the device. `None` is the host's pinned memory.
    pub device: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct Request {
    pub place: Place,
    pub bytes: usize,
    /// The context whose end frees the memory, or zero.
    pub context: usize,
    /// Whether the driver serves it from a pool of its own.
    pub is_stream_ordered: bool,
}

impl Request {
    pub fn new(api: &'static Api, device: Option<usize>, bytes: usize) -> Self {
        Self { place: Place { api, device }, bytes, context: 0, is_stream_ordered: false }
    }
}

/// What a call does to memory. A release is told before the driver has the call, since another thread
/// may be given the same handle at once. It is undone if the call fails.
pub enum Change {
    Allocated(Key, Request),
    /// There was no room.
    Refused(Request),
    /// A new object, such as a sub-buffer or a mapping, keeps the memory of another alive.
    Shared {
        new: Key,
        whole: Key,
    },
    Retained(Key),
    Released(Key),
    /// Releases every object that starts in a range of addresses.
    Unmapped(Range<Key>),
    ContextEnded(usize),
}

/// What the driver says of a whole device, in bytes.
pub struct Usage {
    pub used: u64,
    pub capacity: u64,
    /// The part of `used` that this process has given back to a pool of the driver's own.
    pub idle: u64,
}

/// The part of an API that allocates.
pub trait Allocator: Sync {
    /// Whether a function allocates or frees, or starts the driver. No other is wrapped.
    fn is_wanted(&self, signature: &Signature) -> bool;

    /// Passes on a call, and tells what it does.
    fn follow(&self, call: &mut Call<'_>, tell: &mut dyn FnMut(Change)) -> usize;

    fn device_name(&self, device: usize) -> Option<String>;

    /// The API's own number for a device, if it has one.
    fn device_number(&self, _device: usize) -> Option<u32> {
        None
    }

    /// It is asked only on a thread that is allocating on this device.
    fn usage(&self, _device: usize) -> Option<Usage> {
        None
    }
}

/// The size of all the levels of an image, each of which is half as long as the last in every direction.
pub fn mipmap_bytes(lengths: [usize; 3], levels: u32, bits_each: usize) -> usize {
    let level = |level: u32| {
        let lengths = lengths.map(|length| (length >> level).max(1));
        lengths.into_iter().fold(bits_each, usize::saturating_mul) / 8
    };
    (0..levels.clamp(1, 32)).map(level).fold(0, usize::saturating_add)
}

/// The text in a buffer that a driver has filled with a C string.
pub fn name_in(buffer: &[u8]) -> String {
    let name = buffer.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(name).trim().into()
}
