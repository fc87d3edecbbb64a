//! The facts about a device and its driver that its contexts go by.

use std::sync::Arc;

use super::sys::Api;

/// What a context needs to know of its device.
#[derive(Clone)]
pub(super) struct Traits {
    pub(super) api: Api,
    pub(super) device: usize,
    /// A sub-buffer must start at a multiple of this many bytes. `None` if none may be made.
    pub(super) sub_buffer_alignment: Option<usize>,
    /// rusticl ends a word of the options at a quote, and crashes on the piece that is left.
    pub(super) splits_options_at_quotes: bool,
    /// On NVIDIA's driver a marker also waits for the kernels that other queues are running.
    pub(super) has_slow_markers: bool,
    /// NVIDIA's driver hands a copy with ordinary host memory to a thread, unless the call blocks.
    /// That takes ten times as long.
    pub(super) prefers_blocking_copies: bool,
    /// NVIDIA's driver cuts the length of a box's rows down to 32 bits, and reports no error.
    pub(super) has_32_bit_rows: bool,
    pub(super) max_allocation: u64,
    pub(super) max_group_threads: usize,
    /// The [identity](crate::backend::compiler::Compiler::identity) of its compiler.
    pub(super) compiler: Arc<str>,
    pub(super) name: Arc<str>,
    pub(super) driver_version: Arc<str>,
}
