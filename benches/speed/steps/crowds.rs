//! What many queues, pending drops or pending futures cost each, and what they cost an await that
//! has nothing to do with them.

use std::any::Any;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use lastcall::{Device, Runtime};

use super::ours::Ours;
use super::{Api, Pace, SMALL, source};
use crate::measure::time;

const AWAITS: usize = 31;
/// A crowd waits for a kernel of this many milliseconds.
const LONG: f64 = 700.0;

/// Makes this many objects while queue 0 is busy, and returns what keeps them.
type Crowd = fn(&Ours, usize) -> Box<dyn Any>;

pub fn run(device: &Device, pace: Pace) {
    let crowds: [(_, Crowd); 3] =
        [("queues", queues), ("pending drops", drops), ("pending futures", futures)];
    println!("  crowds: making one, ending one, and awaiting a 1 ms kernel on another queue");
    measure(device, pace, "of any kind", 0, |_, _| Box::new(()));
    for (name, crowd) in crowds {
        for count in [1_000, 10_000] {
            measure(device, pace, name, count, crowd);
        }
    }
}

fn queues(ours: &Ours, count: usize) -> Box<dyn Any> {
    Box::new(Vec::from_iter((0..count).map(|_| ours.context.new_queue().unwrap())))
}

fn drops(ours: &Ours, count: usize) -> Box<dyn Any> {
    let buffers = Vec::from_iter((0..count).map(|_| ours.alloc(1, SMALL)));
    ours.finish(1);
    // Lending is a use that takes no room in the queue, which holds only so many commands.
    for buffer in buffers {
        drop(buffer.raw(&ours.queues[0]).unwrap());
    }
    Box::new(())
}

fn futures(ours: &Ours, count: usize) -> Box<dyn Any> {
    let event = ours.queues[0].record().unwrap();
    Box::new(Vec::from_iter((0..count).map(|_| (&event).into_future())))
}

fn measure(device: &Device, pace: Pace, name: &str, count: usize, crowd: Crowd) {
    let runtime = Runtime::new();
    let context = runtime.device(&device.id()).unwrap().open().unwrap();
    let ours = Ours::new(&context, &context.build(source()).unwrap());
    let [mut long, mut short] = [0, 1].map(|queue| ours.alloc(queue, SMALL));
    let mut await_short = || {
        ours.launch(1, &mut short, pace.rounds(1.0));
        block_on(ours.queues[1].record().unwrap()).unwrap();
    };
    await_short();

    ours.launch(0, &mut long, pace.rounds(LONG));
    let busy = ours.queues[0].record().unwrap();
    let start = Instant::now();
    let _crowd = crowd(&ours, count);
    let made = start.elapsed();
    let mut awaits = [(); AWAITS].map(|()| time(1, &mut await_short));
    awaits.sort();
    let note = if busy.is_complete().unwrap() { " (the long kernel ended early)" } else { "" };
    busy.wait().unwrap();
    let ended = time(1, || assert!(runtime.shutdown().is_clean()));

    let each = |all: Duration| all.checked_div(count as u32).unwrap_or_default();
    let awaited = awaits[AWAITS / 2];
    println!(
        "    {count:>6} {name:<20}{:>12.1?}{:>12.1?}{awaited:>12.3?}{note}",
        each(made),
        each(ended)
    );
}

fn block_on<F: IntoFuture>(future: F) -> F::Output {
    struct Unpark(Thread);
    impl Wake for Unpark {
        fn wake(self: Arc<Self>) {
            self.0.unpark();
        }
    }
    let waker = Arc::new(Unpark(thread::current())).into();
    let mut future = pin!(future.into_future());
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        thread::park();
    }
}
