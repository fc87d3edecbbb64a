//! Operations on the rarer kinds of memory: shared buffers, parts, views, boxes and images.

use std::thread;

use lastcall::{Channel, Coordinates, Edge, Feature, Filter, PixelFormat, Rect, Result};

use crate::exporter;
use crate::ledger::compare;
use crate::worker::Worker;
use crate::world::Modelled;

/// The buffer joins the others, so every operation meets it.
pub fn make_special(worker: &mut Worker) -> Result<()> {
    let home = worker.context()?;
    let (queue, len) = (home.queue(&mut worker.random), worker.random.len());
    let device = home.context.device();
    let buffer = if device.supports(Feature::Export) && worker.random.one_in(2) {
        queue.alloc_exportable(len)?
    } else if device.supports(Feature::UnifiedMemory) {
        queue.alloc_unified(len)?
    } else {
        return Ok(());
    };
    worker.put(Modelled { home, buffer, values: vec![0; len] });
    Ok(())
}

/// So does this buffer of another process.
pub fn open_exported(worker: &mut Worker) -> Result<()> {
    let (home, len) = (worker.context()?, worker.random.len().max(1));
    if home.context.device().supports(Feature::Export) {
        let buffer = exporter::open(&home.context, len as u32)?;
        worker.put(Modelled { home, buffer, values: vec![len as u32; len] });
    }
    Ok(())
}

/// Each part then goes its own way, to any thread.
pub fn split_off(worker: &mut Worker) -> Result<()> {
    let mut head = worker.take()?;
    let at = worker.random.range(head.len()).start;
    match head.buffer.split_off(at) {
        Err(error) if error.to_string().contains("given to a recorder") => {}
        tail => {
            let (buffer, values) = (tail?, head.values.split_off(at));
            worker.put(Modelled { home: head.home.clone(), buffer, values });
        }
    }
    worker.put(head);
    Ok(())
}

pub fn fill_halves(worker: &mut Worker) -> Result<()> {
    let mut data = worker.take()?;
    let random = &mut worker.random;
    let at = random.range(data.len()).start;
    let [(first, left), (second, right)] =
        [(); 2].map(|()| (data.home.queue(random), random.value()));
    let halves = data.buffer.split_at_mut(at)?;
    thread::scope(|scope| {
        let other = scope.spawn(|| first.fill(halves.0, left));
        second.fill(halves.1, right).and(other.join().unwrap())
    })?;
    data.values[..at].fill(left);
    data.values[at..].fill(right);
    worker.put(data);
    Ok(())
}

pub fn copy_within(worker: &mut Worker) -> Result<()> {
    let mut data = worker.take()?;
    let from = worker.random.range(data.len());
    let to = worker.random.place(from.len(), data.len()).start;
    data.home.queue(&mut worker.random).copy_within(&mut data.buffer, from.clone(), to)?;
    data.values.copy_within(from, to);
    worker.put(data);
    Ok(())
}

pub fn view(worker: &mut Worker) -> Result<()> {
    let Modelled { home, buffer, values } = worker.take()?;
    let range = worker.random.range(values.len());
    let bytes = buffer.into_view().view(range.clone())?.cast::<[u8; 4]>()?;
    assert!(bytes.context()? == home.context);
    let read = home.queue(&mut worker.random).download(&bytes)?;
    compare(&Vec::from_iter(read.into_iter().map(u32::from_ne_bytes)), &values[range]);
    Ok(())
}

/// Reads, writes or copies a box of an array that ends where the buffer does.
pub fn move_a_box(worker: &mut Worker) -> Result<()> {
    let mut data = worker.take()?;
    let (home, random) = (data.home.clone(), &mut worker.random);
    let array = [8, 6, 4].map(|most| 1 + random.below(most));
    if let Some(skip) = data.len().checked_sub(array.iter().product()) {
        let size = array.map(|side| 1 + random.below(side));
        let origin: [usize; 3] = std::array::from_fn(|at| random.below(array[at] - size[at] + 1));
        let along = |axis: usize| origin[axis]..origin[axis] + size[axis];
        let rows = along(2).flat_map(|z| along(1).map(move |y| z * array[1] + y));
        let places = Vec::from_iter(rows.flat_map(|row| along(0).map(move |x| row * array[0] + x)));

        let (rect, queue) = (Rect::new(origin, size).within(array), home.queue(random));
        let mut tail = data.buffer.slice_mut(skip..)?;
        let old = Vec::from_iter(places.iter().map(|place| data.values[skip + place]));
        compare(&queue.download_rect(&tail, rect)?, &old);
        let new = random.values(places.len());
        if random.one_in(2) {
            home.queue(random).write_rect(&mut tail, rect, &new)?;
        } else {
            home.queue(random).copy_rect(&queue.upload(&new)?, Rect::sized(size), tail, rect)?;
        }
        for (place, value) in places.into_iter().zip(new) {
            data.values[skip + place] = value;
        }
    }
    worker.put(data);
    Ok(())
}

/// Moves a range through an image, which is dropped while the copies may still run.
pub fn pass_through_an_image(worker: &mut Worker) -> Result<()> {
    let mut data = worker.take()?;
    let (home, random) = (data.home.clone(), &mut worker.random);
    let width = (data.len() / 2).min(32);
    if width > 0 && home.context.device().supports(Feature::Images) {
        let [from, to] = [(); 2].map(|()| random.place(2 * width, data.len()));
        let _sampler =
            home.context.new_sampler(Filter::Nearest, Edge::Zero, Coordinates::Pixels)?;
        let mut image =
            home.queue(random).alloc_image((width, 2), PixelFormat::Rgba(Channel::U8))?;
        let all = image.rect();
        home.queue(random).copy_to_image(data.buffer.slice(from.clone())?, &mut image, all)?;
        home.queue(random).copy_from_image(&image, all, data.buffer.slice_mut(to.clone())?)?;
        data.values.copy_within(from, to.start);
    }
    worker.put(data);
    Ok(())
}

/// Whatever shutdown does meanwhile, a request's calls succeed.
pub fn serve_a_request(worker: &mut Worker) -> Result<()> {
    let data = worker.take()?;
    let request = data.buffer.runtime().admit()?;
    match data.verify(&data.home.queue(&mut worker.random)) {
        Err(error) if error.kind() == lastcall::ErrorKind::ShutDown => panic!("{error}"),
        outcome => outcome?,
    }
    drop(request);
    worker.put(data);
    Ok(())
}
