//! The facts about a device that its contexts go by.

use std::ffi::c_int;

use super::sys::CUdevice;

/// What a context needs to know of its device.
#[derive(Clone, Copy)]
pub(super) struct Traits {
    pub(super) device: CUdevice,
    /// The newest CUDA that the driver runs, as 1000 × major + 10 × minor.
    pub(super) cuda_version: c_int,
    /// The compute capability, as 10 × major + minor.
    pub(super) architecture: c_int,
    pub(super) has_pools: bool,
    pub(super) warp_size: u32,
    pub(super) max_local_bytes: c_int,
}

/// Splits 10 × major + minor.
pub(super) fn version(number: c_int) -> (u32, u32) {
    (number.unsigned_abs() / 10, number.unsigned_abs() % 10)
}
