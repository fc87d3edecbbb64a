//! The package `lastcall-gpu`, under the name that it had in the first release.

#[doc(inline)]
pub use inner::*;
