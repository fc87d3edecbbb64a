//! An exit handler, and the rule that says whose it is.

use std::ffi::c_int;

use crate::vendor::{CUDA_RUNTIME, Census, Vendor};

/// glibc passes the exit status after the argument.
pub type Function = unsafe extern "C-unwind" fn(usize, c_int);

/// An `atexit` function, or the destructor of a static or of a thread-local.
#[derive(Clone, Copy, Debug)]
pub struct Handler {
    pub function: Function,
    pub argument: usize,
    /// An address in the image that it belongs to, or zero in an executable of fixed position.
    pub image: usize,
    /// The return address of the call that registered it, or zero if that was not seen.
    pub caller: usize,
    pub is_thread_local: bool,
}

impl Handler {
    /// An address in the image that registered it.
    pub fn registrant(&self) -> usize {
        if self.image == 0 { self.caller } else { self.image }
    }

    /// The vendor whose handler this surely is. One that may be the program's is no vendor's.
    ///
    /// `is_cuda_runtimes` looks at the code of a function.
    pub(super) fn vendor(
        &self,
        census: &Census,
        is_cuda_runtimes: impl Fn(usize) -> bool,
    ) -> Option<&'static Vendor> {
        let function = self.function as usize;
        let Some(vendor) = census.vendor_of(self.registrant()) else {
            let may_be = census.has_cuda_runtime && self.argument == 0;
            return (may_be && is_cuda_runtimes(function)).then_some(&CUDA_RUNTIME);
        };
        // A vendor holds references to the program's streams, which are flushed when the last goes.
        if census.streams_destructors.contains(&function) {
            return None;
        }
        // A static of a template has one copy in the process, which whoever comes first registers.
        // Its destructor may be any image's copy, so the object counts for more than the function.
        let subject = census.holding(self.argument).or(census.holding(function));
        (self.is_thread_local || subject?.vendor().is_some()).then_some(vendor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::vendor::{CUDA_DRIVER, Library, Role};

    const PROGRAM: usize = 0x1000;
    const DRIVER: usize = 0x2000;
    const SHARED: usize = 0x3000;
    const HEAP: usize = 0x9000;
    const STREAMS: usize = SHARED + 1;
    const UNREGISTER: usize = PROGRAM + 1;

    fn vendor(
        image: usize,
        caller: usize,
        function: usize,
        argument: usize,
        is_thread_local: bool,
    ) -> Option<&'static str> {
        let roles = [
            (PROGRAM, Role::Program),
            (DRIVER, Role::Vendor(&CUDA_DRIVER)),
            (SHARED, Role::Shared),
        ];
        let library = |(start, role)| Library { extent: start..start + 0x100, role };
        let census = Census {
            libraries: Vec::leak(roles.map(library).into()),
            streams_destructors: &[STREAMS],
            has_cuda_runtime: true,
            ..Census::default()
        };
        // SAFETY: the address is not null, and is never called.
        let function = unsafe { std::mem::transmute::<usize, Function>(function) };
        let handler = Handler { function, argument, image, caller, is_thread_local };
        handler.vendor(&census, |function| function == UNREGISTER).map(|vendor| vendor.name)
    }

    #[test]
    fn handler_is_a_vendors_only_if_it_cannot_be_the_programs() {
        let driver = Some(CUDA_DRIVER.name);
        for (what, image, function, argument, expected) in [
            ("the driver's atexit", DRIVER, DRIVER, 0, driver),
            ("the driver's static", DRIVER, DRIVER, DRIVER, driver),
            ("the driver's object on the heap", DRIVER, DRIVER, HEAP, driver),
            ("the driver's static, with the program's destructor", DRIVER, PROGRAM, DRIVER, driver),
            ("the program's static, which the driver made", DRIVER, DRIVER, PROGRAM, None),
            ("the program's function, which the driver registered", DRIVER, PROGRAM, 0, None),
            ("the driver's hold on the streams", DRIVER, STREAMS, DRIVER, None),
            ("the program's atexit", PROGRAM, PROGRAM, 0, None),
            ("the program's atexit of a driver's function", PROGRAM, DRIVER, 0, None),
            ("the same from an executable of fixed position", 0, DRIVER, 0, None),
            ("the static of a library that both use", SHARED, SHARED, SHARED, None),
            ("nvcc's handler", PROGRAM, UNREGISTER, 0, Some(CUDA_RUNTIME.name)),
        ] {
            assert_eq!(vendor(image, PROGRAM, function, argument, false), expected, "{what}");
        }
    }

    #[test]
    fn handler_that_names_no_image_is_its_callers() {
        assert_eq!(vendor(0, DRIVER, DRIVER, 0, false), Some(CUDA_DRIVER.name));
    }

    #[test]
    fn thread_local_is_its_images_whatever_destroys_it() {
        assert_eq!(vendor(DRIVER, 0, SHARED, HEAP, true), Some(CUDA_DRIVER.name));
        assert_eq!(vendor(PROGRAM, 0, DRIVER, HEAP, true), None);
    }
}
