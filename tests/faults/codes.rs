//! What becomes of the codes that a CUDA driver returns.

use lastcall::Error;
use testkit::{Case, cases};

use crate::forced;
use crate::rig::Rig;

pub fn all() -> Vec<Case> {
    let cases = cases![code_of_a_newer_driver_is_an_error, sticky_codes_are_faults];
    cases.into_iter().map(|case| case.on(&["standin"])).collect()
}

fn code_of_a_newer_driver_is_an_error() {
    let rig = Rig::new();
    for unknown in [9, 998, 1000, 0x1_0000, i32::MAX, -1] {
        forced::fail(c"cuStreamCreate", unknown, 1);
        let error = rig.context.new_queue().unwrap_err();
        assert!(matches!(error, Error::Driver { code, .. } if code == unknown), "{error}");
    }
    rig.assert_usable();
    rig.assert_clean_shutdown();
}

fn sticky_codes_are_faults() {
    for code in [214, 220, 226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911] {
        let rig = Rig::new();
        forced::fail(c"cuStreamSynchronize", code, 1);
        let first = rig.queue.finish().unwrap_err();
        assert!(matches!(first, Error::DeviceFault { .. }), "{first}");
        assert_eq!(rig.context.new_queue().unwrap_err().to_string(), first.to_string());
        assert_eq!(rig.runtime.shutdown().failed().len(), 1);
    }
}
