//! Asks Python which threads it waits for before it ends.

use std::ptr;

use super::abi::{Object, Python};

/// Gives `visit` the id of each of Python's threads that is no daemon. The few objects that this
/// makes are never released.
///
/// # Safety
///
/// The current thread must be one of Python's that was asleep without the interpreter's lock, and
/// will never run again.
pub unsafe fn each_awaited_thread(mut visit: impl FnMut(u32)) -> Option<()> {
    let python = Python::found()?;
    let present = |object: Object| Some(object).filter(|object| !object.is_null());
    // SAFETY: the lock is held during the calls, and each object is tested before its use.
    unsafe {
        (python.take_lock)();
        let mut list = || {
            let threading = present((python.import)(c"threading".as_ptr()))?;
            let threads =
                present((python.call_method)(threading, c"enumerate".as_ptr(), ptr::null()))?;
            for thread in (0..).map_while(|index| present((python.list_item)(threads, index))) {
                let number = |name: &std::ffi::CStr| {
                    Some((python.to_number)(present((python.attribute)(thread, name.as_ptr()))?))
                };
                if number(c"daemon")? == 0 {
                    visit(number(c"native_id")? as u32);
                }
            }
            Some(())
        };
        let outcome = list();
        (python.clear_error)();
        (python.save_thread)();
        outcome
    }
}
