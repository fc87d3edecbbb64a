//! Callbacks that a driver's thread completes, and that the library or the host's poll runs.

use std::sync::Mutex;

use crate::abi::{self, Opaque, Out};
use crate::entry::{Callback, Entry};
use crate::error::{Error, Status, export};
use crate::registry;

type Function = unsafe extern "C" fn(Opaque, Status, i32);

#[unsafe(no_mangle)]
unsafe extern "C" fn lastcall_add_callback(
    runtime: u64,
    function: Option<Function>,
    data: Opaque,
    id: Out<'_, u64>,
) -> Status {
    export("lastcall_add_callback", || {
        let id = abi::required(id)?;
        let function = function.ok_or_else(|| Error::argument("the callback is null"))?;
        let runtime = registry::get(runtime)?;
        registry::pin(function as usize);
        let completion = runtime.runtime()?.callback(move |outcome| {
            let (status, result) = outcome.unwrap_or((Status::ShutDown, 0));
            // SAFETY: the caller gave it for this data, to be called once, and it stays mapped.
            unsafe { function(data, status, result) }
        })?;
        *id = registry::insert(Entry::Callback(Callback(Mutex::new(Some(completion)))));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn lastcall_complete(id: u64, result: i32) -> Status {
    export("lastcall_complete", || {
        let entry = registry::get(id)?;
        let Entry::Callback(callback) = &*entry else { return Err(entry.is_not("a callback")) };
        // Of two threads that get here, only one removes the id.
        registry::remove(id)?;
        callback.post(Status::Ok, result);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn lastcall_poll(runtime: u64) -> Status {
    export("lastcall_poll", || {
        registry::get(runtime)?.runtime()?.poll();
        Ok(())
    })
}
