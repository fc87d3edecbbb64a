// Written by compat/record from the released code. If this does not compile, the API has broken.

use lastcall::Arg;
fn Arg_traits<T: Plain>(it: T) -> impl Arg { it }
fn Arg_traits_2<T: Plain>(it: &Buffer<T>) -> impl Arg { it }
fn Arg_traits_3<T: Plain>(it: &mut Buffer<T>) -> impl Arg { it }
fn Arg_traits_4<T: Plain>(it: Slice<'_, T>) -> impl Arg { it }
fn Arg_traits_5<T: Plain>(it: SliceMut<'_, T>) -> impl Arg { it }
fn Arg_traits_6<T>(it: Local<T>) -> impl Arg { it }

use lastcall::ArgList;
fn ArgList_new<'a>() -> ArgList<'a> { <ArgList<'a>>::new() }
fn ArgList_push<'this, 'a>(this: &'this mut ArgList<'a>, arg: impl Arg + 'a) -> &'this mut ArgList<'a> { <ArgList<'a>>::push(this, arg) }
fn ArgList_traits<'a>(it: ArgList<'a>) -> impl Default + Unpin { it }
fn ArgList_traits_2(it: ArgList<'_>) -> impl Args + std::fmt::Debug { it }
fn ArgList_traits_3(it: &mut ArgList<'_>) -> impl Args { it }

use lastcall::Args;
fn Args_traits<A: Arg, B: Arg, C: Arg, D: Arg, E: Arg, F: Arg, G: Arg, H: Arg, I: Arg, J: Arg, K: Arg, L: Arg, M: Arg, N: Arg, O: Arg, P: Arg>(it: (A, B, C, D, E, F, G, H, I, J, K, L, M, N, O, P)) -> impl Args { it }
fn Args_traits_2<B: Arg, C: Arg, D: Arg, E: Arg, F: Arg, G: Arg, H: Arg, I: Arg, J: Arg, K: Arg, L: Arg, M: Arg, N: Arg, O: Arg, P: Arg>(it: (B, C, D, E, F, G, H, I, J, K, L, M, N, O, P)) -> impl Args { it }
fn Args_traits_3<C: Arg, D: Arg, E: Arg, F: Arg, G: Arg, H: Arg, I: Arg, J: Arg, K: Arg, L: Arg, M: Arg, N: Arg, O: Arg, P: Arg>(it: (C, D, E, F, G, H, I, J, K, L, M, N, O, P)) -> impl Args { it }
fn Args_traits_4<D: Arg, E: Arg, F: Arg, G: Arg, H: Arg, I: Arg, J: Arg, K: Arg, L: Arg, M: Arg, N: Arg, O: Arg, P: Arg>(it: (D, E, F, G, H, I, J, K, L, M, N, O, P)) -> impl Args { it }
fn Args_traits_5<E: Arg, F: Arg, G: Arg, H: Arg, I: Arg, J: Arg, K: Arg, L: Arg, M: Arg, N: Arg, O: Arg, P: Arg>(it: (E, F, G, H, I, J, K, L, M, N, O, P)) -> impl Args { it }
fn Args_traits_6<F: Arg, G: Arg, H: Arg, I: Arg, J: Arg, K: Arg, L: Arg, M: Arg, N: Arg, O: Arg, P: Arg>(it: (F, G, H, I, J, K, L, M, N, O, P)) -> impl Args { it }
fn Args_traits_7<G: Arg, H: Arg, I: Arg, J: Arg, K: Arg, L: Arg, M: Arg, N: Arg, O: Arg, P: Arg>(it: (G, H, I, J, K, L, M, N, O, P)) -> impl Args { it }
fn Args_traits_8<H: Arg, I: Arg, J: Arg, K: Arg, L: Arg, M: Arg, N: Arg, O: Arg, P: Arg>(it: (H, I, J, K, L, M, N, O, P)) -> impl Args { it }
fn Args_traits_9<I: Arg, J: Arg, K: Arg, L: Arg, M: Arg, N: Arg, O: Arg, P: Arg>(it: (I, J, K, L, M, N, O, P)) -> impl Args { it }
fn Args_traits_10<J: Arg, K: Arg, L: Arg, M: Arg, N: Arg, O: Arg, P: Arg>(it: (J, K, L, M, N, O, P)) -> impl Args { it }
fn Args_traits_11<K: Arg, L: Arg, M: Arg, N: Arg, O: Arg, P: Arg>(it: (K, L, M, N, O, P)) -> impl Args { it }
fn Args_traits_12<L: Arg, M: Arg, N: Arg, O: Arg, P: Arg>(it: (L, M, N, O, P)) -> impl Args { it }
fn Args_traits_13<M: Arg, N: Arg, O: Arg, P: Arg>(it: (M, N, O, P)) -> impl Args { it }
fn Args_traits_14<N: Arg, O: Arg, P: Arg>(it: (N, O, P)) -> impl Args { it }
fn Args_traits_15<O: Arg, P: Arg>(it: (O, P)) -> impl Args { it }
fn Args_traits_16<P: Arg>(it: (P,)) -> impl Args { it }
fn Args_traits_17(it: ()) -> impl Args { it }
fn Args_traits_18(it: ArgList<'_>) -> impl Args { it }
fn Args_traits_19(it: &mut ArgList<'_>) -> impl Args { it }

use lastcall::Backend;
fn Backend_Cuda_can_be_built() -> Backend { Backend::Cuda }
fn Backend_OpenCl_can_be_built() -> Backend { Backend::OpenCl }
fn Backend_variants(it: Backend) { match it { Backend::Cuda { .. } => {} Backend::OpenCl { .. } => {} _ => {} } }
fn Backend_traits(it: Backend) -> impl Clone + Copy + Eq + PartialEq + Send + Sync + Unpin + std::fmt::Debug + std::fmt::Display + std::hash::Hash + std::panic::RefUnwindSafe + std::panic::UnwindSafe { it }

use lastcall::Buffer;
fn Buffer_len<'this, T: Plain>(this: &'this Buffer<T>) -> usize { <Buffer<T>>::len(this) }
fn Buffer_is_empty<'this, T: Plain>(this: &'this Buffer<T>) -> bool { <Buffer<T>>::is_empty(this) }
fn Buffer_slice<'this, T: Plain>(this: &'this Buffer<T>, range: impl std::ops::RangeBounds<usize>) -> Result<Slice<'this, T>> { <Buffer<T>>::slice(this, range) }
fn Buffer_slice_mut<'this, T: Plain>(this: &'this mut Buffer<T>, range: impl std::ops::RangeBounds<usize>) -> Result<SliceMut<'this, T>> { <Buffer<T>>::slice_mut(this, range) }
fn Buffer_set_label<'this, T: 'static + Plain>(this: &'this Buffer<T>, label: &str) { <Buffer<T>>::set_label(this, label) }
fn Buffer_with_label<T: 'static + Plain>(this: Buffer<T>, label: &str) -> Buffer<T> { <Buffer<T>>::with_label(this, label) }
fn Buffer_raw<'a, T: Plain>(this: &'a Buffer<T>, queue: &'a Queue) -> Result<RawHandle<'a>> { <Buffer<T>>::raw(this, queue) }
fn Buffer_raw_mut<'a, T: Plain>(this: &'a mut Buffer<T>, queue: &'a Queue) -> Result<RawHandle<'a>> { <Buffer<T>>::raw_mut(this, queue) }
fn Buffer_traits<T: Plain>(it: Buffer<T>) -> impl Send + Sync { it }
fn Buffer_traits_2<T: Plain>(it: Buffer<T>) -> impl Unpin where T: Unpin { it }
fn Buffer_traits_3<T: Plain>(it: &Buffer<T>) -> impl Arg { it }
fn Buffer_traits_4<T: Plain>(it: &mut Buffer<T>) -> impl Arg { it }
fn Buffer_traits_5<T: 'static + Plain>(it: Buffer<T>) -> impl std::fmt::Debug { it }
fn Buffer_traits_6<'a, T: Plain>(it: Slice<'a, T>) -> impl From<&'a Buffer<T>> { it }
fn Buffer_traits_7<'a, T: Plain>(it: SliceMut<'a, T>) -> impl From<&'a mut Buffer<T>> { it }
fn Buffer_traits_8<T: Plain + 'static>(it: Buffer<T>) -> impl Parent { it }

use lastcall::BuildError;
fn BuildError_reason(it: BuildError) -> String { let BuildError { reason: field, .. } = it else { panic!() }; field }
fn BuildError_log(it: BuildError) -> String { let BuildError { log: field, .. } = it else { panic!() }; field }
fn BuildError_options(it: BuildError) -> Vec<String> { let BuildError { options: field, .. } = it else { panic!() }; field }
fn BuildError_device(it: BuildError) -> String { let BuildError { device: field, .. } = it else { panic!() }; field }
fn BuildError_driver_version(it: BuildError) -> String { let BuildError { driver_version: field, .. } = it else { panic!() }; field }
fn BuildError_traits(it: BuildError) -> impl Clone + Send + Sync + Unpin + std::error::Error + std::fmt::Debug + std::fmt::Display + std::panic::RefUnwindSafe + std::panic::UnwindSafe { it }

use lastcall::Context;
fn Context_device<'this>(this: &'this Context) -> &'this Device { <Context>::device(this) }
fn Context_free_memory<'this>(this: &'this Context) -> Result<Option<u64>> { <Context>::free_memory(this) }
fn Context_limit<'this>(this: &'this Context, limit: Limit) -> Result<usize> { <Context>::limit(this, limit) }
fn Context_set_limit<'this>(this: &'this Context, limit: Limit, bytes: usize) -> Result<()> { <Context>::set_limit(this, limit, bytes) }
fn Context_release_subtree<'this>(this: &'this Context) -> Report { <Context>::release_subtree(this) }
fn Context_set_label<'this>(this: &'this Context, label: &str) { <Context>::set_label(this, label) }
fn Context_with_label(this: Context, label: &str) -> Context { <Context>::with_label(this, label) }
fn Context_raw<'this>(this: &'this Context) -> Result<RawHandle<'this>> { <Context>::raw(this) }
fn Context_borrow_queue<'this>(this: &'this Context, queue: *mut std::ffi::c_void, owner: impl Send + 'static) -> Result<Queue> { unsafe { <Context>::borrow_queue(this, queue, owner) } }
fn Context_borrow_buffer<'this, T: Plain>(this: &'this Context, memory: u64, len: usize, owner: impl Send + 'static) -> Result<Buffer<T>> { unsafe { <Context>::borrow_buffer::<T>(this, memory, len, owner) } }
fn Context_alloc_pinned<'this, T: Plain>(this: &'this Context, len: usize) -> Result<Pinned<T>> { <Context>::alloc_pinned::<T>(this, len) }
fn Context_build<'this>(this: &'this Context, source: impl std::borrow::Borrow<Source>) -> Result<Program> { <Context>::build(this, source) }
fn Context_new_queue<'this>(this: &'this Context) -> Result<Queue> { <Context>::new_queue(this) }
fn Context_traits(it: Context) -> impl Clone + Parent + Send + Sync + Unpin + std::fmt::Debug { it }

