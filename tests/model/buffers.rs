//! Operations that make buffers and move their data.

use std::fmt::Debug;
use std::sync::Arc;

use lastcall::{Error, Plain, Result, Transfer};

use crate::ledger::compare;
use crate::worker::Worker;
use crate::world::{DOWNLOADS, Modelled, OpenContext, SHARED_BUFFERS};

pub fn new(worker: &mut Worker, home: Arc<OpenContext>) -> Result<Modelled> {
    let random = &mut worker.random;
    let queue = home.queue(random);
    let len = random.len();
    let (buffer, values) = match random.below(4) {
        0 => (queue.alloc_zeroed(len)?, vec![0; len]),
        1 => {
            let value = random.value();
            let mut buffer = queue.alloc_uninit(len)?;
            home.queue(random).fill(&mut buffer, value)?;
            (buffer, vec![value; len])
        }
        2 => {
            let values = random.values(len);
            (queue.upload_nowait(&values)?, values)
        }
        _ => {
            let values = random.values(len);
            (queue.upload(&values)?.with_label("uploaded"), values)
        }
    };
    Ok(Modelled { home, buffer, values })
}

pub fn make(worker: &mut Worker) -> Result<()> {
    let context = worker.context()?;
    let made = new(worker, context)?;
    worker.put(made);
    Ok(())
}

pub fn share(worker: &mut Worker) -> Result<()> {
    SHARED_BUFFERS.put(Arc::new(worker.take()?), &mut worker.random);
    Ok(())
}

pub fn discard(worker: &mut Worker) -> Result<()> {
    worker.take().map(drop)
}

pub fn verify(worker: &mut Worker) -> Result<()> {
    worker.with_source(None, |worker, from| from.verify(&from.home.queue(&mut worker.random)))
}

pub fn read(worker: &mut Worker) -> Result<()> {
    worker.with_source(None, |worker, from| {
        let range = worker.random.range(from.len());
        let mut values = vec![0; range.len()];
        from.home.queue(&mut worker.random).read(from.buffer.slice(range.clone())?, &mut values)?;
        compare(&values, &from.values[range]);
        Ok(())
    })
}

pub fn write(worker: &mut Worker) -> Result<()> {
    let mut to = worker.take()?;
    let range = worker.random.range(to.len());
    let values = worker.random.values(range.len());
    let queue = to.home.queue(&mut worker.random);
    let target = to.buffer.slice_mut(range.clone())?;
    if worker.random.one_in(2) {
        queue.write(target, &values)?;
    } else {
        queue.write_nowait(target, &values)?;
    }
    to.values[range].copy_from_slice(&values);
    worker.put(to);
    Ok(())
}

pub fn fill(worker: &mut Worker) -> Result<()> {
    let mut to = worker.take()?;
    let range = worker.random.range(to.len());
    let value = if worker.random.one_in(4) { u32::MAX } else { worker.random.value() };
    to.home.queue(&mut worker.random).fill(to.buffer.slice_mut(range.clone())?, value)?;
    to.values[range].fill(value);
    worker.put(to);
    Ok(())
}

/// Half of the copies stay in their context. The source of the others may be anywhere.
pub fn copy(worker: &mut Worker) -> Result<()> {
    let mut to = worker.take()?;
    let context = worker.random.one_in(2).then(|| to.home.clone());
    worker.with_source(context.as_ref(), |worker, from| {
        let random = &mut worker.random;
        let len = random.range(from.len().min(to.len())).len();
        let source = random.place(len, from.len());
        let target = random.place(len, to.len());
        let queue = to.home.queue(random);
        queue.copy(from.buffer.slice(source.clone())?, to.buffer.slice_mut(target.clone())?)?;
        to.values[target].copy_from_slice(&from.values[source]);
        Ok(())
    })?;
    worker.put(to);
    Ok(())
}

