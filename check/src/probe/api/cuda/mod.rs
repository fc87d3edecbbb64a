//! The CUDA driver API, and so the runtime API and every library on top of either.

pub mod driver;
pub mod kinds;
mod memory;
mod objects;
mod rows;
mod work;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use lastcall_protect::inject::Image;

use self::kinds::API;
use crate::probe::model::memory::Allocator;
use crate::probe::model::objects::{Dead, Witness};
use crate::probe::model::{
    Api, Call, Front, Model, Name, Note, Signature, Thread, Unfinished, functions,
};
use crate::probe::thunk::Arguments;

/// The version of the headers that `widths.txt` was written from.
pub const HEADER_VERSION: u32 = 13050;

/// Whether the CUDA runtime has started, in this process or in the one that it was forked from.
static HAS_RUNTIME: AtomicBool = AtomicBool::new(false);

pub struct Cuda;

impl Model for Cuda {
    fn api(&self) -> &'static Api {
        &API
    }

    fn front(&self, image: &Image<'_>) -> Option<Front> {
        let front = if image.has_soname("libcuda.so") { Front::Vendor } else { Front::Embedded };
        (image.defines("cuInit") && image.defines("cuCtxGetCurrent")).then_some(front)
    }

    fn describe(&self, name: Name) -> Signature {
        rows::describe(name)
    }

    fn wrap_lookup(&self, call: &Call<'_>, result: usize) -> usize {
        if let Some(found) = call.pointee("function")
            && let Some((name, width)) = looked_up(call, found)
            && let Some(thunk) = functions::wrap(&Self, name, width, found)
        {
            // SAFETY: the driver has just written the function there.
            unsafe { (call.arg("function") as *mut usize).write_unaligned(thunk) };
        }
        result
    }

    fn allocator(&self) -> Option<&dyn Allocator> {
        Some(self)
    }

    fn follow_work(&self, call: &mut Call<'_>, note: Option<Note>) -> usize {
        work::forward(call, note)
    }

    fn is_recorded(&self, call: &Call<'_>) -> bool {
        driver::is_capturing(call)
    }

    fn unfinished(&self) -> Vec<Unfinished> {
        work::unfinished()
    }

    fn drain(&self, limit: Instant) -> bool {
        work::drain(limit)
    }

    fn check_arguments(&self, call: &Call<'_>) -> Result<(), Dead> {
        objects::check(call)
    }

    fn follow_objects(&self, call: &mut Call<'_>, witness: Witness) -> usize {
        // Only NVIDIA's own libraries open the driver's private interface.
        if call.name() == "cuGetExportTable" {
            HAS_RUNTIME.store(true, Relaxed);
        }
        objects::follow(self, call, witness)
    }

    /// A graph's host nodes are not wrapped, but CUDA's own threads run nothing else of a program's.
    fn is_forbidden_callback(&self, _: &Call<'_>, thread: &Thread) -> bool {
        let is_host_node = thread.is_vendors.get() && thread.started_by.get() == Some(&API);
        thread.is_restricted_by(&API) || is_host_node && !thread.exiting.get()
    }

    /// The CUDA runtime unloads its kernels and lets go of its context after the driver's handlers have
    /// begun, in every program and every forked child. It has looked those functions up.
    fn is_own_teardown(&self, call: &Call<'_>) -> bool {
        matches!(call.name(), "cuDevicePrimaryCtxRelease" | "cuLibraryUnload" | "cuModuleUnload")
            && call.signature.name.is_looked_up
            && HAS_RUNTIME.load(Relaxed)
    }
}

/// The name and width of the function that a lookup has `found`, if the headers have it.
///
/// The name stands for any of the function's versions, so the widest counts. The others are
/// narrower by a word or two, which the caller's own frame covers.
fn looked_up(call: &Call<'_>, found: usize) -> Option<(Name, usize)> {
    const PER_THREAD_DEFAULT_STREAM: usize = 2;
    let base = call.looked_up_name()?;
    let version = call.arg("version") as u32;
    let later = format!("{base}_v");
    let versions = || API.widths.find(base).into_iter().chain(API.widths.starting_with(&later));
    let width = versions().map(|(_, width)| width).max()?;
    let (text, _) = match base {
        // The one followed call whose arguments depend on the version.
        "cuCtxSynchronize" if version >= 13000 => versions().last()?,
        _ => versions().next()?,
    };
    if version > HEADER_VERSION && !is_found_in_known_version(call, found) {
        return None;
    }
    let per_thread_stream = call.arg("flags") & PER_THREAD_DEFAULT_STREAM != 0;
    Some((Name { text, per_thread_stream, is_looked_up: true }, width))
}

/// Repeats a lookup for the version of the headers. A newer function may take anything.
fn is_found_in_known_version(call: &Call<'_>, found: usize) -> bool {
    let mut known = 0usize;
    let version = HEADER_VERSION as usize;
    let words = [call.arg("symbol"), &raw mut known as usize, version, call.arg("flags"), 0];
    // SAFETY: these are the program's arguments, but for the version and for where results go.
    unsafe { Arguments::new(&words).pass_to(call.real) };
    known == found
}
