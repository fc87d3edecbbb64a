//! Images and samplers. "Live" is meant as in the `driver` module.

use std::ptr::{null, null_mut};

use opencl3::device::*;
use opencl3::memory::*;
use opencl3::types::{cl_image_desc, cl_image_format};

use super::driver::OpenClDriver;
use super::memory::as_shortage;
use super::sys::{Api, Object, cl, create, info};
use crate::backend::{
    Allocation, At, Channel, Coordinates, Direction, DriverError, Edge, Filter, Host, ImageMemory,
    ImageShape, Images, Memory, PixelFormat, RawMemory, RawQueue, Result, Sampling, Started,
};

/// More than the specification's orders and types make together.
const MOST_FORMATS: usize = 1024;

/// The two fields of a `cl_image_format`.
fn codes(format: PixelFormat) -> [u32; 2] {
    let (order, channel) = match format {
        PixelFormat::R(channel) => (CL_R, channel),
        PixelFormat::Rg(channel) => (CL_RG, channel),
        PixelFormat::Rgba(channel) => (CL_RGBA, channel),
    };
    let data_type = match channel {
        Channel::U8 => CL_UNSIGNED_INT8,
        Channel::U16 => CL_UNSIGNED_INT16,
        Channel::U32 => CL_UNSIGNED_INT32,
        Channel::I8 => CL_SIGNED_INT8,
        Channel::I16 => CL_SIGNED_INT16,
        Channel::I32 => CL_SIGNED_INT32,
        Channel::Unorm8 => CL_UNORM_INT8,
        Channel::Unorm16 => CL_UNORM_INT16,
        Channel::F16 => CL_HALF_FLOAT,
        Channel::F32 => CL_FLOAT,
    };
    [order, data_type]
}

impl OpenClDriver {
    fn formats_of(&self, kind: u32) -> Result<Vec<PixelFormat>> {
        let mut found = vec![[0u32; 2]; MOST_FORMATS];
        let (context, flags) = (self.context as Object, CL_MEM_READ_WRITE);
        let (room, to) = (MOST_FORMATS as u32, found.as_mut_ptr().cast());
        // SAFETY: the context is live, and the list has the room that is stated.
        unsafe {
            cl!(self.api, clGetSupportedImageFormats(context, flags, kind, room, to, &mut 0))
        }?;
        Ok(PixelFormat::all().filter(|&format| found.contains(&codes(format))).collect())
    }
}

impl Images for OpenClDriver {
    fn image_formats(&self) -> Result<Vec<PixelFormat>> {
        self.formats_of(CL_MEM_OBJECT_IMAGE2D)
    }

    fn new_image(&self, shape: ImageShape) -> Result<Box<dyn ImageMemory>> {
        let flat = [CL_DEVICE_IMAGE2D_MAX_WIDTH, CL_DEVICE_IMAGE2D_MAX_HEIGHT];
        let deep = [
            CL_DEVICE_IMAGE3D_MAX_WIDTH,
            CL_DEVICE_IMAGE3D_MAX_HEIGHT,
            CL_DEVICE_IMAGE3D_MAX_DEPTH,
        ];
        let (image_type, limits) = match shape.dimensions {
            1 => (CL_MEM_OBJECT_IMAGE1D, &flat[..1]),
            2 => (CL_MEM_OBJECT_IMAGE2D, &flat[..]),
            _ => (CL_MEM_OBJECT_IMAGE3D, &deep[..]),
        };
        // PoCL refuses an image that is too large with a code that means something else.
        for (&size, &limit) in shape.size.iter().zip(limits) {
            // SAFETY: the context has this device.
            let most: usize =
                unsafe { info!(self.api, clGetDeviceInfo(self.traits.device as Object, limit)) }?;
            if size > most {
                return Err(DriverError::invalid("the device has no image of that size"));
            }
        }
        if !self.formats_of(image_type)?.contains(&shape.format) {
            return Err(DriverError::unsupported(
                "the device lacks that format; see `Context::image_formats`",
            ));
        }
        let [image_channel_order, image_channel_data_type] = codes(shape.format);
        let format = cl_image_format { image_channel_order, image_channel_data_type };
        let [image_width, image_height, image_depth] = shape.size;
        let description = cl_image_desc {
            image_type,
            image_width,
            image_height,
            image_depth,
            image_array_size: 1,
            image_row_pitch: 0,
            image_slice_pitch: 0,
            num_mip_levels: 0,
            num_samples: 0,
            buffer: null_mut(),
        };
        let (context, flags) = (self.context as Object, CL_MEM_READ_WRITE);
        // SAFETY: the context is live, both descriptions are valid, and no host pointer is passed.
        let raw = unsafe {
            create!(self.api, clCreateImage(context, flags, &format, &description, null_mut()))
        };
        Ok(Box::new(Image { driver: self.clone(), raw: raw.map_err(as_shortage)? }))
    }

