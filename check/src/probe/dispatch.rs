//! Every call of a redirected driver function arrives here, and those of the program's go to the tool.

use std::ffi::{CString, c_int};
use std::io;
use std::sync::OnceLock;

use lastcall_protect::hooks;
use lastcall_protect::inject::{AnyHook, Hook, Redirects, warn};

use super::model::functions::{self, Function};
use super::model::{Call, Effect, Model, Thread, libraries};
use super::record::python;
use super::scan::scan;
use super::thunk::{self, Arguments};

/// Is given each call that the program makes, and passes it on or answers it.
pub type Tool = fn(&'static dyn Model, &mut Call<'_>, &Thread) -> usize;

static TOOL: OnceLock<Tool> = OnceLock::new();

hooks! {
    static DESCRIBE: unsafe extern "C" fn(usize, *mut libc::Dl_info) -> c_int = "dladdr" => describe;
    static DESCRIBE_MORE: unsafe extern "C" fn(usize, *mut libc::Dl_info, usize, c_int) -> c_int = "dladdr1" => describe_more;
}

pub static HOOKS: [&dyn AnyHook; 2] = [&DESCRIBE, &DESCRIBE_MORE];

/// Redirects the functions of the drivers that are loaded. The caller installs [`HOOKS`], rebinds the
/// images with `redirects`, and calls [`on_load`] for the libraries that come later.
pub fn install(tool: Tool, redirects: &mut Redirects) -> io::Result<()> {
    TOOL.get_or_init(|| tool);
    thunk::set_handler(dispatch);
    scan(redirects)
}

/// Nothing has bound to the new libraries yet, so there are no slots to change.
pub fn on_load() {
    if let Err(error) = scan(&mut Redirects::default()) {
        warn(format_args!("its calls go unseen, since {error}"));
    }
}

fn dispatch(number: u16, args: &mut Arguments) -> usize {
    let function = functions::get(number.into()).expect("a thunk is handed out with its entry");
    // SAFETY: these are a thunk's arguments, and the width is its function's.
    unsafe { args.read_stack(function.width) };
    let is_first_call = function.note_call();
    if is_first_call {
        libraries::pin(function.real());
    }
    let mut call = Call { number, signature: &function.signature, args, real: function.real() };
    Thread::with(|thread| {
        let Some(tool) = TOOL.get().filter(|_| !is_vendors(&call, thread)) else {
            return call.pass_on();
        };
        let effect = call.effect();
        if !effect.is_inert() {
            call.api().is_started.raise();
        }
        // A host may start Python at any time, so each new context or queue is an occasion to look.
        if is_first_call || matches!(effect, Effect::Create(kind) if kind.takes_work) {
            python::watch();
        }
        let result = thread.in_driver(call.api(), || tool(function.model, &mut call, thread));
        if matches!(effect, Effect::Lookup { .. }) && call.succeeded(result) {
            return thread.in_driver(call.api(), || function.model.wrap_lookup(&call, result));
        }
        result
    })
}

/// Whether a call is the vendor's own. A driver's threads may come from a pool that the program
/// shares, so being on one does not settle it.
#[inline]
fn is_vendors(call: &Call<'_>, thread: &Thread) -> bool {
    thread.inside.get().is_some()
        || thread.works_for_driver()
            && libraries::vendor_of(call.args.caller.return_address).is_some()
}

/// Programs find a toolkit's folder by asking which file one of its functions is in.
unsafe extern "C" fn describe(address: usize, info: *mut libc::Dl_info) -> c_int {
    // SAFETY: this is the caller's own call, about its function's real address.
    unsafe { as_without_thunk(address, info, |address| DESCRIBE.original()(address, info)) }
}

unsafe extern "C" fn describe_more(
    address: usize,
    info: *mut libc::Dl_info,
    more: usize,
    what: c_int,
) -> c_int {
    // SAFETY: as in `describe`.
    unsafe {
        as_without_thunk(address, info, |address| {
            DESCRIBE_MORE.original()(address, info, more, what)
        })
    }
}

/// # Safety
///
/// `ask` must fill `info` unless it returns zero.
unsafe fn as_without_thunk(
    address: usize,
    info: *mut libc::Dl_info,
    ask: impl FnOnce(usize) -> c_int,
) -> c_int {
    static NAMES: [OnceLock<CString>; thunk::COUNT] = [const { OnceLock::new() }; _];
    let entry = |number| Some((number, functions::get(number)?));
    let Some((number, function)): Option<(_, &Function)> = thunk::number(address).and_then(entry)
    else {
        return ask(address);
    };
    let is_found = ask(function.real());
    let name = function.signature.name;
    // The library's symbol leads to the thunk now, so the dynamic linker finds none at the function.
    if is_found != 0 && !name.is_looked_up {
        let text = NAMES[number].get_or_init(|| CString::new(name.text).unwrap_or_default());
        // SAFETY: the caller vouches for `info`.
        unsafe {
            (*info).dli_sname = text.as_ptr();
            (*info).dli_saddr = thunk::address(number) as *mut _;
        }
    }
    is_found
}
