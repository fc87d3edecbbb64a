//! Images, which CUDA calls arrays. "Live" is meant as in the `driver` module.
//!
//! A kernel reaches an array through a surface object, or samples it through a texture object.

use std::collections::HashMap;
use std::ffi::{c_int, c_uint};
use std::ptr;
use std::sync::{Mutex, PoisonError};

use super::context::Context;
use super::driver::CudaDriver;
use super::rect::{RectCopy, Side};
use super::sys::{CUarray, address, code, cu, erase, value};
use crate::backend::{
    Allocation, At, Channel, Coordinates, Direction, Driver, DriverError, Edge, Filter, Host,
    ImageMemory, ImageShape, Images, PixelFormat, RawMemory, RawQueue, Result, Sampling, Started,
};

/// `CUDA_ARRAY3D_DESCRIPTOR`.
#[repr(C)]
struct ArrayDescription {
    /// A dimension that it lacks is 0.
    size: [usize; 3],
    format: c_uint,
    channels: c_uint,
    flags: c_uint,
}

/// `CUDA_RESOURCE_DESC`.
#[derive(Default)]
#[repr(C)]
struct ResourceDescription {
    kind: c_uint,
    array: usize,
    rest_of_union: [c_int; 30],
    flags: c_uint,
}

impl ResourceDescription {
    fn of(array: usize) -> Self {
        Self { kind: value::RESOURCE_TYPE_ARRAY, array, ..Self::default() }
    }
}

/// `CUDA_TEXTURE_DESC`.
#[repr(C)]
struct TextureDescription {
    edges: [c_uint; 3],
    filter: c_uint,
    flags: c_uint,
    /// Anisotropy, mipmaps, the border's colour, and reserved words.
    zeros: [c_int; 21],
}

impl Images for CudaDriver {
    fn image_formats(&self) -> Result<Vec<PixelFormat>> {
        Ok(PixelFormat::all().collect())
    }

    fn new_image(&self, shape: ImageShape) -> Result<Box<dyn ImageMemory>> {
        let (channels, channel) = shape.format.channels();
        let mut size = shape.size;
        size[shape.dimensions as usize..].fill(0);
        let description = ArrayDescription {
            size,
            // The values of `CUarray_format`.
            format: match channel {
                Channel::U8 | Channel::Unorm8 => 0x01,
                Channel::U16 | Channel::Unorm16 => 0x02,
                Channel::U32 => 0x03,
                Channel::I8 => 0x08,
                Channel::I16 => 0x09,
                Channel::I32 => 0x0a,
                Channel::F16 => 0x10,
                Channel::F32 => 0x20,
            },
            channels: channels as c_uint,
            flags: value::ARRAY3D_SURFACE_LDST,
        };
        let (_bound, mut array) = (self.context.bind()?, ptr::null_mut());
        // SAFETY: both pointers are valid.
        match unsafe { cu!(cuArray3DCreate_v2(&mut array, erase(&description))) } {
            Err(error) if error.code == code::INVALID_VALUE => {
                return Err(DriverError::invalid("the device has no image of that size"));
            }
            result => result?,
        }
        let mut surface = 0;
        let resource = ResourceDescription::of(array as usize);
        // SAFETY: the array was just made, and nothing else has it.
        unsafe {
            cu!(cuSurfObjectCreate(&mut surface, erase(&resource)))
                .inspect_err(|_| self.keep_failure(cu!(cuArrayDestroy(array))))?;
        }
        Ok(Box::new(Array {
            context: self.context,
            raw: array as usize,
            format: shape.format,
            surface,
            textures: Mutex::default(),
        }))
    }

    fn new_sampler(&self, _: Sampling) -> Result<Option<Box<dyn Allocation>>> {
        Ok(None)
    }
}

struct Array {
    context: Context,
    raw: usize,
    format: PixelFormat,
    surface: u64,
    textures: Mutex<HashMap<Sampling, u64>>,
}

impl Array {
    fn in_bytes(&self, mut origin: [usize; 3], mut size: [usize; 3]) -> (Side, [usize; 3]) {
        origin[0] *= self.format.bytes();
        size[0] *= self.format.bytes();
        (Side::array(self.raw, origin), size)
    }

    fn new_texture(&self, sampling: Sampling) -> Result<u64> {
        use Channel::{F16, F32, Unorm8, Unorm16};
        let is_float = matches!(self.format.channels().1, Unorm8 | Unorm16 | F16 | F32);
        if sampling.filter == Filter::Linear && !is_float {
            return Err(DriverError::invalid("an image of integers has no linear filter"));
        }
        // The values of `CUaddress_mode` and `CUfilter_mode`.
        let edge = match sampling.edge {
            Edge::Repeat => 0,
            Edge::Clamp => 1,
            Edge::Mirror => 2,
            Edge::Zero => 3,
        };
        let filter = c_uint::from(sampling.filter == Filter::Linear);
        let mut flags = if is_float { 0 } else { value::TRSF_READ_AS_INTEGER };
        if sampling.coordinates == Coordinates::Normalized {
            flags |= value::TRSF_NORMALIZED_COORDINATES;
        }
        let description = TextureDescription { edges: [edge; 3], filter, flags, zeros: [0; 21] };
        let resource = ResourceDescription::of(self.raw);
        let (_bound, mut texture) = (self.context.bind()?, 0);
        // SAFETY: the array is live, the pointers are valid, and the view may be null.
        unsafe {
            cu!(cuTexObjectCreate(&mut texture, erase(&resource), erase(&description), ptr::null()))
        }?;
        Ok(texture)
    }
}

impl ImageMemory for Array {
    fn texture(&self, sampling: Sampling) -> Result<usize> {
        let mut textures = self.textures.lock().unwrap_or_else(PoisonError::into_inner);
        let texture = match textures.get(&sampling) {
            Some(&texture) => texture,
            None => self.new_texture(sampling)?,
        };
        textures.insert(sampling, texture);
        Ok(texture as usize)
    }

    unsafe fn copy(
        &self,
        queue: &RawQueue,
        direction: Direction,
        memory: At,
        origin: [usize; 3],
        size: [usize; 3],
    ) -> Result<()> {
        let (image, size) = self.in_bytes(origin, size);
        let memory = Side::memory(address(memory), size[0], size[1]);
        // SAFETY: the objects are live, and the caller vouches for the box.
        unsafe { RectCopy::new(image, direction, memory, size).start(&self.context, queue) }
            .map(drop)
    }

    unsafe fn copy_host(
        &self,
        queue: &RawQueue,
        host: Host,
        origin: [usize; 3],
        size: [usize; 3],
    ) -> Result<Started> {
        let (image, size) = self.in_bytes(origin, size);
        // SAFETY: the objects are live, and the caller vouches for the box.
        unsafe { RectCopy::with_host(image, host, size).start(&self.context, queue) }
    }
}

impl Allocation for Array {
    fn raw(&self) -> RawMemory {
        RawMemory(self.surface as usize)
    }

    fn release(self: Box<Self>) -> Result<()> {
        let _bound = self.context.bind_unseen()?;
        let textures = self.textures.into_inner().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: all are live and idle, and this is their node's release. Every step is taken, so
        // that one failure leaks one object at most.
        unsafe {
            let mut outcome = cu!(cuSurfObjectDestroy(self.surface));
            for texture in textures.into_values() {
                outcome = outcome.and(cu!(cuTexObjectDestroy(texture)));
            }
            outcome.and(cu!(cuArrayDestroy(self.raw as CUarray)))
        }
    }
}
