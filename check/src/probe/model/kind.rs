//! The kinds of object that an API has. Each is a static in that API's folder, known by its address.

use std::cmp::Ordering;
use std::{fmt, ptr};

/// What a handle refers to. Each kind has handles of its own: two may share an address.
pub struct Kind {
    pub noun: &'static str,
    /// The type of a handle in the API's header.
    pub c_type: &'static str,
    /// The error that the driver has for a handle that it does not know.
    pub bad_handle_code: i32,
    /// Whether its objects are only counted, and a handle is never taken for a dead one. These can be
    /// lent out by other objects, be equal in two contexts, or come from an extension that is not seen.
    pub is_only_counted: bool,
    /// Whether making one that exists gives another reference to it, as for a primary context.
    pub is_shared: bool,
    /// Whether a handle is the first address of the object's bytes.
    pub is_address: bool,
    /// Whether work is added to it, or to what is made from it.
    pub takes_work: bool,
    /// CUDA's kernels have none of their own, and so cannot leak.
    pub has_release: bool,
}

impl Kind {
    pub const fn new(noun: &'static str, c_type: &'static str, bad_handle_code: i32) -> Self {
        Self {
            noun,
            c_type,
            bad_handle_code,
            is_only_counted: false,
            is_shared: false,
            is_address: false,
            takes_work: false,
            has_release: true,
        }
    }

    /// A kind that [is only counted](Self::is_only_counted).
    pub const fn counted(noun: &'static str, c_type: &'static str) -> Self {
        Self { is_only_counted: true, is_shared: true, ..Self::new(noun, c_type, 0) }
    }
}

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self, other)
    }
}

impl Eq for Kind {}

/// The order means nothing. It lets a kind be part of a key.
impl Ord for Kind {
    fn cmp(&self, other: &Self) -> Ordering {
        ptr::from_ref(self).cmp(&ptr::from_ref(other))
    }
}

impl PartialOrd for Kind {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl fmt::Debug for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.noun)
    }
}