use lastcall::Device;
fn Device_open<'this>(this: &'this Device) -> Result<Context> { <Device>::open(this) }
fn Device_backend<'this>(this: &'this Device) -> Backend { <Device>::backend(this) }
fn Device_id<'this>(this: &'this Device) -> String { <Device>::id(this) }
fn Device_name<'this>(this: &'this Device) -> &'this str { <Device>::name(this) }
fn Device_driver_version<'this>(this: &'this Device) -> &'this str { <Device>::driver_version(this) }
fn Device_memory<'this>(this: &'this Device) -> u64 { <Device>::memory(this) }
fn Device_compute_units<'this>(this: &'this Device) -> u32 { <Device>::compute_units(this) }
fn Device_uuid<'this>(this: &'this Device) -> Option<[u8; 16]> { <Device>::uuid(this) }
fn Device_pci_address<'this>(this: &'this Device) -> Option<&'this str> { <Device>::pci_address(this) }
fn Device_raw<'this>(this: &'this Device) -> usize { <Device>::raw(this) }
fn Device_borrow_context<'this>(this: &'this Device, context: *mut std::ffi::c_void, owner: impl Send + 'static) -> Result<Context> { unsafe { <Device>::borrow_context(this, context, owner) } }
fn Device_traits(it: Device) -> impl Clone + Send + Sync + Unpin + std::fmt::Debug + std::fmt::Display { it }

