//! The objects that the threads share.

use std::mem;
use std::sync::{Arc, Mutex, RwLock};

use lastcall::{Buffer, Context, Device, Event, Queue, Result, Runtime};

use crate::buffers::Download;
use crate::launches::Kernels;
use crate::ledger::compare;
use crate::managed::Value;
use crate::random::Random;
use crate::scope::Scope;

pub static RUNTIMES: Mutex<Vec<Arc<Root>>> = Mutex::new(Vec::new());
pub static CONTEXTS: Pool<Arc<OpenContext>> = Pool::new(4);
/// A thread takes one out to use it, so each passes from thread to thread.
pub static BUFFERS: Pool<Modelled> = Pool::new(16);
/// Any number of threads read these at once.
pub static SHARED_BUFFERS: Pool<Arc<Modelled>> = Pool::new(4);
pub static DOWNLOADS: Pool<Download> = Pool::new(4);
pub static EVENTS: Pool<(Arc<OpenContext>, Event)> = Pool::new(6);
pub static VALUES: Pool<Value> = Pool::new(8);

/// Held for reading while a polled runtime lives. The exit guard does not poll, so such a host
/// must shut down before it exits.
pub static POLLED: RwLock<()> = RwLock::new(());

/// Drops every handle.
pub fn clear() {
    CONTEXTS.take_all();
    BUFFERS.take_all();
    SHARED_BUFFERS.take_all();
    DOWNLOADS.take_all();
    EVENTS.take_all();
    VALUES.take_all();
}

/// A bounded set. Nothing is dropped under its lock, which would order the library's calls.
pub struct Pool<T> {
    items: Mutex<Vec<T>>,
    capacity: usize,
}

impl<T> Pool<T> {
    pub const fn new(capacity: usize) -> Self {
        Self { items: Mutex::new(Vec::new()), capacity }
    }

    /// Adds an item. A full pool drops another, whatever work it is still part of.
    pub fn put(&self, item: T, random: &mut Random) {
        let choice = random.below(self.capacity);
        let mut items = self.items.lock().unwrap();
        items.push(item);
        let evicted = (items.len() > self.capacity).then(|| items.swap_remove(choice));
        drop(items);
        drop(evicted);
    }

    pub fn take_if(&self, random: &mut Random, fits: impl Fn(&T) -> bool) -> Option<T> {
        let mut items = self.items.lock().unwrap();
        let index = choose(&items, random, fits)?;
        Some(items.swap_remove(index))
    }

    pub fn take_all(&self) -> Vec<T> {
        mem::take(&mut self.items.lock().unwrap())
    }
}

impl<T: Clone> Pool<T> {
    pub fn pick_if(&self, random: &mut Random, fits: impl Fn(&T) -> bool) -> Option<T> {
        let items = self.items.lock().unwrap();
        choose(&items, random, fits).map(|index| items[index].clone())
    }
}

fn choose<T>(items: &[T], random: &mut Random, fits: impl Fn(&T) -> bool) -> Option<usize> {
    let first = random.below(items.len().max(1));
    (first..items.len()).chain(0..first).find(|&index| fits(&items[index]))
}

pub struct Root {
    pub runtime: Runtime,
    pub scope: Arc<Scope>,
}

impl Root {
    pub fn new() -> Arc<Self> {
        let root = Arc::new(Self { runtime: Runtime::new(), scope: Scope::new(None) });
        RUNTIMES.lock().unwrap().push(root.clone());
        root
    }
}

/// One of the devices of the driver under test.
pub fn some_device(runtime: &Runtime, random: &mut Random) -> Result<Device> {
    let driver = testkit::driver();
    let mut devices = runtime.devices()?;
    if driver.backend().is_some() {
        devices.retain(|device| (device.backend() == lastcall::Backend::Cuda) == driver.is_cuda());
    }
    assert!(!devices.is_empty(), "no device: {:?}", runtime.driver_problems());
    runtime.device(&devices[random.below(devices.len())].id())
}

pub struct OpenContext {
    pub root: Arc<Root>,
    pub scope: Arc<Scope>,
    pub context: Context,
    pub queues: Pool<Queue>,
    pub kernels: Pool<Kernels>,
}

impl OpenContext {
    pub fn open(root: &Arc<Root>, random: &mut Random) -> Result<Arc<Self>> {
        let context = some_device(&root.runtime, random)?.open()?;
        let queues = Pool::new(3);
        queues.put(context.new_queue()?, random);
        queues.put(context.new_queue()?, random);
        let kernels = Pool::new(2);
        kernels.put(Kernels::compile(&context)?, random);
        let scope = Scope::new(Some(&root.scope));
        let open = Arc::new(Self { root: root.clone(), scope, context, queues, kernels });
        CONTEXTS.put(open.clone(), random);
        Ok(open)
    }

    pub fn queue(&self, random: &mut Random) -> Queue {
        self.queues.pick_if(random, |_| true).unwrap()
    }

    pub fn kernels(&self, random: &mut Random) -> Kernels {
        self.kernels.pick_if(random, |_| true).unwrap()
    }
}

/// A buffer, and what it holds once all the work that was given so far has ended.
pub struct Modelled {
    pub home: Arc<OpenContext>,
    pub buffer: Buffer<u32>,
    pub values: Vec<u32>,
}

impl Modelled {
    pub fn len(&self) -> usize {
        self.values.len()
    }

    pub fn is_in(&self, context: &Arc<OpenContext>) -> bool {
        Arc::ptr_eq(&self.home, context)
    }

    #[track_caller]
    pub fn verify(&self, queue: &Queue) -> Result<()> {
        compare(&queue.download(&self.buffer)?, &self.values);
        Ok(())
    }
}
