//! The values that a ledger holds in one word each.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

const LOW_24: u32 = 0xff_ffff;

#[derive(Clone, Copy)]
pub struct PythonFrame {
    /// A row of the texts, as is the function.
    pub file: u32,
    pub function: u32,
    pub line: u32,
}

impl PythonFrame {
    pub fn pack(self) -> u64 {
        u64::from(self.file) << 44 | u64::from(self.function) << 24 | u64::from(self.line & LOW_24)
    }

    pub fn unpack(bits: u64) -> Option<Self> {
        let function = (bits >> 24) as u32 & 0xf_ffff;
        (bits != 0).then_some(Self {
            file: (bits >> 44) as u32,
            function,
            line: bits as u32 & LOW_24,
        })
    }
}

/// A driver function and the stack that called it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub function: u16,
    /// A row of the stacks, or zero.
    pub stack: u32,
    /// A row of the origins, or zero.
    pub origin: u32,
}

impl Site {
    /// For a stack that is in no call.
    pub const NO_FUNCTION: u16 = u16::MAX - 1;
    /// For a call of libc's `dlclose`.
    pub const DLCLOSE: u16 = u16::MAX - 2;
    /// For whatever PyTorch's backward pass allocates. It has no stack.
    pub const BACKWARD_PASS: u16 = u16::MAX - 3;

    pub fn store(site: Option<Self>, cell: &AtomicU64) {
        cell.store(site.map_or(0, Self::pack), Relaxed);
    }

    pub fn load(cell: &AtomicU64) -> Option<Self> {
        Self::unpack(cell.load(Relaxed))
    }

    /// The site as one word, which is never zero.
    pub fn pack(self) -> u64 {
        (u64::from(self.function) + 1) << 48 | u64::from(self.origin) << 24 | u64::from(self.stack)
    }

    pub fn unpack(bits: u64) -> Option<Self> {
        let function = (bits >> 48).checked_sub(1)? as u16;
        Some(Self { function, stack: bits as u32 & LOW_24, origin: (bits >> 24) as u32 & LOW_24 })
    }
}

/// An instruction, named in a way that outlives the process's address space.
#[derive(Clone, Copy)]
pub struct Frame {
    /// A row of the images, or zero for code that is in no file.
    pub image: u32,
    /// The address as the image's own symbols count it.
    pub offset: u64,
}

impl Frame {
    const OFFSET_BITS: u32 = 48;

    pub fn pack(self) -> u64 {
        u64::from(self.image) << Self::OFFSET_BITS | self.offset & ((1 << Self::OFFSET_BITS) - 1)
    }

    pub fn unpack(bits: u64) -> Option<Self> {
        let image = (bits >> Self::OFFSET_BITS) as u32;
        let offset = bits & ((1 << Self::OFFSET_BITS) - 1);
        (bits != 0).then_some(Self { image, offset })
    }
}