use lastcall::Dims;
fn Dims_traits(it: usize) -> impl Dims { it }
fn Dims_traits_2(it: [usize; 1]) -> impl Dims { it }
fn Dims_traits_3(it: [usize; 2]) -> impl Dims { it }
fn Dims_traits_4(it: [usize; 3]) -> impl Dims { it }
fn Dims_traits_5(it: (usize, usize)) -> impl Dims { it }
fn Dims_traits_6(it: (usize, usize, usize)) -> impl Dims { it }
fn Dims_traits_7(it: u32) -> impl Dims { it }
fn Dims_traits_8(it: [u32; 1]) -> impl Dims { it }
fn Dims_traits_9(it: [u32; 2]) -> impl Dims { it }
fn Dims_traits_10(it: [u32; 3]) -> impl Dims { it }
fn Dims_traits_11(it: (u32, u32)) -> impl Dims { it }
fn Dims_traits_12(it: (u32, u32, u32)) -> impl Dims { it }
fn Dims_traits_13(it: u64) -> impl Dims { it }
fn Dims_traits_14(it: [u64; 1]) -> impl Dims { it }
fn Dims_traits_15(it: [u64; 2]) -> impl Dims { it }
fn Dims_traits_16(it: [u64; 3]) -> impl Dims { it }
fn Dims_traits_17(it: (u64, u64)) -> impl Dims { it }
fn Dims_traits_18(it: (u64, u64, u64)) -> impl Dims { it }
fn Dims_traits_19(it: i32) -> impl Dims { it }
fn Dims_traits_20(it: [i32; 1]) -> impl Dims { it }
fn Dims_traits_21(it: [i32; 2]) -> impl Dims { it }
fn Dims_traits_22(it: [i32; 3]) -> impl Dims { it }
fn Dims_traits_23(it: (i32, i32)) -> impl Dims { it }
fn Dims_traits_24(it: (i32, i32, i32)) -> impl Dims { it }

use lastcall::Error;
fn Error_ShutDown_action(it: Error) -> &'static str { let Error::ShutDown { action: field, .. } = it else { panic!() }; field }
fn Error_Released_action(it: Error) -> &'static str { let Error::Released { action: field, .. } = it else { panic!() }; field }
fn Error_Forked_can_be_built() -> Error { Error::Forked }
fn Error_NoDevice_reason(it: Error) -> String { let Error::NoDevice { reason: field, .. } = it else { panic!() }; field }
fn Error_NoDevice_problems(it: Error) -> Vec<String> { let Error::NoDevice { problems: field, .. } = it else { panic!() }; field }
fn Error_InvalidSetting_reason(it: Error) -> String { let Error::InvalidSetting { reason: field, .. } = it else { panic!() }; field }
fn Error_InvalidArgument_action(it: Error) -> &'static str { let Error::InvalidArgument { action: field, .. } = it else { panic!() }; field }
fn Error_InvalidArgument_reason(it: Error) -> String { let Error::InvalidArgument { reason: field, .. } = it else { panic!() }; field }
fn Error_Unsupported_action(it: Error) -> &'static str { let Error::Unsupported { action: field, .. } = it else { panic!() }; field }
fn Error_Unsupported_reason(it: Error) -> String { let Error::Unsupported { reason: field, .. } = it else { panic!() }; field }
fn Error_WrongContext_action(it: Error) -> &'static str { let Error::WrongContext { action: field, .. } = it else { panic!() }; field }
fn Error_WrongContext_kind(it: Error) -> &'static str { let Error::WrongContext { kind: field, .. } = it else { panic!() }; field }
fn Error_WrongContext_expected(it: Error) -> String { let Error::WrongContext { expected: field, .. } = it else { panic!() }; field }
fn Error_WrongContext_found(it: Error) -> String { let Error::WrongContext { found: field, .. } = it else { panic!() }; field }
fn Error_UnknownKernel_name(it: Error) -> String { let Error::UnknownKernel { name: field, .. } = it else { panic!() }; field }
fn Error_UnknownKernel_available(it: Error) -> Option<Vec<String>> { let Error::UnknownKernel { available: field, .. } = it else { panic!() }; field }
fn Error_OutOfMemory_device(it: Error) -> String { let Error::OutOfMemory { device: field, .. } = it else { panic!() }; field }
fn Error_OutOfMemory_requested(it: Error) -> u64 { let Error::OutOfMemory { requested: field, .. } = it else { panic!() }; field }
fn Error_OutOfMemory_free(it: Error) -> Option<u64> { let Error::OutOfMemory { free: field, .. } = it else { panic!() }; field }
fn Error_OutOfMemory_largest(it: Error) -> Option<u64> { let Error::OutOfMemory { largest: field, .. } = it else { panic!() }; field }
fn Error_Build_0(it: Error) -> Box<BuildError> { let Error::Build { 0: field, .. } = it else { panic!() }; field }
fn Error_Build_can_be_built(_0: Box<BuildError>) -> Error { Error::Build(_0) }
fn Error_DeviceFault_device(it: Error) -> String { let Error::DeviceFault { device: field, .. } = it else { panic!() }; field }
fn Error_DeviceFault_cause(it: Error) -> String { let Error::DeviceFault { cause: field, .. } = it else { panic!() }; field }
fn Error_DeviceFault_advice(it: Error) -> &'static str { let Error::DeviceFault { advice: field, .. } = it else { panic!() }; field }
fn Error_DeviceFault_suspects(it: Error) -> Vec<String> { let Error::DeviceFault { suspects: field, .. } = it else { panic!() }; field }
fn Error_ContextLost_device(it: Error) -> String { let Error::ContextLost { device: field, .. } = it else { panic!() }; field }
fn Error_Panicked_message(it: Error) -> String { let Error::Panicked { message: field, .. } = it else { panic!() }; field }
fn Error_Driver_action(it: Error) -> &'static str { let Error::Driver { action: field, .. } = it else { panic!() }; field }
fn Error_Driver_device(it: Error) -> String { let Error::Driver { device: field, .. } = it else { panic!() }; field }
fn Error_Driver_call(it: Error) -> &'static str { let Error::Driver { call: field, .. } = it else { panic!() }; field }
fn Error_Driver_code(it: Error) -> i32 { let Error::Driver { code: field, .. } = it else { panic!() }; field }
fn Error_Driver_name(it: Error) -> &'static str { let Error::Driver { name: field, .. } = it else { panic!() }; field }
fn Error_variants(it: Error) { match it { Error::ShutDown { .. } => {} Error::Released { .. } => {} Error::Forked { .. } => {} Error::NoDevice { .. } => {} Error::InvalidSetting { .. } => {} Error::InvalidArgument { .. } => {} Error::Unsupported { .. } => {} Error::WrongContext { .. } => {} Error::UnknownKernel { .. } => {} Error::OutOfMemory { .. } => {} Error::Build { .. } => {} Error::DeviceFault { .. } => {} Error::ContextLost { .. } => {} Error::Panicked { .. } => {} Error::Driver { .. } => {} _ => {} } }
fn Error_traits(it: Error) -> impl Clone + Send + Sync + Unpin + std::error::Error + std::fmt::Debug + std::fmt::Display + std::panic::RefUnwindSafe + std::panic::UnwindSafe { it }
fn Error_traits_2<T: Plain>(it: Error) -> impl From<TransferError<T>> { it }

