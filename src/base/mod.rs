//! What every kind of handle is made of: errors, element types, sizes, and the way to its node.

pub(crate) mod dims;
pub(crate) mod error;
pub(crate) mod handle;
pub(crate) mod plain;
pub(crate) mod promise;
