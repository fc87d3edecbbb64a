//! Steps on the rarer kinds of memory, each small and large, and a build from the disk cache.

use std::fs;
use std::path::Path;
use std::time::Duration;

use lastcall::{Feature, Program};
use testkit::Scratch;

use super::Api;
use super::ours::Ours;
use crate::measure::{compare, time, timed};

/// All work goes to queue 0. A square has `side` elements of four bytes in each row and column. In a
/// buffer, it is the left half of an array that is twice as wide.
pub trait Kinds: Api {
    type Unified;
    type Image;

    /// It is zeroed.
    fn unified(&self, bytes: usize) -> Self::Unified;
    /// Returns once the driver has the memory back.
    fn free_unified(&self, memory: Self::Unified);
    /// Maps it all, adds one to its first byte, and gives it back.
    fn touch_unified(&self, memory: &mut Self::Unified, bytes: usize);
    fn write_square(&self, to: &mut Self::Buffer, side: usize, data: &[u8]);
    fn read_square(&self, from: &Self::Buffer, side: usize) -> Vec<u8>;
    fn image(&self, side: usize) -> Self::Image;
    fn write_image(&self, to: &mut Self::Image, side: usize, data: &[u8]);
    fn read_image(&self, from: &Self::Image, side: usize) -> Vec<u8>;
    /// The time to make a program and its kernel from what is stored in `folder`.
    fn load(&self, folder: &Path) -> Duration;
}

pub fn run(raw: &impl Kinds, ours: &Ours, program: &Program) {
    let device = ours.context.device();
    for (size, side, rounds) in [("4 KiB", 32, 101), ("16 MiB", 2048, 9)] {
        macro_rules! compare_step {
            ($title:literal, $step:ident) => {
                let (mut raw_step, mut our_step) = ($step(raw, side), $step(ours, side));
                let sides =
                    &mut [("raw driver", &mut raw_step as _), ("lastcall", &mut our_step as _)];
                compare(&format!("{}, {size}", $title), rounds, 1, sides);
            };
        }
        compare_step!("write a rectangle", write_rectangle);
        compare_step!("download a rectangle", download_rectangle);
        if device.supports(Feature::Images) {
            compare_step!("write an image", write_image);
            compare_step!("download an image", download_image);
        }
        if device.supports(Feature::UnifiedMemory) {
            compare_step!("allocate unified memory", allocate_unified);
            compare_step!("a mapping of unified memory", map_unified);
        }
    }

    let scratch = Scratch::new();
    let binary = program.binary().unwrap();
    // An OpenCL export has a header of 32 bytes, and three parts before the driver's binary.
    let bare = match binary.starts_with(b"lastcall-opencl") {
        true => binary[32..].splitn(4, |&byte| byte == 0).last().unwrap(),
        false => &binary,
    };
    fs::write(scratch.path().join("bare"), bare).unwrap();
    compare(
        "a cached build",
        21,
        1,
        &mut [
            ("raw driver", &mut || raw.load(scratch.path())),
            ("lastcall", &mut || ours.load(scratch.path())),
        ],
    );
}

fn write_rectangle(api: &impl Kinds, side: usize) -> impl FnMut() -> Duration {
    let (mut buffer, data) = (api.alloc(0, 8 * side * side), vec![1; 4 * side * side]);
    move || time(1, || api.write_square(&mut buffer, side, &data)) + time(1, || api.finish(0))
}

fn download_rectangle(api: &impl Kinds, side: usize) -> impl FnMut() -> Duration {
    let buffer = api.alloc(0, 8 * side * side);
    move || time(1, || drop(api.read_square(&buffer, side)))
}

fn write_image(api: &impl Kinds, side: usize) -> impl FnMut() -> Duration {
    let (mut image, data) = (api.image(side), vec![1; 4 * side * side]);
    move || time(1, || api.write_image(&mut image, side, &data)) + time(1, || api.finish(0))
}

fn download_image(api: &impl Kinds, side: usize) -> impl FnMut() -> Duration {
    let image = api.image(side);
    move || time(1, || drop(api.read_image(&image, side)))
}

fn allocate_unified(api: &impl Kinds, side: usize) -> impl FnMut() -> Duration {
    move || {
        let (memory, allocated) = timed(|| api.unified(4 * side * side));
        let zeroed = time(1, || api.finish(0));
        api.free_unified(memory);
        allocated + zeroed
    }
}

fn map_unified(api: &impl Kinds, side: usize) -> impl FnMut() -> Duration {
    let bytes = 4 * side * side;
    let mut memory = api.unified(bytes);
    move || time(1, || api.touch_unified(&mut memory, bytes)) + time(1, || api.finish(0))
}
