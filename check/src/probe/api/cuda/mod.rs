//! The CUDA driver API, and so the runtime API and every library on top of either.

pub mod driver;
mod signatures;
mod work;

use std::time::Instant;

use super::widths::Widths;
use super::{Api, Call, Front, Kind, Model, Name, Note, Signature, Unfinished, functions};
use crate::probe::thunk::Arguments;
use lastcall_protect::inject::Image;

static WIDTHS: Widths = Widths::new(include_str!("widths.txt"));
/// The version of the headers that `widths.txt` was written from.
pub const HEADER_VERSION: u32 = 13050;

pub(super) struct Cuda;

impl Model for Cuda {
    fn name(&self) -> &'static str {
        "CUDA"
    }

    fn front(&self, image: &Image<'_>) -> Option<Front> {
        let front = if image.has_soname("libcuda.so") { Front::Vendor } else { Front::Embedded };
        (image.defines("cuInit") && image.defines("cuCtxGetCurrent")).then_some(front)
    }

    fn widths(&self) -> &'static Widths {
        &WIDTHS
    }

    fn describe(&self, name: Name) -> Signature {
        signatures::describe(name)
    }

    /// Follows `cuGetProcAddress(name, &function, version, flags, ...)`.
    fn wrap_lookup(&self, call: &Call<'_>, result: usize) -> usize {
        if let Some(found) = call.pointee(1)
            && let Some((name, width)) = looked_up(call, found)
            && let Some(thunk) = functions::wrap(Api::Cuda, name, width, found)
        {
            // SAFETY: the driver has just written the function there.
            unsafe { (call.args[1] as *mut usize).write_unaligned(thunk) };
        }
        result
    }

    fn ended_code(&self) -> i32 {
        const DEINITIALIZED: i32 = 4;
        DEINITIALIZED
    }

    fn not_ready_code(&self) -> Option<i32> {
        const NOT_READY: i32 = 600;
        Some(NOT_READY)
    }

    fn bad_handle_code(&self, _: &Call<'_>, kind: Kind) -> i32 {
        const INVALID_VALUE: i32 = 1;
        const INVALID_CONTEXT: i32 = 201;
        const INVALID_HANDLE: i32 = 400;
        match kind {
            Kind::CuMemory | Kind::CuHostMemory => INVALID_VALUE,
            Kind::CuContext => INVALID_CONTEXT,
            _ => INVALID_HANDLE,
        }
    }

    fn is_recorded(&self, call: &Call<'_>) -> bool {
        driver::is_capturing(call)
    }

    fn follows(&self, signature: &Signature) -> bool {
        work::follows(signature.effect)
    }

    fn forward(&self, call: &mut Call<'_>, note: Option<Note>) -> usize {
        work::forward(call, note)
    }

    fn unfinished(&self) -> Vec<Unfinished> {
        work::unfinished()
    }

    fn drain(&self, limit: Instant) -> bool {
        work::drain(limit)
    }
}

/// The name and width of the function that a lookup has `found`, if the headers have it.
///
/// The name stands for any of the function's versions, so the widest counts. The others are
/// narrower by a word or two, which the caller's own frame covers.
fn looked_up(call: &Call<'_>, found: usize) -> Option<(Name, usize)> {
    const PER_THREAD_DEFAULT_STREAM: usize = 2;
    let base = call.looked_up_name()?;
    let version = call.args[2] as u32;
    let later = format!("{base}_v");
    let versions = || WIDTHS.find(base).into_iter().chain(WIDTHS.starting_with(&later));
    let width = versions().map(|(_, width)| width).max()?;
    let (text, _) = match base {
        // The one followed call whose arguments depend on the version.
        "cuCtxSynchronize" if version >= 13000 => versions().last()?,
        _ => versions().next()?,
    };
    if version > HEADER_VERSION && !is_found_in_known_version(call, found) {
        return None;
    }
    let per_thread_stream = call.args[3] & PER_THREAD_DEFAULT_STREAM != 0;
    Some((Name { text, per_thread_stream, is_looked_up: true }, width))
}

/// Repeats a lookup for the version of the headers. A newer function may take anything.
fn is_found_in_known_version(call: &Call<'_>, found: usize) -> bool {
    let mut known = 0usize;
    let words = [call.args[0], &raw mut known as usize, HEADER_VERSION as usize, call.args[3], 0];
    // SAFETY: these are the program's arguments, but for the version and for where results go.
    unsafe { Arguments::new(&words).pass_to(call.function.real()) };
    known == found
}
