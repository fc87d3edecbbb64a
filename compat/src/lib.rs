//! Uses every item of each released Rust API, so it compiles only while none of them has broken.
//! Nothing here runs. `compat/README.md` has the method.

// The lints are about code that people write and run, and this is neither.
#![allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]

macro_rules! release {
    ($module:ident, $version:literal) => {
        mod $module {
            mod library {
                include!(concat!("../releases/", $version, "/lastcall.rs"));
            }
            mod shutdown {
                include!(concat!("../releases/", $version, "/lastcall_shutdown.rs"));
            }
        }
    };
}

release!(v0_1_0, "0.1.0");
