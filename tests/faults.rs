//! Teardown after something else has gone wrong, and work that spans queues, devices and backends.

mod rig;
mod faults {
    pub mod builds;
    pub mod codes;
    pub mod copies;
    pub mod forced;
    pub mod foreign_code;
    pub mod injection;
    pub mod kernels;
    pub mod memory;
    pub mod sharing;
}

use faults::*;

fn main() {
    rig::exporter::serve_if_asked();
    let suites = [
        kernels::all(),
        memory::all(),
        builds::all(),
        codes::all(),
        copies::all(),
        sharing::all(),
        foreign_code::all(),
        injection::all(),
    ];
    let trials = || injection::trials().into_iter().chain(sharing::trials()).collect();
    testkit::main_with(&suites.into_iter().flatten().collect::<Vec<_>>(), trials);
}
