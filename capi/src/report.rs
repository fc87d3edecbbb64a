//! Reports as a status, counts and text.

use std::ffi::{CString, c_char};

use lastcall_shutdown::Report;

use crate::abi;
use crate::entry::{Entry, Summary};
use crate::error::{Error, Result, Status, export};
use crate::registry;

/// `lastcall_summary`.
#[repr(C)]
struct RawSummary {
    size: usize,
    released: u64,
    live: u64,
    abandoned: u64,
    failed: u64,
    text: *const c_char,
    json: *const c_char,
}

/// Gives a report an id, if one is wanted, and turns its verdict into a status.
pub(crate) fn hand_out(report: &Report, id: Option<&mut u64>) -> Result {
    if let Some(id) = id {
        // Both forms escape control characters, so neither holds a zero byte.
        let [text, json] = [report.to_string(), report.to_json()]
            .map(|text| CString::new(text).unwrap_or_default());
        *id = registry::insert(Entry::Report(Summary { report: report.clone(), text, json }));
    }
    match (report.is_clean(), report.is_complete()) {
        (true, _) => Ok(()),
        (_, true) => Err(Error::new(Status::Unclean, report)),
        _ => Err(Error::new(Status::Incomplete, report)),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lastcall_read_report(id: u64, out: *mut RawSummary) -> Status {
    export("lastcall_read_report", || {
        // SAFETY: the header's contract.
        let size = unsafe { abi::size_of_struct(out, "lastcall_summary") }?;
        let entry = registry::get(id)?;
        let Entry::Report(Summary { report, text, json }) = &*entry else {
            return Err(entry.is_not("a report"));
        };
        let summary = RawSummary {
            size,
            released: report.released().len() as u64,
            live: report.live_at_shutdown().len() as u64,
            abandoned: report.abandoned().len() as u64,
            failed: report.failed().len() as u64,
            text: text.as_ptr(),
            json: json.as_ptr(),
        };
        // SAFETY: `out` has `size` bytes, which cover a summary. A newer header's fields get zero.
        unsafe {
            out.cast::<u8>().write_bytes(0, size);
            out.write(summary);
        }
        Ok(())
    })
}
