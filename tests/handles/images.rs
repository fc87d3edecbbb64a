//! Images and samplers.

use lastcall::{Channel, Coordinates, Edge, Feature, Filter, Grid, Image, PixelFormat, Rect};
use testkit::{Case, case, cases};

use crate::rig::{self, Rig, refused};

const FLOAT: PixelFormat = PixelFormat::R(Channel::F32);
const BYTES: PixelFormat = PixelFormat::Rgba(Channel::U8);

pub fn all() -> Vec<Case> {
    let mut all = cases![
        pixels_round_trip_in_each_dimension,
        every_listed_format_makes_an_image,
        samplers_filter_what_a_kernel_painted,
        recording_keeps_its_image_and_sampler,
        bad_image_is_refused,
    ];
    all.push(case!(sampler_must_follow_its_image).cuda());
    all
}

fn with_images() -> Option<Rig> {
    let rig = Rig::new();
    rig.has(Feature::Images, || rig.queue.alloc_image::<f32>(1, FLOAT)).then_some(rig)
}

fn program(rig: &Rig) -> lastcall::Program {
    rig.context.build(rig::source(include_str!("../rig/images.c"))).unwrap()
}

/// Four by two pixels, each its column plus ten times its row.
fn painted(rig: &Rig) -> Image<f32> {
    let mut image = rig.queue.alloc_image((4, 2), FLOAT).unwrap();
    let paint = program(rig).kernel("paint").unwrap();
    // SAFETY: the kernel takes an image of floats, and has a thread for each pixel.
    unsafe { rig.context.new_queue().unwrap().launch(&paint, Grid::exact((4, 2)), (&mut image,)) }
        .unwrap();
    image
}

fn pixels_round_trip_in_each_dimension() {
    let Some(rig) = with_images() else { return };
    let queue = &rig.queue;
    let images = [
        queue.alloc_image::<[u8; 4]>(12, BYTES),
        queue.alloc_image((4, 3), BYTES),
        queue.alloc_image((3, 2, 2), BYTES),
    ];
    for mut image in images.map(Result::unwrap) {
        let all = image.rect();
        assert_eq!(queue.download_image(&image, all).unwrap(), [[0; 4]; 12]);
        let mut pixels = Vec::from_iter((0..12).map(|at| [at, 1, 2, 3]));
        queue.write_image(&mut image, all, &pixels).unwrap();
        let last = Rect::new(image.size().map(|size| size - 1), 1);
        queue.fill_image(&mut image, last, [9; 4]).unwrap();
        pixels[11] = [9; 4];
        assert_eq!(queue.download_image(&image, all).unwrap(), pixels);

        let mut two = queue.alloc_zeroed(3).unwrap();
        queue.copy_from_image(&image, Rect::new(1, 2), two.slice_mut(1..).unwrap()).unwrap();
        assert_eq!(queue.download(&two).unwrap(), [[0; 4], pixels[1], pixels[2]]);
    }
}

fn every_listed_format_makes_an_image() {
    fn round_trip<const BYTES: usize>(rig: &Rig, format: PixelFormat) {
        let mut image = rig.queue.alloc_image((2, 1), format).unwrap();
        rig.queue.fill_image(&mut image, Rect::new(1, 1), [1u8; BYTES]).unwrap();
        let pixels = rig.queue.download_image(&image, image.rect()).unwrap();
        assert_eq!(pixels, [[0; BYTES], [1; BYTES]], "{format:?}");
    }
    let Some(rig) = with_images() else { return };
    let formats = rig.context.image_formats().unwrap();
    assert!(formats.contains(&BYTES), "{formats:?}");
    for format in formats {
        match format.bytes() {
            1 => round_trip::<1>(&rig, format),
            2 => round_trip::<2>(&rig, format),
            4 => round_trip::<4>(&rig, format),
            8 => round_trip::<8>(&rig, format),
            _ => round_trip::<16>(&rig, format),
        }
    }
}

