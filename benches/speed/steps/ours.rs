//! The steps' operations on lastcall.

use std::sync::mpsc::Sender;

use lastcall::{Buffer, Context, Grid, Kernel, Pinned, Program, Queue, Transfer};

use super::{Api, Extras, LARGE, REPEATS};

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
