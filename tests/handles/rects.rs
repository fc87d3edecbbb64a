//! Copies of rectangles and boxes, against the same on the CPU.

use lastcall::Rect;
use testkit::{Case, case, cases};

use crate::rig::{Rig, refused};

pub fn all() -> Vec<Case> {
    let mut all = cases![
        box_at_the_end_of_a_range_is_in_bounds,
        large_box_is_written_in_pieces,
        box_moves_between_arrays_of_other_shapes,
        rectangle_moves_between_halves,
        bad_rectangle_is_refused
    ];
    all.push(case!(box_lies_beyond_four_gibibytes).on(&["cuda", "nvidia-opencl"]));
    all
}

/// The indices of a box's elements in an array.
fn indices(origin: [usize; 3], size: [usize; 3], [width, height, _]: [usize; 3]) -> Vec<usize> {
    let along = |axis: usize| origin[axis]..origin[axis] + size[axis];
    let rows = along(2).flat_map(|z| along(1).map(move |y| z * height + y));
    rows.flat_map(|row| along(0).map(move |x| row * width + x)).collect()
}

fn box_moves_between_arrays_of_other_shapes() {
    let rig = Rig::new();
    let (from_array, to_array) = ([5, 4, 3], [4, 3, 4]);
    let boxes = [
        ([1, 1, 1], [0, 1, 2], [4, 2, 2]),
        ([4, 3, 2], [3, 2, 3], [1, 1, 1]),
        ([0; 3], [0; 3], [2, 0, 2]),
    ];
    // A range may start in the middle of a row.
    for (skip, (from_origin, to_origin, size)) in
        [0, 3].into_iter().flat_map(|skip| boxes.map(|it| (skip, it)))
    {
        let values = Vec::from_iter(1..=60 + skip as u16);
        let from = rig.queue.upload(&values).unwrap();
        let mut to = rig.queue.alloc_zeroed::<u16>(48 + skip).unwrap();
        let from_rect = Rect::new(from_origin, size).within(from_array);
        let to_rect = Rect::new(to_origin, size).within(to_array);
        let source = from.slice(skip..).unwrap();
        rig.queue.copy_rect(source, from_rect, to.slice_mut(skip..).unwrap(), to_rect).unwrap();

        let packed = Vec::from_iter(
            indices(from_origin, size, from_array).iter().map(|at| values[skip + at]),
        );
        let mut expected = vec![0; to.len()];
        for (at, &value) in indices(to_origin, size, to_array).iter().zip(&packed) {
            expected[skip + at] = value;
        }
        assert_eq!(rig.queue.download(&to).unwrap(), expected);
        assert_eq!(rig.queue.download_rect(source, from_rect).unwrap(), packed);

        rig.queue.fill(&mut to, 0).unwrap();
        rig.queue.write_rect(to.slice_mut(skip..).unwrap(), to_rect, &packed).unwrap();
        assert_eq!(rig.queue.download(&to).unwrap(), expected);
    }
}

/// The range starts within a slice, so the buffer ends within one too.
fn box_at_the_end_of_a_range_is_in_bounds() {
    let rig = Rig::new();
    round_trip(&rig, 401, [8, 1, 1], [0; 3], [3, 1, 1]);
    round_trip(&rig, 99, [22, 7, 1], [11, 6, 0], [2, 1, 1]);
    round_trip(&rig, 964, [5, 3, 2], [3, 2, 0], [2, 1, 2]);
    round_trip(&rig, 7, [7, 6, 2], [0; 3], [7, 6, 2]);
}

fn large_box_is_written_in_pieces() {
    let rig = Rig::new();
    round_trip(&rig, 3, [1100, 1000, 2], [9, 1, 1], [1090, 999, 1]);
}

fn box_lies_beyond_four_gibibytes() {
    const FAR: usize = (1 << 30) + 16;
    let rig = Rig::new();
    round_trip(&rig, FAR, [5, 3, 2], [1, 1, 0], [4, 2, 2]);

    // Rows or slices that far apart may be refused, but must not be mistaken.
    let mut data = rig.queue.alloc_zeroed::<u32>(2 * FAR).unwrap();
    rig.queue.write(data.slice_mut(FAR..=FAR).unwrap(), &[7]).unwrap();
    for (size, array) in [([1, 2, 1], [FAR, 2, 1]), ([1, 1, 2], [16, FAR / 16, 2])] {
        match rig.queue.download_rect(&data, Rect::sized(size).within(array)) {
            Ok(values) => assert_eq!(values, [0, 7], "{array:?}"),
            Err(error) => println!("{array:?} is refused: {error}"),
        }
    }
}

/// Writes, copies and reads a box of an array that follows `skip` elements.
fn round_trip(rig: &Rig, skip: usize, array: [usize; 3], origin: [usize; 3], size: [usize; 3]) {
    let len: usize = array.iter().product();
    let [mut from, mut to] = [(); 2].map(|()| rig.queue.alloc_zeroed::<u32>(skip + len).unwrap());
    let (mut from, mut to) = (from.slice_mut(skip..).unwrap(), to.slice_mut(skip..).unwrap());
    let (rect, places) = (Rect::new(origin, size).within(array), indices(origin, size, array));
    let packed = Vec::from_iter(1..=places.len() as u32);
    rig.queue.write_rect(&mut from, rect, &packed).unwrap();
    rig.queue.copy_rect(&from, rect, &mut to, rect).unwrap();
    assert!(rig.queue.download_rect(&to, rect).unwrap() == packed);
    let mut expected = vec![0; len];
    for (&place, &value) in places.iter().zip(&packed) {
        expected[place] = value;
    }
    assert!(rig.queue.download(&to).unwrap() == expected);
}

fn rectangle_moves_between_halves() {
    let rig = Rig::new();
    let mut data = rig.queue.upload(&[1u8, 2, 3, 4, 5, 6, 0, 0]).unwrap();
    let (matrix, column) = data.split_at_mut(6).unwrap();
    rig.queue.copy_rect(&matrix, Rect::new((2, 0), (1, 2)), column, Rect::sized((1, 2))).unwrap();
    assert_eq!(rig.queue.download(&data).unwrap(), [1, 2, 3, 4, 5, 6, 3, 6]);
}

fn bad_rectangle_is_refused() {
    let rig = Rig::new();
    let [mut a, b] = [(); 2].map(|()| rig.queue.alloc_zeroed::<u8>(12).unwrap());
    let read = |rect| rig.queue.download_rect(&b, rect);
    refused(read(Rect::new((3, 0), (2, 1)).within((4, 3))), &["out of bounds for [4, 3, 1]"]);
    refused(read(Rect::sized((4, 4))), &["does not fit in 12"]);
    refused(read(Rect::sized((usize::MAX, 2))), &["does not fit"]);
    refused(read(Rect::new(usize::MAX, 1)), &["out of bounds"]);
    refused(read(Rect::new(-1, 1)), &["negative"]);
    refused(
        rig.queue.copy_rect(&b, Rect::sized((2, 3)), &mut a, Rect::sized((3, 2))),
        &["[2, 3, 1]"],
    );
    refused(rig.queue.write_rect(&mut a, Rect::sized((2, 2)), &[0; 3]), &["3 elements"]);
}
