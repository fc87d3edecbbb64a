//! One of each rarer kind of object, made and used.

use std::any::Any;

use lastcall::{
    Backend, Channel, Context, Coordinates, Edge, Feature, Filter, Grid, PixelFormat, Rect, Result,
    Source,
};

const KERNELS: &str = include_str!("images.c");

/// Returns the objects, whose work may still be running. It checks each value that it reads.
pub fn use_every_kind(context: &Context) -> Result<Vec<Box<dyn Any>>> {
    let device = context.device();
    let queue = context.new_queue()?;
    let mut kept: Vec<Box<dyn Any>> = Vec::new();

    let mut data = match device.supports(Feature::UnifiedMemory) {
        true => queue.alloc_unified::<f32>(4)?,
        false => queue.alloc_zeroed(4)?,
    };
    let mut part = data.split_off(2)?;
    let mut mapped = queue.map_mut(&mut data)?;
    mapped.copy_from_slice(&[1.0, 2.0]);
    mapped.unmap()?;
    queue.copy_rect(&data, Rect::new(1, 1), &mut part, Rect::new(1, 1))?;
    assert_eq!(queue.download(&part)?, [0.0, 2.0]);

    let with_variable = format!("{KERNELS}__constant__ float one = 1;");
    let program = context.build(Source::new().opencl_c(KERNELS).cuda_c(with_variable))?;
    if device.backend() == Backend::Cuda {
        let (one, mut exportable) = (program.global::<f32>("one")?, queue.alloc_exportable(1)?);
        queue.copy(&one, &mut exportable)?;
        kept.extend([one, exportable].map(|it| Box::new(it) as _));
    }
    if device.supports(Feature::Images) {
        let mut image = queue.alloc_image((2, 1), PixelFormat::R(Channel::F32))?;
        queue.copy_to_image(&data, &mut image, Rect::sized(2))?;
        let sampler = context.new_sampler(Filter::Linear, Edge::Clamp, Coordinates::Pixels)?;
        let args = (&image, &sampler, 1f32, 0.5f32, &mut data);
        // SAFETY: these are the kernel's parameters, and it writes one float.
        unsafe { queue.launch(&program.kernel("probe")?, Grid::exact(1), args) }?;
        kept.push(Box::new((image, sampler)));
    }
    kept.push(Box::new((data.into_view(), part)));
    Ok(kept)
}
