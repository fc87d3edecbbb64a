//! Images and samplers: how they are described, and what a driver does with them.

use super::{Allocation, At, Direction, Host, RawQueue, Result, Started};

/// The type of each channel of a pixel.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "most are named after their Rust types")]
pub enum Channel {
    U8,
    U16,
    U32,
    I8,
    I16,
    I32,
    /// A `u8` that a kernel samples as a float from 0 to 1.
    Unorm8,
    /// A `u16` that a kernel samples as a float from 0 to 1.
    Unorm16,
    F16,
    F32,
}

/// The layout of a pixel: one, two or four channels of one type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum PixelFormat {
    /// One channel.
    R(Channel),
    /// Two channels.
    Rg(Channel),
    /// Four channels.
    Rgba(Channel),
}

impl PixelFormat {
    /// The size of a pixel.
    pub fn bytes(self) -> usize {
        use Channel::*;
        let (count, channel) = self.channels();
        count
            * match channel {
                U8 | I8 | Unorm8 => 1,
                U16 | I16 | Unorm16 | F16 => 2,
                U32 | I32 | F32 => 4,
            }
    }

    pub(super) fn channels(self) -> (usize, Channel) {
        match self {
            Self::R(channel) => (1, channel),
            Self::Rg(channel) => (2, channel),
            Self::Rgba(channel) => (4, channel),
        }
    }

    pub(super) fn all() -> impl Iterator<Item = Self> {
        use Channel::*;
        let channels = [U8, U16, U32, I8, I16, I32, Unorm8, Unorm16, F16, F32];
        [Self::R, Self::Rg, Self::Rgba].into_iter().flat_map(move |order| channels.map(order))
    }
}

/// What a sampler returns between the centres of pixels.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Filter {
    /// The nearest pixel.
    Nearest,
    /// A blend of the pixels around. The kernel must sample the channels as floats.
    Linear,
}

/// What a sampler returns outside the image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Edge {
    /// The nearest pixel of the edge.
    Clamp,
    /// Zero.
    Zero,
    /// The image again. It needs normalized coordinates.
    Repeat,
    /// The image again, mirrored each time. It needs normalized coordinates.
    Mirror,
}

/// The unit of the coordinates that a kernel gives a sampler.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Coordinates {
    /// Pixels.
    Pixels,
    /// The image's size, so that it spans 0 to 1.
    Normalized,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Sampling {
    pub(crate) filter: Filter,
    pub(crate) edge: Edge,
    pub(crate) coordinates: Coordinates,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct ImageShape {
    pub(crate) format: PixelFormat,
    pub(crate) dimensions: u32,
    /// None is 0.
    pub(crate) size: [usize; 3],
}

/// The caller has seen that the device has [images](super::Feature::Images).
pub(crate) trait Images {
    /// The formats of two-dimensional images that kernels can read or write.
    fn image_formats(&self) -> Result<Vec<PixelFormat>>;
    fn new_image(&self, shape: ImageShape) -> Result<Box<dyn ImageMemory>>;
    /// `None` if a sampler is no object of its own, but part of an image's [texture](ImageMemory::texture).
    fn new_sampler(&self, sampling: Sampling) -> Result<Option<Box<dyn Allocation>>>;
}

/// Its [`raw`](Allocation::raw) is what a kernel is given to read or write pixels.
pub(crate) trait ImageMemory: Allocation {
    /// What a kernel is given to sample it. It lasts as long as the image.
    fn texture(&self, sampling: Sampling) -> Result<usize>;
    /// Copies between a box of pixels, and memory where they lie without gaps.
    ///
    /// # Safety
    ///
    /// The box must be in bounds on both sides, and not empty.
    unsafe fn copy(
        &self,
        queue: &RawQueue,
        direction: Direction,
        memory: At,
        origin: [usize; 3],
        size: [usize; 3],
    ) -> Result<()>;
    /// As [`Self::copy`], with memory of the host's.
    ///
    /// # Safety
    ///
    /// As for [`Copies::copy_host_rect`](super::Copies::copy_host_rect).
    unsafe fn copy_host(
        &self,
        queue: &RawQueue,
        host: Host,
        origin: [usize; 3],
        size: [usize; 3],
    ) -> Result<Started>;
}
