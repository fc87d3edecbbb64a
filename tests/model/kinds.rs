//! Operations on the rarer kinds of memory: shared buffers, variables, parts, views, mappings,
//! rectangles and images.

use std::sync::atomic::{AtomicU32, Ordering};
use std::thread;

use lastcall::{
    Backend, Channel, Coordinates, Edge, Feature, Filter, PixelFormat, Rect, Result, Source,
};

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

/// And this variable, which is all that keeps its program.
pub fn take_a_variable(worker: &mut Worker) -> Result<()> {
    // The stand-in loads equal programs once, so they would share the variable.
    static NEXT: AtomicU32 = AtomicU32::new(1);
    // And it hides such variables by default.
    const SHOW: &str = "#pragma GCC visibility push(default)";
    let home = worker.context()?;
    if home.context.device().backend() == Backend::Cuda {
        let mut values = vec![0; 300];
        values[0] = NEXT.fetch_add(1, Ordering::Relaxed);
        let text = format!("{SHOW}\n__device__ unsigned table[300] = {{{}}};", values[0]);
        let buffer = home.context.build(Source::new().cuda_c(text))?.global("table")?;
        worker.put(Modelled { home, buffer, values });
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

pub fn map(worker: &mut Worker) -> Result<()> {
    let mut data = worker.take()?;
    let random = &mut worker.random;
    let (queue, range) = (data.home.queue(random), random.range(data.len()));
    let values = random.values(range.len());
    match queue.map_mut(data.buffer.slice_mut(range.clone())?) {
        Err(error) if error.to_string().contains("CUDA maps only") => {}
        mapped => {
            let mut mapped = mapped?;
            compare(&mapped, &data.values[range.clone()]);
            mapped.copy_from_slice(&values);
            data.values[range].copy_from_slice(&values);
        }
    }
    worker.put(data);
    Ok(())
}

/// Writes one column of the buffer, taken as rows of three.
pub fn write_column(worker: &mut Worker) -> Result<()> {
    let mut data = worker.take()?;
    let random = &mut worker.random;
    let (column, rows) = (random.below(3), (data.len() / 3).min(64));
    let values = random.values(rows);
    let rect = Rect::new(column, (1, rows)).within((3, rows));
    data.home.queue(random).write_rect(&mut data.buffer, rect, &values)?;
    for (row, value) in values.into_iter().enumerate() {
        data.values[row * 3 + column] = value;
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
