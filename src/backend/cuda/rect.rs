//! `CUDA_MEMCPY3D`, which describes a copy of a box.

use std::ffi::c_uint;

use super::context::Context;
use super::sys::{CUdeviceptr, address, cu, erase, stream, value};
use crate::backend::{Direction, Host, Pitched, RawQueue, Result, Started};

#[repr(C)]
pub(super) struct RectCopy {
    pub(super) from: Side,
    pub(super) to: Side,
    /// Bytes in a row, rows, and slices.
    pub(super) size: [usize; 3],
}

impl RectCopy {
    pub(super) fn new(own: Side, direction: Direction, other: Side, size: [usize; 3]) -> Self {
        match direction {
            Direction::In => Self { from: other, to: own, size },
            Direction::Out => Self { from: own, to: other, size },
        }
    }

    pub(super) fn with_host(own: Side, host: Host, size: [usize; 3]) -> Self {
        Self::new(own, host.direction, Side::host(host.start, size), size)
    }

    /// # Safety
    ///
    /// The queue and both sides must be unreleased, and the box in bounds on both.
    pub(super) unsafe fn start(&self, context: &Context, queue: &RawQueue) -> Result<Started> {
        let _bound = context.bind()?;
        // SAFETY: the contract is the caller's.
        unsafe { cu!(cuMemcpy3DAsync_v2(erase(self), stream(queue))) }?;
        Ok(Started::Running(None))
    }
}

#[derive(Default)]
#[repr(C)]
pub(super) struct Side {
    origin: [usize; 3],
    level: usize,
    memory_type: c_uint,
    host: usize,
    device: CUdeviceptr,
    array: usize,
    reserved: usize,
    row_bytes: usize,
    rows_in_slice: usize,
}

impl Side {
    pub(super) fn memory(device: CUdeviceptr, row_bytes: usize, rows_in_slice: usize) -> Self {
        let memory_type = value::MEMORYTYPE_DEVICE;
        Self { memory_type, device, row_bytes, rows_in_slice, ..Self::default() }
    }

    /// Memory of the host's that holds a box of `size` without gaps.
    fn host(start: *mut u8, [row_bytes, rows_in_slice, _]: [usize; 3]) -> Self {
        let memory_type = value::MEMORYTYPE_HOST;
        Self { memory_type, host: start as usize, row_bytes, rows_in_slice, ..Self::default() }
    }

    pub(super) fn pitched(side: Pitched) -> Self {
        Self::memory(address(side.at), side.row_bytes, side.rows_in_slice)
    }

    /// The first of `origin` counts bytes.
    pub(super) fn array(array: usize, origin: [usize; 3]) -> Self {
        Self { memory_type: value::MEMORYTYPE_ARRAY, array, origin, ..Self::default() }
    }
}
