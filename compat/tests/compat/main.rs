//! Holds what each release promised at run time against today's code. See `compat/README.md`.

mod binaries;
mod c_library;
mod command;
mod manifests;
mod recorded;
mod reports;
mod settings;
mod toolkits;

use std::process::Command;
use std::time::Duration;

use testkit::{Driver, Finished, Trial};

/// A child that has not ended by then has hung. Some of them run cargo.
const LIMIT: Duration = Duration::from_secs(900);

fn main() {
    let cases = [binaries::cases(), reports::cases(), settings::cases()].concat();
    let modules =
        [c_library::trials, command::trials, manifests::trials, settings::trials, toolkits::trials];
    testkit::main_with(&cases, || modules.into_iter().flat_map(|trials| trials()).collect());
}

/// Runs a command that must succeed.
#[track_caller]
fn succeed(command: &mut Command) -> Finished {
    let finished = testkit::run(command, LIMIT);
    assert!(finished.success(), "{command:?}: {finished}");
    finished
}

/// A trial for each of these functions, which take the stand-in driver.
macro_rules! on_standin {
    ($($test:ident),* $(,)?) => {
        vec![$($crate::standin_trial(stringify!($test), $test)),*]
    };
}
use on_standin;

fn standin_trial(name: &str, test: fn(&Driver)) -> Trial {
    Driver::named("standin").trial(name, move |driver| {
        test(driver);
        Ok(())
    })
}
