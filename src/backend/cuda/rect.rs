//! `CUDA_MEMCPY3D`, which describes a copy of a box.

use std::ffi::c_uint;

use super::sys::{CUdeviceptr, value};

#[repr(C)]
pub(super) struct RectCopy {
    pub(super) from: Side,
    pub(super) to: Side,
    /// Bytes in a row, rows, and slices.
    pub(super) size: [usize; 3],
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

    /// The first of `origin` counts bytes.
    pub(super) fn array(array: usize, origin: [usize; 3]) -> Self {
        Self { memory_type: value::MEMORYTYPE_ARRAY, array, origin, ..Self::default() }
    }
}