use lastcall::Event;
fn Event_on_complete<'this>(this: &'this Event, callback: impl FnOnce(Result<()>) + Send + 'static) -> Result<()> { <Event>::on_complete(this, callback) }
fn Event_wait<'this>(this: &'this Event) -> Result<()> { <Event>::wait(this) }
fn Event_is_complete<'this>(this: &'this Event) -> Result<bool> { <Event>::is_complete(this) }
fn Event_wait_timeout<'this>(this: &'this Event, timeout: std::time::Duration) -> Result<bool> { <Event>::wait_timeout(this, timeout) }
fn Event_elapsed_since<'this>(this: &'this Event, start: &Event) -> Result<std::time::Duration> { <Event>::elapsed_since(this, start) }
fn Event_set_label<'this>(this: &'this Event, label: &str) { <Event>::set_label(this, label) }
fn Event_with_label(this: Event, label: &str) -> Event { <Event>::with_label(this, label) }
fn Event_raw<'this>(this: &'this Event) -> Result<RawHandle<'this>> { <Event>::raw(this) }
fn Event_traits(it: Event) -> impl Clone + IntoFuture<Output = std::result::Result<(), Error>, IntoFuture = EventFuture> + Parent + Send + Sync + Unpin + std::fmt::Debug { it }
fn Event_traits_2(it: &Event) -> impl IntoFuture<Output = std::result::Result<(), Error>, IntoFuture = EventFuture> { it }

use lastcall::EventFuture;
fn EventFuture_traits(it: EventFuture) -> impl Future<Output = std::result::Result<(), Error>> + Send + Sync + Unpin + std::fmt::Debug + std::panic::RefUnwindSafe + std::panic::UnwindSafe { it }

use lastcall::ExitMode;
fn ExitMode_is_reexported(it: lastcall_shutdown::ExitMode) -> lastcall::ExitMode { it }

use lastcall::Grid;
fn Grid_threads(count: impl Dims) -> Grid { <Grid>::threads(count) }
fn Grid_groups(count: impl Dims, size: impl Dims) -> Grid { <Grid>::groups(count, size) }
fn Grid_traits(it: Grid) -> impl Clone + Copy + Eq + PartialEq + Send + Sync + Unpin + std::fmt::Debug + std::panic::RefUnwindSafe + std::panic::UnwindSafe { it }

use lastcall::GuardWatch;
fn GuardWatch_is_reexported(it: lastcall_shutdown::GuardWatch) -> lastcall::GuardWatch { it }

use lastcall::Incident;
fn Incident_is_reexported(it: lastcall_shutdown::Incident) -> lastcall::Incident { it }

use lastcall::Kernel;
fn Kernel_name<'this>(this: &'this Kernel) -> &'this str { <Kernel>::name(this) }
fn Kernel_max_group_size<'this>(this: &'this Kernel) -> usize { <Kernel>::max_group_size(this) }
fn Kernel_set_label<'this>(this: &'this Kernel, label: &str) { <Kernel>::set_label(this, label) }
fn Kernel_with_label(this: Kernel, label: &str) -> Kernel { <Kernel>::with_label(this, label) }
fn Kernel_traits(it: Kernel) -> impl Clone + Parent + Send + Sync + Unpin + std::fmt::Debug { it }

use lastcall::Limit;
fn Limit_HeapBytes_can_be_built() -> Limit { Limit::HeapBytes }
fn Limit_StackBytes_can_be_built() -> Limit { Limit::StackBytes }
fn Limit_variants(it: Limit) { match it { Limit::HeapBytes { .. } => {} Limit::StackBytes { .. } => {} _ => {} } }
fn Limit_traits(it: Limit) -> impl Clone + Copy + Eq + PartialEq + Send + Sync + Unpin + std::fmt::Debug + std::panic::RefUnwindSafe + std::panic::UnwindSafe { it }

use lastcall::Local;
fn Local_new<T>(len: usize) -> Local<T> { <Local<T>>::new(len) }
fn Local_traits<T>(it: Local<T>) -> impl Arg + Send + Sync + Unpin + std::panic::RefUnwindSafe + std::panic::UnwindSafe { it }
fn Local_traits_2<T: Clone>(it: Local<T>) -> impl Clone { it }
fn Local_traits_3<T: Copy>(it: Local<T>) -> impl Copy { it }
fn Local_traits_4<T: std::fmt::Debug>(it: Local<T>) -> impl std::fmt::Debug { it }

