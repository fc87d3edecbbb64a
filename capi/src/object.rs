//! The caller's objects as nodes: registering, releasing a subtree, and disowning.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex};

use lastcall_shutdown::NodeSpec;
use smallvec::SmallVec;

use crate::abi::{self, Opaque, Out};
use crate::entry::{Entry, Node, Object, lock};
use crate::error::{Error, Result, Status, export};
use crate::function::{Context, Function};
use crate::registry;
use crate::report;

const ANY_THREAD: u32 = 1;

/// `lastcall_object`.
#[repr(C)]
struct RawObject {
    size: usize,
    handle: Opaque,
    release: Option<Function>,
    drain: Option<Function>,
    parents: *const u64,
    parent_count: usize,
    label: *const c_char,
    file: *const c_char,
    line: u32,
    flags: u32,
    bytes: u64,
}

impl RawObject {
    /// # Safety
    ///
    /// The pointers must be as the header describes them.
    unsafe fn describe(&self) -> Result<(NodeSpec, &[u64])> {
        // SAFETY: the caller's contract.
        let (label, file) = unsafe { (abi::read_text(self.label), abi::read_text(self.file)) };
        let parents = match (self.parent_count, self.parents.is_null()) {
            (0, _) => &[][..],
            (_, true) => return Err(Error::argument("`parents` is null, but has a count")),
            // SAFETY: the caller's contract.
            (count, false) => unsafe { std::slice::from_raw_parts(self.parents, count) },
        };
        let file = file.as_deref().unwrap_or("?");
        let mut spec = NodeSpec::new("object").bytes(self.bytes).site(file, self.line);
        if let Some(label) = label {
            spec = spec.label(&label);
        }
        match self.flags {
            0 => Ok((spec.on_host(), parents)),
            ANY_THREAD => Ok((spec, parents)),
            flags => Err(Error::argument(format_args!("`flags` has unknown bits: {flags:#x}"))),
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lastcall_register(
    runtime: u64,
    raw: *const RawObject,
    id: *mut MaybeUninit<u64>,
) -> Status {
    // SAFETY: the header's contract.
    export("lastcall_register", || unsafe { set_id(id, || register(runtime, raw, None, None)) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn lastcall_register_context(
    runtime: u64,
    raw: *const RawObject,
    bind: Option<Function>,
    unbind: Option<Function>,
    id: *mut MaybeUninit<u64>,
) -> Status {
    let register = || {
        let bind = bind.ok_or_else(|| Error::argument("`bind` is null"))?;
        // SAFETY: the header's contract.
        unsafe { register(runtime, raw, Some(bind), unbind) }
    };
    // SAFETY: the header's contract.
    export("lastcall_register_context", || unsafe { set_id(id, register) })
}

/// Borrows `id` only after `register` has returned, as the object's `parents` may point to it.
///
/// # Safety
///
/// `id` must be null or writable.
unsafe fn set_id(id: *mut MaybeUninit<u64>, register: impl FnOnce() -> Result<u64>) -> Result {
    let registered = if id.is_null() { Ok(0) } else { register() };
    // SAFETY: the caller's contract.
    *abi::required(unsafe { id.as_mut() })? = *registered.as_ref().unwrap_or(&0);
    registered.map(drop)
}

/// # Safety
///
/// `raw` must be as the header describes it.
unsafe fn register(
    runtime: u64,
    raw: *const RawObject,
    bind: Option<Function>,
    unbind: Option<Function>,
) -> Result<u64> {
    // SAFETY: the caller's contract.
    let raw = unsafe { abi::read_struct(raw, "lastcall_object") }?;
    // SAFETY: the caller's contract.
    let (mut spec, parents) = unsafe { raw.describe() }?;
    let release = raw.release.ok_or_else(|| Error::argument("`release` is null"))?;
    let runtime = registry::get(runtime)?;
    let mut tokens = SmallVec::new();
    let mut inherited = None;
    for &parent in parents {
        let parent = registry::get(parent)?;
        let parent = parent.object()?;
        spec = spec.parent(parent.node.id());
        tokens.push(parent.children.clone());
        inherited = inherited.or(parent.context);
    }
    for function in [Some(release), raw.drain, bind, unbind].into_iter().flatten() {
        registry::pin(function.address());
    }
    let context = bind.map(|bind| Context { handle: raw.handle, bind, unbind }).or(inherited);
    let node = Node {
        handle: raw.handle,
        release,
        drain: raw.drain,
        drain_context: context,
        release_context: inherited,
        is_owned: Mutex::new(true),
        _parents: tokens,
    };
    let node = runtime.runtime()?.insert(spec, node).map_err(|refused| refused.refusal)?;
    Ok(registry::insert(Entry::Object(Object { node, children: Arc::default(), context })))
}

#[unsafe(no_mangle)]
extern "C" fn lastcall_release_subtree(object: u64, report: Out<'_, u64>) -> Status {
    export("lastcall_release_subtree", || {
        let id = abi::cleared(report);
        let entry = registry::get(object)?;
        let node = &entry.object()?.node;
        drop(node.enter()?);
        report::hand_out(&node.release_subtree(), id)
    })
}

#[unsafe(no_mangle)]
extern "C" fn lastcall_disown(id: u64, handle: Out<'_, Opaque>) -> Status {
    export("lastcall_disown", || {
        let handle = abi::cleared(handle);
        let entry = registry::get(id)?;
        let object = entry.object()?;
        let has_children = || Arc::strong_count(&object.children) > 1;
        if has_children() {
            // Children that were dropped may only be waiting for their turn.
            object.node.graph().collect();
        }
        let node = object.node.enter()?;
        if has_children() {
            return Err(Error::new(Status::InUse, "the object has unreleased children"));
        }
        // Of two threads that get here, only one removes the id.
        registry::remove(id)?;
        *lock(&node.is_owned) = false;
        if let Some(handle) = handle {
            *handle = node.handle;
        }
        Ok(())
    })
}