fn samplers_filter_what_a_kernel_painted() {
    use Coordinates::{Normalized, Pixels};
    let Some(rig) = with_images() else { return };
    let (image, probe) = (painted(&rig), program(&rig).kernel("probe").unwrap());
    let mut value = rig.queue.alloc_zeroed::<f32>(1).unwrap();
    for (filter, edge, coordinates, x, y, expected) in [
        (Filter::Nearest, Edge::Clamp, Pixels, 2.5f32, 1.5f32, 12.0),
        (Filter::Nearest, Edge::Clamp, Pixels, 9.5, 0.5, 3.0),
        (Filter::Nearest, Edge::Zero, Pixels, 9.5, 1.5, 0.0),
        (Filter::Linear, Edge::Clamp, Pixels, 2.0, 1.0, 6.5),
        (Filter::Nearest, Edge::Repeat, Normalized, 1.375, 0.75, 11.0),
        (Filter::Nearest, Edge::Mirror, Normalized, 1.375, 0.75, 12.0),
    ] {
        let sampler = rig.context.new_sampler(filter, edge, coordinates).unwrap();
        // SAFETY: these are the kernel's parameters, and it writes one float.
        unsafe { rig.queue.launch(&probe, Grid::exact(1), (&image, &sampler, x, y, &mut value)) }
            .unwrap();
        drop(sampler);
        assert_eq!(rig.queue.download(&value).unwrap(), [expected], "{filter:?} {edge:?}");
    }
}

fn recording_keeps_its_image_and_sampler() {
    let Some(rig) = with_images() else { return };
    let mut value = rig.queue.alloc_zeroed::<f32>(1).unwrap();
    let mut recorder = rig.context.new_recorder();
    {
        let sampler =
            rig.context.new_sampler(Filter::Nearest, Edge::Clamp, Coordinates::Pixels).unwrap();
        let args = (&painted(&rig), &sampler, 3.5f32, 1.5f32, &mut value);
        // SAFETY: these are the kernel's parameters, and it writes one float.
        unsafe { recorder.launch(&program(&rig).kernel("probe").unwrap(), Grid::exact(1), args) }
            .unwrap();
    }
    let recording = recorder.finish().unwrap();
    assert!(rig.runtime.collect());
    rig.queue.replay(&recording).unwrap();
    assert_eq!(rig.queue.download(&value).unwrap(), [13.0]);
}

fn bad_image_is_refused() {
    let Some(rig) = with_images() else { return };
    let queue = &rig.queue;
    refused(queue.alloc_image::<u8>((2, 2), BYTES), &["has 4 byte(s), and the type 1"]);
    refused(queue.alloc_image::<u32>((2, 0), BYTES), &["no image has the size [2, 0, 1]"]);
    refused(queue.alloc_image::<u32>((1 << 22, 1), BYTES), &["no image of that size"]);
    let mut image = queue.alloc_image::<u32>((2, 2), BYTES).unwrap().with_label("frame");
    refused(
        queue.download_image(&image, Rect::new((1, 1), (2, 1))),
        &["\"frame\"", "out of bounds"],
    );
    refused(queue.write_image(&mut image, Rect::sized((2, 2)), &[0; 3]), &["3 elements"]);
    refused(
        rig.context.new_sampler(Filter::Nearest, Edge::Repeat, Coordinates::Pixels),
        &["normalized"],
    );
    let other = Rig::on(&rig.runtime, rig.context.device());
    refused(other.queue.download_image(&image, image.rect()), &["the image \"frame\" belongs"]);
}

fn sampler_must_follow_its_image() {
    let rig = Rig::new();
    let (image, probe) = (painted(&rig), program(&rig).kernel("probe").unwrap());
    let sampler =
        rig.context.new_sampler(Filter::Linear, Edge::Clamp, Coordinates::Pixels).unwrap();
    let integers = rig.queue.alloc_image::<u32>((2, 2), BYTES).unwrap();
    let mut value = rig.queue.alloc_zeroed::<f32>(1).unwrap();
    // SAFETY: both launches are refused.
    unsafe {
        let args = (&sampler, &image, 0f32, 0f32, &mut value);
        refused(rig.queue.launch(&probe, Grid::exact(1), args), &["just after the `&Image`"]);
        let args = (&integers, &sampler, 0f32, 0f32, &mut value);
        refused(rig.queue.launch(&probe, Grid::exact(1), args), &["no linear filter"]);
    }
}
