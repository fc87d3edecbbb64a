//! Notes which GPU libraries have begun to shut down, those whose calls are not followed included.
//!
//! With the stack of a crash, that shows who used one too late.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use lastcall_protect::inject::Image;
use lastcall_protect::vendor::{self, Vendor};

use crate::ledger::{Frame, GpuLibrary};
use crate::probe::model::libraries;
use crate::probe::record::{Recorder, stack};

static ARE_LISTED: AtomicBool = AtomicBool::new(false);

/// An exit handler of `vendor`'s is about to run. `address` is in the image that it belongs to, which is
/// the program's own if the CUDA runtime is linked into that.
pub fn note_end(address: usize, vendor: &'static Vendor) {
    let Some(recorder) = Recorder::get() else { return };
    list_all();
    if let Some(row) = row(recorder, address, vendor) {
        row.has_ended.store(1, Relaxed);
    }
}

/// The ELF destructors begin, of which any library may have some.
pub fn note_end_of_all() {
    list_all();
    for row in Recorder::existing().iter().flat_map(|it| it.ledger.gpu_libraries.rows()) {
        row.has_ended.store(1, Relaxed);
    }
}

fn list_all() {
    if !ARE_LISTED.swap(true, Relaxed) {
        Image::each(|image| {
            let address = image.extent().start;
            if let Some(vendor) = vendor::of(address)
                && let Some(recorder) = Recorder::get()
            {
                row(recorder, address, vendor);
            }
        });
    }
}

fn row(recorder: &Recorder, address: usize, vendor: &Vendor) -> Option<&'static GpuLibrary> {
    let ledger = recorder.ledger;
    let [place] = stack::locate([address], ledger);
    let image = Frame::unpack(place)?.image;
    if let Some(row) = ledger.gpu_libraries.rows().iter().find(|it| it.image.load(Relaxed) == image)
    {
        return Some(row);
    }
    let (_, row) = ledger.add(&ledger.gpu_libraries)?;
    row.part_of.store(recorder.texts.row(vendor.name.bytes()), Relaxed);
    row.is_linked_in.store(vendor::of(address).is_none().into(), Relaxed);
    row.is_followed.store(libraries::vendor_of(address).is_some().into(), Relaxed);
    let extent = Image::holding(address, |image| image.extent()).unwrap_or_default();
    row.extent[0].store(extent.start as u64, Relaxed);
    row.extent[1].store(extent.end as u64, Relaxed);
    row.image.store(image, Relaxed);
    Some(row)
}
