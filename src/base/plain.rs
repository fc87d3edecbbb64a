//! The types that may cross to a device and back.

/// Data that is copied to and from a device byte by byte.
///
/// Every [`bytemuck::Pod`] type is `Plain`: numbers, arrays of them, and structs that derive it.
/// Implement it by hand for others, such as a struct with padding.
///
/// ```
/// #[derive(Clone, Copy)]
/// #[repr(C)]
/// struct Particle {
///     position: f64,
///     charge: i8,
/// }
///
/// // SAFETY: any bytes make a valid `f64` and `i8`.
/// unsafe impl lastcall::Plain for Particle {}
/// ```
///
/// # Safety
///
/// All zeros must be a valid value of the type, and so must whatever bytes the program lets a
/// device leave in a buffer of it, those of [`alloc_uninit`](crate::Queue::alloc_uninit) included.
pub unsafe trait Plain: Copy + Send + Sync + 'static {
    /// The value's bytes, if none of them is padding.
    #[doc(hidden)]
    fn unpadded_bytes(&self, _: Private) -> Option<&[u8]> {
        None
    }
}

/// Keeps other crates from calling or overriding the hidden method.
#[derive(Debug)]
pub struct Private(pub(crate) ());

// SAFETY: `Pod` promises that any bytes are a valid value.
unsafe impl<T: bytemuck::Pod + Send + Sync> Plain for T {
    fn unpadded_bytes(&self, _: Private) -> Option<&[u8]> {
        Some(bytemuck::bytes_of(self))
    }
}

/// The size of `len` elements, or an error if no allocation could have it.
#[inline]
pub(crate) fn byte_len<T>(len: usize, action: &'static str) -> crate::Result<usize> {
    let bytes = len.checked_mul(size_of::<T>()).filter(|&bytes| isize::try_from(bytes).is_ok());
    bytes.ok_or_else(|| {
        let reason = format!("the size of {len} elements of {} bytes overflows", size_of::<T>());
        crate::Error::invalid(action, reason)
    })
}
