//! Operations that give the host a buffer's elements.

use lastcall::{Backend, Feature, Grid, Result};

use crate::launches;
use crate::ledger::compare;
use crate::worker::Worker;
use crate::world::Modelled;

/// A buffer that can be mapped, if the device has any.
fn take_mappable(worker: &mut Worker, must_be_unified: bool) -> Result<Option<Modelled>> {
    let data = worker.take()?;
    let device = data.home.context.device();
    if !must_be_unified && device.backend() == Backend::OpenCl && !worker.random.one_in(3) {
        return Ok(Some(data));
    }
    if !device.supports(Feature::UnifiedMemory) {
        worker.put(data);
        return Ok(None);
    }
    let mut buffer = data.home.queue(&mut worker.random).alloc_unified(data.len())?;
    data.home.queue(&mut worker.random).copy(&data.buffer, &mut buffer)?;
    Ok(Some(Modelled { buffer, ..data }))
}

pub fn write(worker: &mut Worker) -> Result<()> {
    let Some(mut data) = take_mappable(worker, false)? else { return Ok(()) };
    let random = &mut worker.random;
    let (queue, range) = (data.home.queue(random), random.range(data.len()));
    let mut mapped = queue.map_mut(data.buffer.slice_mut(range.clone())?)?;
    compare(&mapped, &data.values[range.clone()]);
    mapped.copy_from_slice(&random.values(range.len()));
    data.values[range].copy_from_slice(&mapped);
    drop(mapped);
    worker.put(data);
    Ok(())
}

/// Several of the ranges start at one place, and the mappings end in any order.
pub fn read_overlapping(worker: &mut Worker) -> Result<()> {
    let Some(data) = take_mappable(worker, false)? else { return Ok(()) };
    let random = &mut worker.random;
    let queues = [(); 4].map(|()| data.home.queue(random));
    let mut live = Vec::new();
    for queue in &queues {
        let mut range = random.range(data.len());
        range.start *= random.below(2);
        live.push((queue.map(data.buffer.slice(range.clone())?)?, range));
        if random.one_in(3) {
            live.swap_remove(random.below(live.len()));
        }
        for (mapped, range) in &live {
            compare(mapped, &data.values[range.clone()]);
        }
    }
    drop(live);
    worker.put(data);
    Ok(())
}

/// The device writes one half while the host writes the other.
pub fn write_beside_a_sibling(worker: &mut Worker) -> Result<()> {
    let Some(mut data) = take_mappable(worker, false)? else { return Ok(()) };
    let random = &mut worker.random;
    let (at, amount) = (random.range(data.len()).start, random.value());
    let [first, second] = [(); 2].map(|()| data.home.queue(random));
    let (left, right) = data.buffer.split_at_mut(at)?;
    let mut mapped = first.map_mut(left)?;
    let (kernel, len) = (data.home.kernels(random).scale, right.len());
    // SAFETY: these are the kernel's parameters, and it stays within `len` elements.
    unsafe { second.launch(&kernel, launches::grid(len, random), (right, amount, len as u32)) }?;
    launches::scaled(&mut mapped, amount);
    drop(mapped);
    launches::scaled(&mut data.values, amount);
    worker.put(data);
    Ok(())
}

/// A kernel gets a slice of unified memory, and writes a later element of it through a pointer.
pub fn follow_a_pointer(worker: &mut Worker) -> Result<()> {
    let Some(mut data) = take_mappable(worker, true)? else { return Ok(()) };
    let (home, random) = (data.home.clone(), &mut worker.random);
    if data.len() >= 3 {
        let start = random.place(3, data.len()).start & !1;
        let target = start + 2 + random.below(data.len() - start - 2);
        let queue = home.queue(random);
        let mut mapped = queue.map_mut(&mut data.buffer)?;
        let pointer: [u32; 2] = bytemuck::cast((&raw const mapped[target]).addr());
        mapped[start..][..2].copy_from_slice(&pointer);
        data.values[start..][..2].copy_from_slice(&pointer);
        drop(mapped);

        let (kernel, amount) = (home.kernels(random).follow, random.value());
        let args = (data.buffer.slice_mut(start..)?, amount);
        // SAFETY: these are the kernel's parameters, and the pointer is aligned and leads into the slice.
        unsafe { home.queue(random).launch(&kernel, Grid::exact(1), args) }?;
        launches::scaled(&mut data.values[target..=target], amount);
        data.verify(&queue)?;
    }
    worker.put(data);
    Ok(())
}
