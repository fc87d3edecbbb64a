//! Runs each test once on every driver, in a process of its own, and checks at the driver's
//! door that all it made was released once, children first.
//!
//! ```no_run
//! use testkit::{Case, case, cases};
//! # fn buffers_round_trip() {}
//! # fn empty_grid_runs() {}
//! # fn fault_is_sticky() {}
//! # fn lost_context_frees_nothing() {}
//!
//! let mut all = cases![buffers_round_trip, empty_grid_runs];
//! all.extend(cases![fault_is_sticky].into_iter().map(Case::cuda));
//! all.push(case!(lost_context_frees_nothing).cuda().env("DOOR_ALLOW", "context-loss"));
//! testkit::main(&all);
//! ```
//!
//! That is the `main` of a test target, which needs `harness = false`. `tests/fixtures/README.md` lists the settings.

mod door;
mod drivers;
mod fixtures;
mod layers;
mod process;
mod trials;

pub use door::{DoorEvent, DoorLog};
pub use drivers::{Backend, Driver};
pub use fixtures::{Scratch, fixtures, icd_folder};
pub use layers::check_layers;
pub use libtest_mimic::{Failed, Trial};
pub use process::{Finished, run};
pub use trials::{Case, sanitized_trial};

/// Names the case that a re-executed test binary is to run.
const CASE: &str = "LASTCALL_TEST_CASE";
/// Names the driver that a child runs on.
const DRIVER: &str = "LASTCALL_TEST_DRIVER";

/// A [`Case`] named after its function.
#[macro_export]
macro_rules! case {
    ($function:path) => {
        $crate::Case::new(
            stringify!($function).rsplit(':').next().unwrap_or_default().trim(),
            $function,
        )
    };
}

/// A `Vec` of [`Case`]s, each named after its function.
#[macro_export]
macro_rules! cases {
    ($($function:path),* $(,)?) => {
        Vec::from([$($crate::case!($function)),*])
    };
}

/// The whole of a test binary's `main`. In a child it runs one case and returns.
pub fn main(cases: &[Case]) {
    main_with(cases, Vec::new);
}

/// As [`main`], with further trials that run in the test runner's own process.
pub fn main_with(cases: &[Case], trials: impl FnOnce() -> Vec<Trial>) {
    if let Ok(name) = std::env::var(CASE) {
        let case = cases.iter().find(|case| case.name() == name);
        return case.unwrap_or_else(|| panic!("no case is named {name}")).run_here();
    }
    let mut all: Vec<Trial> = cases.iter().flat_map(Case::trials).collect();
    all.extend(trials());
    run_trials(all)
}

/// Runs the trials and exits. Call it before any thread is started.
pub fn run_trials(trials: Vec<Trial>) -> ! {
    // A loader would put these drivers ahead of the chosen one. An empty list will not do: the
    // ocl-icd that PyOpenCL bundles overruns its heap on that.
    // SAFETY: no other thread is running yet.
    unsafe { std::env::remove_var("OCL_ICD_FILENAMES") };
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), trials).exit()
}

/// The driver that this child runs on.
pub fn driver() -> Driver {
    Driver::named(&std::env::var(DRIVER).expect("testkit::driver() is for use inside a case"))
}
