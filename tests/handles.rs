//! The handles on every driver. After each case, the driver's door is checked: every object that
//! was made has been released once, children first.

mod rig;
mod handles {
    pub mod allocations;
    pub mod bridges;
    pub mod buffers;
    pub mod cache;
    pub mod callbacks;
    pub mod current_context;
    pub mod devices;
    pub mod disk_cache;
    pub mod exports;
    pub mod facts;
    pub mod grids;
    pub mod images;
    pub mod interop;
    pub mod launches;
    pub mod lifetimes;
    pub mod mappings;
    pub mod nvrtc;
    pub mod ports;
    pub mod programs;
    pub mod recordings;
    pub mod rects;
    pub mod requests;
    #[cfg(unix)]
    pub mod signals;
    pub mod slices;
    pub mod sources;
    pub mod timelines;
    pub mod uploads;
    pub mod views;
}

use handles::*;

// A case ends by `process::exit`, and its objects must still be released.
#[cfg(windows)]
lastcall::interpose_exit!();

fn main() {
    let suites = [
        allocations::all(),
        bridges::all(),
        buffers::all(),
        cache::all(),
        callbacks::all(),
        current_context::all(),
        devices::all(),
        disk_cache::all(),
        exports::all(),
        facts::all(),
        grids::all(),
        images::all(),
        interop::all(),
        launches::all(),
        lifetimes::all(),
        mappings::all(),
        nvrtc::all(),
        ports::all(),
        programs::all(),
        recordings::all(),
        rects::all(),
        requests::all(),
        #[cfg(unix)]
        signals::all(),
        slices::all(),
        sources::all(),
        timelines::all(),
        uploads::all(),
        views::all(),
    ];
    let trials = || nvrtc::trials().into_iter().chain(disk_cache::trials()).collect();
    testkit::main_with(&suites.into_iter().flatten().collect::<Vec<_>>(), trials);
}
