//! The runtimes that end before `exit` begins.
//!
//! Once one has ended, its callbacks crash or block and the memory that it lent to a device is
//! freed. So at exit it is too late to wait for their work.

pub mod python;

use lastcall_protect::inject::Image;

/// Whether a runtime in this process has ended, given that `exit` has begun.
///
/// The JVM offers no notice of its end to code that it did not call. It has always stopped by the
/// time of `exit`, through `System.exit` or `DestroyJavaVM`, unless a native host ends it.
pub(crate) fn has_ended() -> bool {
    let is_jvm = |image: &Image<'_>| image.defines("JNI_GetCreatedJavaVMs").then_some(());
    python::has_ended() || Image::find(is_jvm).is_some()
}
