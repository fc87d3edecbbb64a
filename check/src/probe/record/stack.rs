//! Captures call stacks and stores each distinct one in the ledger.
//!
//! Unwinding takes longer than a launch. But a call with the same stack pointer as an earlier one,
//! and the same return addresses in the same places, has the same stack: that takes a few loads.

use std::collections::HashMap;
use std::ffi::CStr;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use crate::probe::thunk::Caller;
use lastcall_protect::inject::Image;

use super::fingerprint::QuickMap;
use super::unwind::{Mark, Return, Trace};
use crate::ledger::{FRAMES, Frame, Ledger};
use crate::probe::lock::lock;

const MOST_SHORTCUTS: usize = 8192;

#[derive(Default)]
pub struct Stacks(Mutex<Known>);

#[derive(Default)]
struct Known {
    shortcuts: QuickMap<Caller, Vec<Shortcut>>,
    shortcut_count: usize,
    rows: HashMap<[u64; FRAMES], u32>,
}

struct Shortcut {
    marks: Box<[Mark]>,
    row: u32,
}

impl Stacks {
    /// The ledger's row for the stack that is making the current call, which came from `key` if
    /// that is known.
    pub fn capture(&self, ledger: &Ledger, key: Caller) -> u32 {
        // SAFETY: the key matches the innermost frame, and `all` stops at the first that differs.
        let matches = |marks: &[Mark]| marks.iter().all(|mark| unsafe { mark.is_in_place() });
        let mut known = lock(&self.0);
        if let Some(candidates) = known.shortcuts.get_mut(&key)
            && let Some(index) = candidates.iter().position(|it| matches(&it.marks))
        {
            // Those that are in use stay in front of those that once were.
            candidates.swap(index, index / 2);
            return candidates[index / 2].row;
        }
        drop(known);
        self.unwind(ledger, key, matches)
    }

    #[cold]
    fn unwind(&self, ledger: &Ledger, key: Caller, matches: impl Fn(&[Mark]) -> bool) -> u32 {
        let trace = Trace::take(|frame| frame.stack >= key.stack);
        let frames = locate_trace(trace.returns(), ledger);
        let mut known = lock(&self.0);
        let row = known.rows.get(&frames).copied().unwrap_or_else(|| store(ledger, &frames));
        if row != 0 {
            known.rows.insert(frames, row);
        }
        let marks: Option<Box<_>> = trace.returns().iter().map(Return::mark).collect();
        if let Some(marks) = marks.filter(|marks| key != Caller::default() && matches(marks)) {
            known.shortcut_count += 1;
            if known.shortcut_count > MOST_SHORTCUTS {
                (known.shortcuts, known.shortcut_count) = (QuickMap::default(), 1);
            }
            known.shortcuts.entry(key).or_default().push(Shortcut { marks, row });
        }
        row
    }

    /// A library is gone, and another may come at its addresses.
    pub fn forget_addresses(&self) {
        let mut known = lock(&self.0);
        known.shortcuts.clear();
        known.shortcut_count = 0;
    }
}

/// The row for the stack that a signal interrupted. It allocates nothing.
pub fn capture_interrupted(ledger: &Ledger) -> u32 {
    let trace = Trace::take(|frame| frame.interrupted);
    // A handler of the program's may have raised the signal again, above the first interruption.
    let first = trace.returns().iter().rposition(|frame| frame.interrupted).unwrap_or(0);
    store(ledger, &locate_trace(&trace.returns()[first..], ledger))
}

/// The addresses that the probe occupies.
pub fn own_image() -> Range<usize> {
    unsafe extern "C" {
        static __ehdr_start: u8;
        static _end: u8;
    }
    (&raw const __ehdr_start).addr()..(&raw const _end).addr()
}

/// The row for a stack that is only this function.
pub fn of_one(function: usize, ledger: &Ledger) -> u32 {
    store(
        ledger,
        &locate(std::array::from_fn(|index| if index == 0 { function } else { 0 }), ledger),
    )
}

fn store(ledger: &Ledger, frames: &[u64; FRAMES]) -> u32 {
    let Some((number, row)) = ledger.add(&ledger.stacks) else { return 0 };
    row.iter().zip(frames).for_each(|(cell, &frame)| cell.store(frame, Relaxed));
    number
}

/// Names each frame by image and offset, leaving out the probe's own.
fn locate_trace(returns: &[Return], ledger: &Ledger) -> [u64; FRAMES] {
    let mut addresses = [0; FRAMES];
    let visible = returns.iter().filter(|frame| !own_image().contains(&frame.address));
    // A return address belongs to the line after the call.
    let calls = visible.map(|frame| frame.address - usize::from(!frame.interrupted));
    addresses.iter_mut().zip(calls).for_each(|(address, call)| *address = call);
    locate(addresses, ledger)
}

/// The packed [`Frame`] for each address.
pub fn locate<const N: usize>(addresses: [usize; N], ledger: &Ledger) -> [u64; N] {
    let mut frames = addresses.map(|address| Frame { image: 0, offset: address as u64 }.pack());
    Image::each(|image| {
        let extent = image.extent();
        let mut row = None;
        for (frame, address) in frames.iter_mut().zip(addresses) {
            if extent.contains(&address) {
                let row = *row.get_or_insert_with(|| image_row(ledger, image.path));
                *frame = Frame { image: row, offset: (address - image.bias) as u64 }.pack();
            }
        }
    });
    frames
}

/// The ledger's row for an image.
fn image_row(ledger: &Ledger, name: &CStr) -> u32 {
    // The first link is gone once the main thread has ended. Under qemu the second names qemu.
    let names =
        if name.is_empty() { &[c"/proc/self/exe", c"/proc/thread-self/exe"][..] } else { &[name] };
    let mut buffer = [0u8; libc::PATH_MAX as usize];
    let mut path = names[0].to_bytes();
    let needs_this_process = !path.starts_with(b"/") || path.starts_with(b"/proc/");
    // SAFETY: the buffer is as long as `realpath` requires.
    let mut resolve =
        |name: &CStr| unsafe { libc::realpath(name.as_ptr(), buffer.as_mut_ptr().cast()) };
    if needs_this_process && names.iter().any(|name| !resolve(name).is_null()) {
        path = CStr::from_bytes_until_nul(&buffer).map_or(path, CStr::to_bytes);
    }
    if let Some(index) = ledger.images.rows().iter().position(|row| row.is(path)) {
        return index as u32 + 1;
    }
    let Some((number, row)) = ledger.add(&ledger.images) else { return 0 };
    row.set(path.iter().copied());
    number
}