use lastcall::Manage;
fn Manage_under<'a, T: Send + 'static>(this: Manage<'a, T>, parent: &'a impl Parent) -> Manage<'a, T> { <Manage<'a, T>>::under(this, parent) }
fn Manage_label<'a, T: Send + 'static>(this: Manage<'a, T>, label: &str) -> Manage<'a, T> { <Manage<'a, T>>::label(this, label) }
fn Manage_drain_with<'a, T: Send + 'static, E: std::fmt::Display>(this: Manage<'a, T>, drain: impl FnMut(&mut T) -> Result<(), E> + Send + 'static) -> Manage<'a, T> { <Manage<'a, T>>::drain_with::<E>(this, drain) }
fn Manage_release_with<'a, T: Send + 'static, E: std::fmt::Display>(this: Manage<'a, T>, release: impl FnOnce(T) -> Result<(), E> + Send + 'static) -> Manage<'a, T> { <Manage<'a, T>>::release_with::<E>(this, release) }
fn Manage_finish<'a, T: Send + 'static>(this: Manage<'a, T>) -> Result<Managed<T>> { <Manage<'a, T>>::finish(this) }
fn Manage_traits<'a, T>(it: Manage<'a, T>) -> impl Send where T: Send { it }
fn Manage_traits_2<'a, T>(it: Manage<'a, T>) -> impl Unpin where T: Unpin { it }
fn Manage_traits_3<T>(it: Manage<'_, T>) -> impl std::fmt::Debug { it }

use lastcall::Managed;
fn Managed_lock<'this, T: Send + 'static>(this: &'this Managed<T>) -> Result<ManagedMut<'this, T>> { <Managed<T>>::lock(this) }
fn Managed_with_mut<'this, T: Send + 'static, R>(this: &'this Managed<T>, access: impl FnOnce(&mut T) -> R) -> Result<R> { <Managed<T>>::with_mut::<R>(this, access) }
fn Managed_read<'this, T: Send + Sync + 'static>(this: &'this Managed<T>) -> Result<ManagedRef<'this, T>> { <Managed<T>>::read(this) }
fn Managed_with<'this, T: Send + Sync + 'static, R>(this: &'this Managed<T>, access: impl FnOnce(&T) -> R) -> Result<R> { <Managed<T>>::with::<R>(this, access) }
fn Managed_release_subtree<'this, T: Send + 'static>(this: &'this Managed<T>) -> Report { <Managed<T>>::release_subtree(this) }
fn Managed_set_label<'this, T: 'static + Send>(this: &'this Managed<T>, label: &str) { <Managed<T>>::set_label(this, label) }
fn Managed_with_label<T: 'static + Send>(this: Managed<T>, label: &str) -> Managed<T> { <Managed<T>>::with_label(this, label) }
fn Managed_traits<T: Send + 'static>(it: Managed<T>) -> impl Clone + Parent + Send + Sync + Unpin { it }
fn Managed_traits_2<T: 'static + Send>(it: Managed<T>) -> impl std::fmt::Debug { it }

use lastcall::ManagedMut;
fn ManagedMut_traits<'a, T>(it: ManagedMut<'a, T>) -> impl Unpin + std::panic::RefUnwindSafe + std::panic::UnwindSafe { it }
fn ManagedMut_traits_2<T>(it: ManagedMut<'_, T>) -> impl std::ops::Deref<Target = T> + std::ops::DerefMut { it }
fn ManagedMut_traits_3<T: std::fmt::Debug>(it: ManagedMut<'_, T>) -> impl std::fmt::Debug { it }

use lastcall::ManagedRef;
fn ManagedRef_traits<'a, T>(it: ManagedRef<'a, T>) -> impl Unpin { it }
fn ManagedRef_traits_2<'a, T>(it: ManagedRef<'a, T>) -> impl std::panic::RefUnwindSafe + std::panic::UnwindSafe where T: std::panic::RefUnwindSafe { it }
fn ManagedRef_traits_3<T>(it: ManagedRef<'_, T>) -> impl std::ops::Deref<Target = T> { it }
fn ManagedRef_traits_4<T: std::fmt::Debug>(it: ManagedRef<'_, T>) -> impl std::fmt::Debug { it }

use lastcall::NodeInfo;
fn NodeInfo_is_reexported(it: lastcall_shutdown::NodeInfo) -> lastcall::NodeInfo { it }

use lastcall::Overrun;
fn Overrun_is_reexported(it: lastcall_shutdown::Overrun) -> lastcall::Overrun { it }

use lastcall::Parent;
fn Parent_traits(it: Context) -> impl Parent { it }
fn Parent_traits_2(it: Queue) -> impl Parent { it }
fn Parent_traits_3(it: Program) -> impl Parent { it }
fn Parent_traits_4(it: Kernel) -> impl Parent { it }
fn Parent_traits_5(it: Event) -> impl Parent { it }
fn Parent_traits_6<T: Plain + 'static>(it: Buffer<T>) -> impl Parent { it }
fn Parent_traits_7<T: Send + 'static>(it: Managed<T>) -> impl Parent { it }

use lastcall::Pass;
fn Pass_traits<'a>(it: Pass<'a>) -> impl Unpin + std::fmt::Debug + std::panic::RefUnwindSafe + std::panic::UnwindSafe { it }

use lastcall::Pinned;
fn Pinned_len<'this, T: Plain>(this: &'this Pinned<T>) -> usize { <Pinned<T>>::len(this) }
fn Pinned_is_empty<'this, T: Plain>(this: &'this Pinned<T>) -> bool { <Pinned<T>>::is_empty(this) }
fn Pinned_read<'this, T: Plain>(this: &'this Pinned<T>) -> Result<PinnedRef<'this, T>> { <Pinned<T>>::read(this) }
fn Pinned_write<'this, T: Plain>(this: &'this mut Pinned<T>) -> Result<PinnedMut<'this, T>> { <Pinned<T>>::write(this) }
fn Pinned_set_label<'this, T: 'static + Plain>(this: &'this Pinned<T>, label: &str) { <Pinned<T>>::set_label(this, label) }
fn Pinned_with_label<T: 'static + Plain>(this: Pinned<T>, label: &str) -> Pinned<T> { <Pinned<T>>::with_label(this, label) }
fn Pinned_traits<T: Plain>(it: Pinned<T>) -> impl Send + Sync { it }
fn Pinned_traits_2<T: Plain>(it: Pinned<T>) -> impl Unpin where T: Unpin { it }
fn Pinned_traits_3<T: 'static + Plain>(it: Pinned<T>) -> impl std::fmt::Debug { it }

use lastcall::PinnedMut;
fn PinnedMut_traits<'a, T>(it: PinnedMut<'a, T>) -> impl Unpin { it }
fn PinnedMut_traits_2<'a, T>(it: PinnedMut<'a, T>) -> impl std::panic::RefUnwindSafe where T: std::panic::RefUnwindSafe { it }
fn PinnedMut_traits_3<'a, T: std::fmt::Debug>(it: PinnedMut<'a, T>) -> impl std::fmt::Debug { it }
fn PinnedMut_traits_4<T>(it: PinnedMut<'_, T>) -> impl std::ops::Deref<Target = [T]> + std::ops::DerefMut { it }

use lastcall::PinnedRef;
fn PinnedRef_traits<'a, T>(it: PinnedRef<'a, T>) -> impl Unpin { it }
fn PinnedRef_traits_2<'a, T>(it: PinnedRef<'a, T>) -> impl std::panic::RefUnwindSafe + std::panic::UnwindSafe where T: std::panic::RefUnwindSafe { it }
fn PinnedRef_traits_3<T>(it: PinnedRef<'_, T>) -> impl std::ops::Deref<Target = [T]> { it }
fn PinnedRef_traits_4<T: std::fmt::Debug>(it: PinnedRef<'_, T>) -> impl std::fmt::Debug { it }

use lastcall::Plain;
fn Plain_implies(it: impl Plain) -> impl Copy + Send + Sync + 'static { it }
struct LeastPlain<T>(std::marker::PhantomData<fn() -> T>);
unsafe impl<T> Plain for LeastPlain<T> where Self: Copy + Send + Sync + 'static {  }
struct WholePlain<T>(std::marker::PhantomData<fn() -> T>);
unsafe impl<T> Plain for WholePlain<T> where Self: Copy + Send + Sync + 'static {  }
fn Plain_traits<T: bytemuck::Pod + Send + Sync>(it: T) -> impl Plain { it }

use lastcall::Program;
fn Program_raw<'this>(this: &'this Program) -> Result<RawHandle<'this>> { <Program>::raw(this) }
fn Program_build_log<'this>(this: &'this Program) -> &'this str { <Program>::build_log(this) }
fn Program_binary<'this>(this: &'this Program) -> Result<Vec<u8>> { <Program>::binary(this) }
fn Program_kernel<'this>(this: &'this Program, name: &str) -> Result<Kernel> { <Program>::kernel(this, name) }
fn Program_set_label<'this>(this: &'this Program, label: &str) { <Program>::set_label(this, label) }
fn Program_with_label(this: Program, label: &str) -> Program { <Program>::with_label(this, label) }
fn Program_traits(it: Program) -> impl Clone + Parent + Send + Sync + Unpin + std::fmt::Debug { it }

