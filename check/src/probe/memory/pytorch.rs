//! Hears of each tensor in PyTorch's pool.
//!
//! The pool, in libc10_cuda, tells the profiler of each block through two functions of libc10, whether
//! or not a profiler runs. The sizes are those that `torch.cuda.memory_allocated` adds up.

use std::ops::Range;
use std::sync::OnceLock;

use lastcall_protect::hooks;
use lastcall_protect::inject::{AnyHook, Hook, Image, Redirects};

use super::pools;
use crate::ledger::Pool;
use crate::probe::record::is_called_from;

/// `c10::Device`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Device {
    kind: i8,
    index: i8,
}

impl Device {
    fn on_cuda(self) -> Option<usize> {
        const CUDA: i8 = 1;
        usize::try_from(self.index).ok().filter(|_| self.kind == CUDA)
    }
}

// The names spell out the types, so a release that changed those would not be hooked.
hooks! {
    static USAGE: unsafe extern "C-unwind" fn(usize, i64, usize, usize, Device)
        = "_ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE" => usage;
    static NO_ROOM: unsafe extern "C-unwind" fn(i64, usize, usize, Device)
        = "_ZN3c1027reportOutOfMemoryToProfilerElmmNS_6DeviceE" => no_room;
}

static IS_HOOKED: OnceLock<bool> = OnceLock::new();
/// The addresses of libc10_cuda.
static POOL_CODE: OnceLock<Range<usize>> = OnceLock::new();

/// Hooks PyTorch, if this is one of its libraries.
pub fn adopt(image: &Image<'_>, redirects: &mut Redirects) {
    if image.has_soname("libc10.so") {
        let hooks: [&dyn AnyHook; 2] = [&USAGE, &NO_ROOM];
        IS_HOOKED.get_or_init(|| hooks.iter().all(|hook| hook.install(redirects).is_ok()));
    } else if image.has_soname("libc10_cuda.so") {
        POOL_CODE.get_or_init(|| image.extent());
    }
}

/// Whether the current call of the driver is the pool's, for memory that it will lend.
pub fn is_calling() -> bool {
    static HAS_POOL: OnceLock<bool> = OnceLock::new();
    // With this set, each tensor comes straight from the driver, and the profiler is not told.
    let has_pool = || std::env::var_os("PYTORCH_NO_CUDA_MEMORY_CACHING").is_none_or(|it| it != "1");
    let code = POOL_CODE.get().filter(|_| IS_HOOKED.get() == Some(&true));
    code.is_some_and(is_called_from) && *HAS_POOL.get_or_init(has_pool)
}

/// `bytes` is negative for a block that comes back.
unsafe extern "C-unwind" fn usage(
    address: usize,
    bytes: i64,
    lent: usize,
    taken: usize,
    device: Device,
) {
    match (device.on_cuda(), usize::try_from(bytes)) {
        (None, _) => {}
        (Some(device), Ok(bytes)) => pools::lend(Pool::PyTorch, device, address, bytes),
        (Some(device), Err(_)) => pools::take_back(Pool::PyTorch, device, address),
    }
    // SAFETY: this is the caller's own call.
    unsafe { USAGE.original()(address, bytes, lent, taken, device) }
}

unsafe extern "C-unwind" fn no_room(bytes: i64, lent: usize, taken: usize, device: Device) {
    device.on_cuda().inspect(|&device| pools::refuse(device, bytes as usize));
    // SAFETY: this is the caller's own call.
    unsafe { NO_ROOM.original()(bytes, lent, taken, device) }
}