    fn new_sampler(&self, sampling: Sampling) -> Result<Option<Box<dyn Allocation>>> {
        let is_normalized = u32::from(sampling.coordinates == Coordinates::Normalized);
        let edge = match sampling.edge {
            Edge::Clamp => CL_ADDRESS_CLAMP_TO_EDGE,
            Edge::Zero => CL_ADDRESS_CLAMP,
            Edge::Repeat => CL_ADDRESS_REPEAT,
            Edge::Mirror => CL_ADDRESS_MIRRORED_REPEAT,
        };
        let filter = match sampling.filter {
            Filter::Nearest => CL_FILTER_NEAREST,
            Filter::Linear => CL_FILTER_LINEAR,
        };
        let context = self.context as Object;
        // SAFETY: the context is live.
        let raw =
            unsafe { create!(self.api, clCreateSampler(context, is_normalized, edge, filter)) }?;
        Ok(Some(Box::new(Sampler { api: self.api, raw })))
    }
}

struct Image {
    driver: OpenClDriver,
    raw: usize,
}

impl ImageMemory for Image {
    fn texture(&self, _: Sampling) -> Result<usize> {
        Ok(self.raw)
    }

    unsafe fn copy(
        &self,
        queue: &RawQueue,
        direction: Direction,
        memory: At,
        origin: [usize; 3],
        size: [usize; 3],
    ) -> Result<()> {
        let (api, on) = (self.driver.api, queue.0 as Object);
        let (image, origin, size) = (self.raw as Object, origin.as_ptr(), size.as_ptr());
        let (buffer, at) = (memory.memory.0 as Object, memory.offset);
        let (none, event) = (null(), null_mut());
        // SAFETY: the objects are live, each list has three sizes, and the caller vouches for the box.
        self.driver.submitted(queue, unsafe {
            match direction {
                Direction::In => cl!(
                    api,
                    clEnqueueCopyBufferToImage(on, buffer, image, at, origin, size, 0, none, event)
                ),
                Direction::Out => cl!(
                    api,
                    clEnqueueCopyImageToBuffer(on, image, buffer, origin, size, at, 0, none, event)
                ),
            }
        })
    }

    #[rustfmt::skip]
    unsafe fn copy_host(
        &self,
        queue: &RawQueue,
        host: Host,
        origin: [usize; 3],
        size: [usize; 3],
    ) -> Result<Started> {
        let (api, on, start) = (self.driver.api, queue.0 as Object, host.start.cast());
        let (image, origin, size) = (self.raw as Object, origin.as_ptr(), size.as_ptr());
        // SAFETY: the objects are live, each list has three sizes, and the caller vouches for the box.
        self.driver.submit_host_copy(queue, host, |blocks, event| unsafe {
            match host.direction {
                Direction::In => cl!(api, clEnqueueWriteImage(
                    on, image, blocks, origin, size, 0, 0, start, 0, null(), event
                )),
                Direction::Out => cl!(api, clEnqueueReadImage(
                    on, image, blocks, origin, size, 0, 0, start, 0, null(), event
                )),
            }
        })
    }
}

impl Allocation for Image {
    fn raw(&self) -> RawMemory {
        RawMemory(self.raw)
    }

    fn release(self: Box<Self>) -> Result<()> {
        self.driver.free(self.raw())
    }
}

struct Sampler {
    api: Api,
    raw: usize,
}

impl Allocation for Sampler {
    fn raw(&self) -> RawMemory {
        RawMemory(self.raw)
    }

    fn release(self: Box<Self>) -> Result<()> {
        // SAFETY: it is live and idle, and this is its node's release.
        unsafe { cl!(self.api, clReleaseSampler(self.raw as Object)) }
    }
}