use lastcall::Queue;
fn Queue_alloc_zeroed<'this, T: Plain>(this: &'this Queue, len: usize) -> Result<Buffer<T>> { <Queue>::alloc_zeroed::<T>(this, len) }
fn Queue_alloc_uninit<'this, T: Plain>(this: &'this Queue, len: usize) -> Result<Buffer<T>> { <Queue>::alloc_uninit::<T>(this, len) }
fn Queue_upload<'this, T: Plain>(this: &'this Queue, data: &[T]) -> Result<Buffer<T>> { <Queue>::upload::<T>(this, data) }
fn Queue_download<'this, 'a, T: Plain>(this: &'this Queue, from: impl Into<Slice<'a, T>>) -> Result<Vec<T>> { <Queue>::download::<T>(this, from) }
fn Queue_write<'this, 'a, T: Plain>(this: &'this Queue, to: impl Into<SliceMut<'a, T>>, data: &[T]) -> Result<()> { <Queue>::write::<T>(this, to, data) }
fn Queue_read<'this, 'a, T: Plain>(this: &'this Queue, from: impl Into<Slice<'a, T>>, data: &mut [T]) -> Result<()> { <Queue>::read::<T>(this, from, data) }
fn Queue_copy<'this, 'a, T: Plain>(this: &'this Queue, from: impl Into<Slice<'a, T>>, to: impl Into<SliceMut<'a, T>>) -> Result<()> { <Queue>::copy::<T>(this, from, to) }
fn Queue_import<'this, 'a, T: Plain>(this: &'this Queue, from: impl Into<Slice<'a, T>>) -> Result<Buffer<T>> { <Queue>::import::<T>(this, from) }
fn Queue_fill<'this, 'a, T: Plain>(this: &'this Queue, to: impl Into<SliceMut<'a, T>>, value: T) -> Result<()> { <Queue>::fill::<T>(this, to, value) }
fn Queue_record<'this>(this: &'this Queue) -> Result<Event> { <Queue>::record(this) }
fn Queue_wait_for<'this>(this: &'this Queue, event: &Event) -> Result<()> { <Queue>::wait_for(this, event) }
fn Queue_raw<'this>(this: &'this Queue) -> Result<RawHandle<'this>> { <Queue>::raw(this) }
fn Queue_launch<'this>(this: &'this Queue, kernel: &Kernel, grid: Grid, args: impl Args) -> Result<()> { unsafe { <Queue>::launch(this, kernel, grid, args) } }
fn Queue_write_async<'this, 'a, T: Plain>(this: &'this Queue, to: impl Into<SliceMut<'a, T>>, from: Pinned<T>) -> Result<Transfer<T>, TransferError<T>> { <Queue>::write_async::<T>(this, to, from) }
fn Queue_read_async<'this, 'a, T: Plain>(this: &'this Queue, from: impl Into<Slice<'a, T>>, to: Pinned<T>) -> Result<Transfer<T>, TransferError<T>> { <Queue>::read_async::<T>(this, from, to) }
fn Queue_finish<'this>(this: &'this Queue) -> Result<()> { <Queue>::finish(this) }
fn Queue_set_label<'this>(this: &'this Queue, label: &str) { <Queue>::set_label(this, label) }
fn Queue_with_label(this: Queue, label: &str) -> Queue { <Queue>::with_label(this, label) }
fn Queue_traits(it: Queue) -> impl Clone + Parent + Send + Sync + Unpin + std::fmt::Debug { it }

use lastcall::RawHandle;
fn RawHandle_as_ptr<'this, 'a>(this: &'this RawHandle<'a>) -> *mut std::ffi::c_void { <RawHandle<'a>>::as_ptr(this) }
fn RawHandle_as_u64<'this, 'a>(this: &'this RawHandle<'a>) -> u64 { <RawHandle<'a>>::as_u64(this) }
fn RawHandle_traits<'a>(it: RawHandle<'a>) -> impl Unpin + std::panic::RefUnwindSafe + std::panic::UnwindSafe { it }
fn RawHandle_traits_2(it: RawHandle<'_>) -> impl std::fmt::Debug { it }

use lastcall::Report;
fn Report_is_reexported(it: lastcall_shutdown::Report) -> lastcall::Report { it }

use lastcall::Result;
fn Result_is<T, E>(it: Result<T, E>) -> std::result::Result<T, E> { it }
fn Result_defaults<T>(it: Result<T>) -> Result<T, Error> { it }

use lastcall::Runtime;
fn Runtime_devices<'this>(this: &'this Runtime) -> Result<Vec<Device>> { <Runtime>::devices(this) }
fn Runtime_default_device<'this>(this: &'this Runtime) -> Result<Device> { <Runtime>::default_device(this) }
fn Runtime_device<'this>(this: &'this Runtime, id: &str) -> Result<Device> { <Runtime>::device(this, id) }
fn Runtime_driver_problems<'this>(this: &'this Runtime) -> Result<Vec<String>> { <Runtime>::driver_problems(this) }
fn Runtime_manage<'this, T: Send + 'static>(this: &'this Runtime, value: T) -> Manage<'this, T> { <Runtime>::manage::<T>(this, value) }
fn Runtime_manage_arc<'this, T: Send + Sync + 'static>(this: &'this Runtime, value: std::sync::Arc<T>) -> Manage<'this, std::sync::Arc<T>> { <Runtime>::manage_arc::<T>(this, value) }
fn Runtime_new() -> Runtime { <Runtime>::new() }
fn Runtime_builder() -> RuntimeBuilder { <Runtime>::builder() }
fn Runtime_shutdown<'this>(this: &'this Runtime) -> Report { <Runtime>::shutdown(this) }
fn Runtime_on_shutdown<'this>(this: &'this Runtime, hook: impl FnOnce() + Send + 'static) -> Result<()> { <Runtime>::on_shutdown(this, hook) }
fn Runtime_enter<'this>(this: &'this Runtime) -> Result<Pass<'this>> { <Runtime>::enter(this) }
fn Runtime_poll<'this>(this: &'this Runtime) -> bool { <Runtime>::poll(this) }
fn Runtime_collect<'this>(this: &'this Runtime) -> bool { <Runtime>::collect(this) }
fn Runtime_snapshot<'this>(this: &'this Runtime) -> Snapshot { <Runtime>::snapshot(this) }
fn Runtime_traits(it: Runtime) -> impl Clone + Default + Send + Sync + Unpin + std::fmt::Debug { it }

