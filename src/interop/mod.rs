//! Working beside other code: raw handles, other libraries' objects, and other bindings.

pub(crate) mod bridge;
pub(crate) mod managed;
pub(crate) mod raw;
