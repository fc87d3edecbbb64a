//! Code that must not compile. Each example fails for the one reason that its error code names.
//!
//! A buffer that a launch writes cannot also be read by it:
//!
//! ```compile_fail,E0502
//! fn f(queue: &lastcall::Queue, kernel: &lastcall::Kernel, data: &mut lastcall::Buffer<u8>) {
//!     let _ = unsafe { queue.launch(kernel, lastcall::Grid::threads(1), (&*data, &mut *data)) };
//! }
//! ```
//!
//! A copy cannot overlap itself:
//!
//! ```compile_fail,E0502
//! fn f(queue: &lastcall::Queue, data: &mut lastcall::Buffer<u8>) -> lastcall::Result<()> {
//!     queue.copy(data.slice(..2)?, data.slice_mut(1..3)?)
//! }
//! ```
//!
//! A buffer is out of reach while its halves are:
//!
//! ```compile_fail,E0502
//! fn f(queue: &lastcall::Queue, data: &mut lastcall::Buffer<u8>) -> lastcall::Result<()> {
//!     let (left, _) = data.split_at_mut(1)?;
//!     queue.download(&*data)?;
//!     queue.fill(left, 0)
//! }
//! ```
//!
//! And a range while it is reborrowed:
//!
//! ```compile_fail,E0502
//! fn f(queue: &lastcall::Queue, mut data: lastcall::SliceMut<u8>) -> lastcall::Result<()> {
//!     queue.copy(data.slice(..1)?, data.reborrow())
//! }
//! ```
//!
//! A view is never written:
//!
//! ```compile_fail,E0277
//! fn f(queue: &lastcall::Queue, view: &mut lastcall::View<u8>) {
//!     let _ = queue.fill(view, 0);
//! }
//! ```
//!
//! Only types without padding, and without invalid values, are cast:
//!
//! ```compile_fail,E0277
//! #[derive(Clone, Copy)]
//! struct Flag(bool);
//! unsafe impl lastcall::Plain for Flag {}
//!
//! fn f(bytes: lastcall::Slice<u8>) {
//!     let _ = bytes.cast::<Flag>();
//! }
//! ```
//!
//! The device writes no buffer that is mapped:
//!
//! ```compile_fail,E0502
//! fn f(queue: &lastcall::Queue, data: &mut lastcall::Buffer<u8>) -> lastcall::Result<u8> {
//!     let mapped = queue.map(&*data)?;
//!     queue.fill(&mut *data, 0)?;
//!     Ok(mapped[0])
//! }
//! ```
//!
//! Mapped elements do not outlive their pass:
//!
//! ```compile_fail,E0515
//! fn f<'a>(queue: &'a lastcall::Queue, data: &'a lastcall::Buffer<u8>) -> &'a [u8] {
//!     &queue.map(data).unwrap()[..]
//! }
//! ```
//!
//! A launch that writes an image cannot sample it too:
//!
//! ```compile_fail,E0502
//! fn f(queue: &lastcall::Queue, kernel: &lastcall::Kernel, image: &mut lastcall::Image<f32>) {
//!     let _ = unsafe { queue.launch(kernel, lastcall::Grid::threads(1), (&*image, &mut *image)) };
//! }
//! ```
//!
//! What is lent to cudarc is out of reach meanwhile:
//!
//! ```compile_fail,E0505
//! fn f(stream: &lastcall::CudarcStream, data: lastcall::Buffer<u8>) {
//!     let lent = stream.read(&data);
//!     drop(data);
//!     drop(lent);
//! }
//! ```
//!
//! A launch needs `unsafe`:
//!
//! ```compile_fail,E0133
//! fn f(queue: &lastcall::Queue, kernel: &lastcall::Kernel) {
//!     let _ = queue.launch(kernel, lastcall::Grid::threads(1), ());
//! }
//! ```
//!
//! Only plain data goes to a device:
//!
//! ```compile_fail,E0277
//! fn f(queue: &lastcall::Queue) {
//!     let _ = queue.alloc_uninit::<bool>(1);
//! }
//! ```
//!
//! Pinned elements do not outlive their pass:
//!
//! ```compile_fail,E0515
//! fn f(host: &lastcall::Pinned<u8>) -> &[u8] {
//!     &host.read().unwrap()[..]
//! }
//! ```
//!
//! Pinned memory is out of reach while a copy uses it:
//!
//! ```compile_fail,E0382
//! fn f(queue: &lastcall::Queue, data: &lastcall::Buffer<u8>, host: lastcall::Pinned<u8>) {
//!     std::mem::forget(queue.read_async(data, host));
//!     let _ = host.read();
//! }
//! ```
//!
//! A raw handle does not outlive its object:
//!
//! ```compile_fail,E0505
//! fn f(queue: lastcall::Queue) {
//!     let raw = queue.raw().unwrap();
//!     drop(queue);
//!     raw.as_ptr();
//! }
//! ```
//!
//! A pass stays on its thread:
//!
//! ```compile_fail,E0277
//! fn f(runtime: &'static lastcall::Runtime) {
//!     let pass = runtime.enter().unwrap();
//!     std::thread::spawn(move || drop(pass));
//! }
//! ```
//!
//! Nothing borrowed from a managed value escapes its closure:
//!
//! ```compile_fail
//! fn f(managed: &lastcall::Managed<String>) -> &str {
//!     managed.with(|text| text.as_str()).unwrap()
//! }
//! ```
//!
//! A managed value that is not `Sync` has no shared access:
//!
//! ```compile_fail,E0599
//! fn f(managed: &lastcall::Managed<std::cell::Cell<u8>>) {
//!     let _ = managed.read();
//! }
//! ```
//!
//! A buffer that is lent to opencl3 gives safe code no `cl_mem` to release:
//!
//! ```compile_fail,E0599
//! use opencl3::memory::{Buffer, ClMem};
//! fn f(lent: lastcall::Opencl3Ref<'_, u8>) {
//!     drop(Buffer::<u8>::new(lent.get()));
//! }
//! ```
//!
//! And what must compile: handles can go anywhere.
//!
//! ```
//! use lastcall::*;
//! fn anywhere<T: Send + Sync + 'static>() {}
//! anywhere::<(Runtime, Device, Context, Queue, Program, Kernel, Buffer<u8>, Event)>();
//! anywhere::<(Pinned<u8>, Transfer<u8>, Managed<std::cell::Cell<u8>>, EventFuture, Error, Report)>();
//! anywhere::<(View<u8>, Image<u8>, Sampler, Exported, Request, Recording)>();
//! ```
