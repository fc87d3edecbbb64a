//! Typed ways to and from other bindings, each behind a feature that names the binding's version.

#[cfg(feature = "cudarc-0_19")]
pub(crate) mod cudarc;
#[cfg(feature = "opencl3-0_12")]
pub(crate) mod opencl3;

#[cfg(any(feature = "cudarc-0_19", feature = "opencl3-0_12"))]
impl crate::backend::DeviceInfo {
    /// Fails unless a binding's objects can be of this device.
    fn expect_backend(&self, backend: crate::Backend, action: &'static str) -> crate::Result<()> {
        if self.backend == backend {
            return Ok(());
        }
        Err(crate::Error::unsupported(action, format!("{self} is no {backend} device")))
    }
}
