//! The steps' operations on lastcall.

use std::path::Path;
use std::sync::mpsc::Sender;
use std::time::Duration;

use lastcall::{
    Buffer, Channel, Context, Grid, Image, Kernel, Pinned, PixelFormat, Program, Queue, Rect,
    Transfer,
};

use super::kinds::Kinds;
use super::{Api, Extras, LARGE, REPEATS, source};
use crate::measure::timed;

pub struct Ours {
    pub context: Context,
    pub queues: [Queue; 2],
    kernel: Kernel,
}

/// One of the two is there.
pub struct Host {
    idle: Option<Pinned<u8>>,
    busy: Option<Transfer<u8>>,
}

impl Ours {
    pub fn new(context: &Context, program: &Program) -> Self {
        let queues = [(); 2].map(|()| context.queue_builder().timing(false).build().unwrap());
        Self { context: context.clone(), queues, kernel: program.kernel("work").unwrap() }
    }
}

impl Api for Ours {
    type Buffer = Buffer<u8>;
    type Host = Host;
    type Event = ();

    fn alloc(&self, queue: usize, bytes: usize) -> Buffer<u8> {
        self.queues[queue].alloc_uninit(bytes).unwrap()
    }

    fn host(&self) -> Host {
        Host { idle: Some(self.context.alloc_pinned(LARGE).unwrap()), busy: None }
    }

    fn launch(&self, queue: usize, buffer: &mut Buffer<u8>, rounds: u32) {
        // SAFETY: these are the kernel's parameters, and it uses the first four bytes.
        unsafe { self.queues[queue].launch(&self.kernel, Grid::groups(1, 1), (buffer, rounds)) }
            .unwrap();
    }

    fn write(&self, queue: usize, buffer: &mut Buffer<u8>, data: &[u8]) {
        self.queues[queue].write_nowait(buffer, data).unwrap();
    }

    fn write_pinned(&self, queue: usize, buffer: &mut Buffer<u8>, host: &mut Host) {
        let pinned = host.idle.take().or_else(|| host.busy.take()?.wait().ok()).unwrap();
        host.busy = Some(self.queues[queue].write_async(buffer, pinned).unwrap());
    }

    fn read_first(&self, queue: usize, buffer: &Buffer<u8>) {
        self.queues[queue].read(buffer.slice(..4).unwrap(), &mut [0; 4]).unwrap();
    }

    fn signal(&self, _: usize) {}

    fn finish(&self, queue: usize) {
        self.queues[queue].finish().unwrap();
    }
}

impl Extras for Ours {
    fn record<'a>(&'a self, buffer: &'a mut Buffer<u8>) -> impl FnMut() + 'a {
        let mut recorder = self.context.new_recorder();
        for _ in 0..REPEATS {
            // SAFETY: these are the kernel's parameters, and it uses the first four bytes.
            unsafe { recorder.launch(&self.kernel, Grid::groups(1, 1), (&mut *buffer, 0u32)) }
                .unwrap();
        }
        let recording = recorder.finish().unwrap();
        move || self.queues[0].replay(&recording).unwrap()
    }

    fn call_back(&self, queue: usize, called: Sender<()>) {
        let event = self.queues[queue].record().unwrap();
        event.on_complete(move |_| called.send(()).unwrap()).unwrap();
    }
}

fn square(side: usize) -> Rect {
    Rect::sized((4 * side, side)).within((8 * side, side))
}

impl Kinds for Ours {
    type Unified = Buffer<u8>;
    type Image = Image<[u8; 4]>;

    fn unified(&self, bytes: usize) -> Buffer<u8> {
        self.queues[0].alloc_unified(bytes).unwrap()
    }

    fn free_unified(&self, memory: Buffer<u8>) {
        drop(memory);
        self.context.runtime().collect();
    }

    fn touch_unified(&self, memory: &mut Buffer<u8>, _: usize) {
        self.queues[0].map_mut(memory).unwrap()[0] += 1;
    }

    fn write_square(&self, to: &mut Buffer<u8>, side: usize, data: &[u8]) {
        self.queues[0].write_rect(to, square(side), data).unwrap();
    }

    fn read_square(&self, from: &Buffer<u8>, side: usize) -> Vec<u8> {
        self.queues[0].download_rect(from, square(side)).unwrap()
    }

    fn image(&self, side: usize) -> Self::Image {
        self.queues[0].alloc_image((side, side), PixelFormat::Rgba(Channel::U8)).unwrap()
    }

    fn write_image(&self, to: &mut Self::Image, _: usize, data: &[u8]) {
        self.queues[0].write_image(to, to.rect(), data.as_chunks().0).unwrap();
    }

    fn read_image(&self, from: &Self::Image, _: usize) -> Vec<u8> {
        self.queues[0].download_image(from, from.rect()).unwrap().into_flattened()
    }

    fn load(&self, folder: &Path) -> Duration {
        let time = timed(|| {
            self.context.build(source().cache_in(folder)).unwrap().kernel("work").unwrap()
        })
        .1;
        self.context.runtime().collect();
        time
    }
}