pub fn import(worker: &mut Worker) -> Result<()> {
    let home = worker.context()?;
    let imported = worker.with_source(None, |worker, from| {
        let range = worker.random.range(from.len());
        let buffer = home.queue(&mut worker.random).import(from.buffer.slice(range.clone())?)?;
        Ok(Modelled { home, buffer, values: from.values[range].to_vec() })
    })?;
    worker.put(imported);
    Ok(())
}

pub fn upload_pinned(worker: &mut Worker) -> Result<()> {
    let mut to = worker.take()?;
    let random = &mut worker.random;
    let range = random.range(to.len());
    let values = random.values(range.len());
    let mut host = to.home.context.alloc_pinned(range.len())?;
    compare(&host.read()?, &vec![0; range.len()]);
    host.write()?.copy_from_slice(&values);
    let transfer = to.home.queue(random).write_async(to.buffer.slice_mut(range.clone())?, host)?;
    to.values[range].copy_from_slice(&values);
    if random.one_in(2) {
        // The copy has ended, so this must not reach the device.
        transfer.wait()?.write()?.fill(0);
    }
    worker.put(to);
    Ok(())
}

/// A copy to the host that is running while its buffer is used again, or dropped.
pub struct Download {
    home: Arc<OpenContext>,
    transfer: Transfer<u32>,
    values: Vec<u32>,
}

impl Download {
    pub fn verify(self, worker: &mut Worker) -> Result<()> {
        worker.touch(&self.home.scope);
        if worker.random.one_in(2) {
            self.transfer.event().wait()?;
        }
        compare(&self.transfer.wait()?.read()?, &self.values);
        Ok(())
    }
}

pub fn start_download(worker: &mut Worker) -> Result<()> {
    let download = worker.with_source(None, |worker, from| {
        let range = worker.random.range(from.len());
        let host = from.home.context.alloc_pinned(range.len())?;
        let queue = from.home.queue(&mut worker.random);
        let transfer = queue.read_async(from.buffer.slice(range.clone())?, host)?;
        Ok(Download { home: from.home.clone(), transfer, values: from.values[range].to_vec() })
    })?;
    DOWNLOADS.put(download, &mut worker.random);
    Ok(())
}

pub fn finish_download(worker: &mut Worker) -> Result<()> {
    match DOWNLOADS.take_if(&mut worker.random, |_| true) {
        Some(download) => download.verify(worker),
        None => start_download(worker),
    }
}

/// Drivers fill only with patterns of certain sizes, and the library does the others itself.
pub fn use_other_types(worker: &mut Worker) -> Result<()> {
    let bits = worker.random.next();
    match worker.random.below(4) {
        0 => fill_part(worker, bits as u8),
        1 => fill_part(worker, bits as u16),
        2 => fill_part(worker, bits),
        _ => fill_part(worker, [bits as u8, 1, 2]),
    }
}

fn fill_part<T: Plain + Default + PartialEq + Debug>(worker: &mut Worker, value: T) -> Result<()> {
    let context = worker.context()?;
    let random = &mut worker.random;
    let mut values = vec![T::default(); random.len()];
    let mut buffer = context.queue(random).alloc_zeroed(values.len())?;
    let range = random.range(values.len());
    context.queue(random).fill(buffer.slice_mut(range.clone())?, value)?;
    values[range].fill(value);
    compare(&context.queue(random).download(&buffer)?, &values);
    Ok(())
}

/// A refused call changes nothing, as the buffer's next reader sees.
pub fn misuse(worker: &mut Worker) -> Result<()> {
    let mut to = worker.take()?;
    let other = worker.context()?;
    let too_long = vec![1; to.len() + 1];
    assert!(to.buffer.slice(..too_long.len()).is_err());
    match to.home.queue(&mut worker.random).write(&mut to.buffer, &too_long) {
        Err(Error::InvalidArgument { .. }) => {}
        result => return result.map(|()| panic!("a write past the end was accepted")),
    }
    if !to.is_in(&other) {
        match other.queue(&mut worker.random).fill(&mut to.buffer, 1) {
            Err(Error::WrongContext { .. }) => {}
            result => return result.map(|()| panic!("another context's buffer was filled")),
        }
    }
    worker.put(to);
    Ok(())
}
