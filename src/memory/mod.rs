//! Buffers, images and pinned memory, their ranges, and the copies between them.

pub(crate) mod buffer;
pub(crate) mod copy;
pub(crate) mod export;
pub(crate) mod image;
pub(crate) mod mapping;
pub(crate) mod node;
pub(crate) mod pinned;
pub(crate) mod region;
pub(crate) mod slice;
pub(crate) mod view;