use lastcall::RuntimeBuilder;
fn RuntimeBuilder_deadline(this: RuntimeBuilder, deadline: std::time::Duration) -> RuntimeBuilder { <RuntimeBuilder>::deadline(this, deadline) }
fn RuntimeBuilder_exit_mode(this: RuntimeBuilder, mode: ExitMode) -> RuntimeBuilder { <RuntimeBuilder>::exit_mode(this, mode) }
fn RuntimeBuilder_overrun(this: RuntimeBuilder, overrun: Overrun) -> RuntimeBuilder { <RuntimeBuilder>::overrun(this, overrun) }
fn RuntimeBuilder_wake(this: RuntimeBuilder, wake: impl Fn() + Send + Sync + 'static) -> RuntimeBuilder { <RuntimeBuilder>::wake(this, wake) }
fn RuntimeBuilder_wake_fd(this: RuntimeBuilder, fd: impl Into<std::os::fd::OwnedFd>) -> RuntimeBuilder { <RuntimeBuilder>::wake_fd(this, fd) }
fn RuntimeBuilder_build(this: RuntimeBuilder) -> Runtime { <RuntimeBuilder>::build(this) }
fn RuntimeBuilder_traits(it: RuntimeBuilder) -> impl Clone + Send + Sync + Unpin + std::fmt::Debug { it }

use lastcall::Slice;
fn Slice_len<'this, 'a, T: Plain>(this: &'this Slice<'a, T>) -> usize { <Slice<'a, T>>::len(this) }
fn Slice_is_empty<'this, 'a, T: Plain>(this: &'this Slice<'a, T>) -> bool { <Slice<'a, T>>::is_empty(this) }
fn Slice_traits<'a, T: Plain>(it: Slice<'a, T>) -> impl From<&'a Buffer<T>> + Send + Sync + Unpin { it }
fn Slice_traits_2<T: Plain>(it: Slice<'_, T>) -> impl Arg + std::fmt::Debug { it }
fn Slice_traits_3<'a, T: Clone + Plain>(it: Slice<'a, T>) -> impl Clone { it }
fn Slice_traits_4<'a, T: Copy + Plain>(it: Slice<'a, T>) -> impl Copy { it }

use lastcall::SliceMut;
fn SliceMut_len<'this, 'a, T: Plain>(this: &'this SliceMut<'a, T>) -> usize { <SliceMut<'a, T>>::len(this) }
fn SliceMut_is_empty<'this, 'a, T: Plain>(this: &'this SliceMut<'a, T>) -> bool { <SliceMut<'a, T>>::is_empty(this) }
fn SliceMut_traits<'a, T: Plain>(it: SliceMut<'a, T>) -> impl From<&'a mut Buffer<T>> + Send + Sync + Unpin { it }
fn SliceMut_traits_2<T: Plain>(it: SliceMut<'_, T>) -> impl Arg { it }
fn SliceMut_traits_3<'a, T: std::fmt::Debug + Plain>(it: SliceMut<'a, T>) -> impl std::fmt::Debug { it }

use lastcall::Snapshot;
fn Snapshot_is_reexported(it: lastcall_shutdown::Snapshot) -> lastcall::Snapshot { it }

use lastcall::Source;
fn Source_new() -> Source { <Source>::new() }
fn Source_cuda_c(this: Source, text: impl Into<String>) -> Source { <Source>::cuda_c(this, text) }
fn Source_ptx(this: Source, text: impl Into<String>) -> Source { <Source>::ptx(this, text) }
fn Source_cuda_binary(this: Source, bytes: impl Into<Vec<u8>>) -> Source { unsafe { <Source>::cuda_binary(this, bytes) } }
fn Source_opencl_c(this: Source, text: impl Into<String>) -> Source { <Source>::opencl_c(this, text) }
fn Source_opencl_binary(this: Source, bytes: impl Into<Vec<u8>>) -> Source { unsafe { <Source>::opencl_binary(this, bytes) } }
fn Source_option(this: Source, option: impl Into<String>) -> Source { <Source>::option(this, option) }
fn Source_cuda_option(this: Source, option: impl Into<String>) -> Source { <Source>::cuda_option(this, option) }
fn Source_opencl_option(this: Source, option: impl Into<String>) -> Source { <Source>::opencl_option(this, option) }
fn Source_traits(it: Source) -> impl Clone + Default + Send + Sync + Unpin + std::fmt::Debug + std::panic::RefUnwindSafe + std::panic::UnwindSafe { it }

use lastcall::Transfer;
fn Transfer_event<'this, T: Plain>(this: &'this Transfer<T>) -> &'this Event { <Transfer<T>>::event(this) }
fn Transfer_wait<T: Plain>(this: Transfer<T>) -> Result<Pinned<T>> { <Transfer<T>>::wait(this) }
fn Transfer_traits<T: Plain>(it: Transfer<T>) -> impl Send + Sync { it }
fn Transfer_traits_2<T: Plain>(it: Transfer<T>) -> impl Unpin where T: Unpin { it }
fn Transfer_traits_3<T: std::fmt::Debug + Plain>(it: Transfer<T>) -> impl std::fmt::Debug { it }

use lastcall::TransferError;
fn TransferError_error<T: Plain>(it: TransferError<T>) -> Error { let TransferError { error: field, .. } = it else { panic!() }; field }
fn TransferError_host<T: Plain>(it: TransferError<T>) -> Option<Pinned<T>> { let TransferError { host: field, .. } = it else { panic!() }; field }
fn TransferError_traits<T: Plain>(it: TransferError<T>) -> impl Send + Sync + std::fmt::Debug + std::fmt::Display { it }
fn TransferError_traits_2<T: Plain>(it: TransferError<T>) -> impl Unpin where T: Unpin { it }
fn TransferError_traits_3<T: Plain>(it: TransferError<T>) -> impl std::error::Error where TransferError<T>: std::fmt::Debug + std::fmt::Display { it }
fn TransferError_traits_4<T: Plain>(it: Error) -> impl From<TransferError<T>> { it }

use lastcall::interpose_exit;

use lastcall::keep_guard_newest;
fn keep_guard_newest_is_reexported() { _ = [lastcall_shutdown::keep_guard_newest, lastcall::keep_guard_newest]; }

use lastcall::rearm_guard;
fn rearm_guard_is_reexported() { _ = [lastcall_shutdown::rearm_guard, lastcall::rearm_guard]; }

use lastcall::testing::Ending;
fn Ending_Hung_can_be_built() -> Ending { Ending::Hung }
fn Ending_Killed_can_be_built() -> Ending { Ending::Killed }
fn Ending_Panicked_can_be_built() -> Ending { Ending::Panicked }
fn Ending_WrongStatus_can_be_built() -> Ending { Ending::WrongStatus }
fn Ending_Abandoned_can_be_built() -> Ending { Ending::Abandoned }
fn Ending_FailedCheck_can_be_built() -> Ending { Ending::FailedCheck }
fn Ending_Leaked_can_be_built() -> Ending { Ending::Leaked }
fn Ending_Clean_can_be_built() -> Ending { Ending::Clean }
fn Ending_variants(it: Ending) { match it { Ending::Hung { .. } => {} Ending::Killed { .. } => {} Ending::Panicked { .. } => {} Ending::WrongStatus { .. } => {} Ending::Abandoned { .. } => {} Ending::FailedCheck { .. } => {} Ending::Leaked { .. } => {} Ending::Clean { .. } => {} _ => {} } }
fn Ending_traits(it: Ending) -> impl Clone + Copy + Eq + PartialEq + Send + Sync + Unpin + std::cmp::Ord + std::cmp::PartialOrd + std::fmt::Debug + std::fmt::Display + std::hash::Hash + std::panic::RefUnwindSafe + std::panic::UnwindSafe { it }

use lastcall::testing::ExitTest;
fn ExitTest_new() -> ExitTest { <ExitTest>::new() }
fn ExitTest_runs(this: ExitTest, runs: u32) -> ExitTest { <ExitTest>::runs(this, runs) }
fn ExitTest_seed(this: ExitTest, first_seed: u64) -> ExitTest { <ExitTest>::seed(this, first_seed) }
fn ExitTest_time_limit(this: ExitTest, time_limit: std::time::Duration) -> ExitTest { <ExitTest>::time_limit(this, time_limit) }
fn ExitTest_status(this: ExitTest, status: i32) -> ExitTest { <ExitTest>::status(this, status) }
fn ExitTest_allow(this: ExitTest, ending: Ending) -> ExitTest { <ExitTest>::allow(this, ending) }
fn ExitTest_env(this: ExitTest, name: impl Into<std::ffi::OsString>, value: impl Into<std::ffi::OsString>) -> ExitTest { <ExitTest>::env(this, name, value) }
fn ExitTest_empty_dir(this: ExitTest, name: impl Into<std::ffi::OsString>) -> ExitTest { <ExitTest>::empty_dir(this, name) }
fn ExitTest_check(this: ExitTest, check: impl Fn(&Run) -> std::result::Result<(), String> + Send + 'static) -> ExitTest { <ExitTest>::check(this, check) }
fn ExitTest_run(this: ExitTest, body: impl FnOnce() -> std::result::Result<(), Box<dyn std::error::Error>>) -> Summary { <ExitTest>::run(this, body) }
fn ExitTest_run_command(this: ExitTest, command: &mut std::process::Command) -> Summary { <ExitTest>::run_command(this, command) }
fn ExitTest_traits(it: ExitTest) -> impl Default + Send + Unpin + std::fmt::Debug { it }

use lastcall::testing::LeakTest;
fn LeakTest_new() -> LeakTest { <LeakTest>::new() }
fn LeakTest_allow(this: LeakTest, label: impl Into<String>) -> LeakTest { <LeakTest>::allow(this, label) }
fn LeakTest_run(this: LeakTest, test: impl FnOnce(&Runtime) -> std::result::Result<(), Box<dyn std::error::Error>>) { <LeakTest>::run(this, test) }
fn LeakTest_traits(it: LeakTest) -> impl Clone + Default + Send + Sync + Unpin + std::fmt::Debug + std::panic::RefUnwindSafe + std::panic::UnwindSafe { it }

use lastcall::testing::Run;
fn Run_seed<'this>(this: &'this Run) -> u64 { <Run>::seed(this) }
fn Run_status<'this>(this: &'this Run) -> Option<std::process::ExitStatus> { <Run>::status(this) }
fn Run_stdout<'this>(this: &'this Run) -> &'this str { <Run>::stdout(this) }
fn Run_stderr<'this>(this: &'this Run) -> &'this str { <Run>::stderr(this) }
fn Run_reports<'this>(this: &'this Run) -> &'this [String] { <Run>::reports(this) }
fn Run_traits(it: Run) -> impl Clone + Send + Sync + Unpin + std::fmt::Debug + std::fmt::Display + std::panic::RefUnwindSafe + std::panic::UnwindSafe { it }

use lastcall::testing::Summary;
fn Summary_count<'this>(this: &'this Summary, ending: Ending) -> usize { <Summary>::count(this, ending) }
fn Summary_first_bad<'this>(this: &'this Summary) -> Option<&'this Run> { <Summary>::first_bad(this) }
fn Summary_assert_ok<'this>(this: &'this Summary) { <Summary>::assert_ok(this) }
fn Summary_traits(it: Summary) -> impl Clone + Default + Send + Sync + Unpin + std::fmt::Debug + std::fmt::Display + std::panic::RefUnwindSafe + std::panic::UnwindSafe { it }

use lastcall::testing::linger;
fn call_linger(longest: std::time::Duration) { linger(longest) }
