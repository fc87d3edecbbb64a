//! Operations that record commands, and replay them on any queue.

use std::thread;

use lastcall::Result;

use crate::launches::{self, grid};
use crate::worker::Worker;

/// What a command does to a buffer's values.
type Effect = Box<dyn Fn(&mut [u32])>;

/// Records a few commands on one buffer, and replays them between other uses of it. The recording
/// is dropped, maybe while it runs, and so are the other objects that it uses.
pub fn replay(worker: &mut Worker) -> Result<()> {
    let mut data = worker.take()?;
    let home = data.home.clone();
    let random = &mut worker.random;
    let mut recorder = home.context.new_recorder();
    let mut effects: Vec<Effect> = Vec::new();
    for _ in 0..random.below(5) {
        let range = random.range(data.len());
        let len = range.len();
        let value = random.value();
        let target = data.buffer.slice_mut(range.clone())?;
        match random.below(3) {
            0 => {
                recorder.fill(target, value)?;
                effects.push(Box::new(move |values| values[range.clone()].fill(value)));
            }
            1 => {
                let source = random.values(len);
                recorder.copy(&home.queue(random).upload_nowait(&source)?, target)?;
                effects
                    .push(Box::new(move |values| values[range.clone()].copy_from_slice(&source)));
            }
            _ => {
                let kernel = home.kernels(random).scale;
                // SAFETY: these are the kernel's parameters, and it stays within `len` elements.
                unsafe {
                    recorder.launch(&kernel, grid(len, random), (target, value, len as u32))
                }?;
                effects.push(Box::new(move |values| {
                    launches::scaled(&mut values[range.clone()], value)
                }));
            }
        }
    }

    let recording = recorder.finish()?;
    for _ in 0..random.below(4) {
        home.queue(random).replay(&recording)?;
        for effect in &effects {
            effect(&mut data.values);
        }
        if random.one_in(2) {
            launches::scale_part(&mut data, random)?;
        }
    }
    worker.put(data);
    Ok(())
}

/// Two threads replay one launch while a third makes the same launch itself, so every order of
/// them gives one result.
pub fn replay_from_threads(worker: &mut Worker) -> Result<()> {
    const EACH: usize = 4;
    let mut data = worker.take()?;
    let (home, random) = (data.home.clone(), &mut worker.random);
    let (range, amount) = (random.range(data.len()), random.value());
    let (kernel, len) = (home.kernels(random).scale, range.len());
    let (grid, mut part) = (grid(len, random), data.buffer.slice_mut(range.clone())?);
    let mut recorder = home.context.new_recorder();
    // SAFETY: these are the kernel's parameters, and it stays within `len` elements.
    unsafe { recorder.launch(&kernel, grid, (&mut part, amount, len as u32)) }?;
    let recording = &recorder.finish()?;

    let [own, others @ ..] = [(); 3].map(|()| home.queue(random));
    thread::scope(|scope| {
        let replay = |queue: lastcall::Queue| {
            scope.spawn(move || (0..EACH).try_for_each(|_| queue.replay(recording)))
        };
        let threads = others.map(replay);
        // SAFETY: as above.
        let launch = |_| unsafe { own.launch(&kernel, grid, (&mut part, amount, len as u32)) };
        let launched = (0..EACH).try_for_each(launch);
        threads.into_iter().map(|thread| thread.join().unwrap()).fold(launched, Result::and)
    })?;
    for _ in 0..3 * EACH {
        launches::scaled(&mut data.values[range.clone()], amount);
    }
    data.verify(&own)?;
    worker.put(data);
    Ok(())
}
