//! The drivers' own handles, and places in memory.

macro_rules! raw_objects {
    ($($name:ident),*) => {$(
        #[derive(Debug)]
        pub(crate) struct $name(pub(super) usize);

        impl $name {
            /// The driver's own handle or address.
            pub(crate) fn value(&self) -> usize {
                self.0
            }
        }
    )*};
}
raw_objects!(RawQueue, RawMemory, RawEvent);

impl RawMemory {
    /// A second name for the memory. Whoever keeps it must be released before the memory is.
    pub(crate) fn alias(&self) -> Self {
        Self(self.0)
    }
}

/// A byte's place in device memory.
#[derive(Clone, Copy)]
pub(crate) struct At<'a> {
    pub(crate) memory: &'a RawMemory,
    pub(crate) offset: usize,
}

/// The first byte of a box, and the steps from it to the next row and slice.
#[derive(Clone, Copy)]
pub(crate) struct Pitched<'a> {
    pub(crate) at: At<'a>,
    pub(crate) row_bytes: usize,
    pub(crate) rows_in_slice: usize,
}
