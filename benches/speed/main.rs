//! lastcall beside the raw driver and the usual Rust binding: `cargo bench`.
//!
//! Arguments choose among the groups `graph`, `cuda` and `opencl`. A group whose driver is missing
//! is reported as skipped.

mod cuda;
mod graph;
mod measure;
mod opencl;
mod steps;

use lastcall::{Backend, Runtime};

fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    // `cargo test --all-targets` runs this too, without optimization.
    if cfg!(debug_assertions) {
        return println!("skipped: run the benchmarks with `cargo bench`");
    }
    let chosen: Vec<_> = arguments.iter().filter(|argument| !argument.starts_with('-')).collect();
    let is_chosen = |group| chosen.is_empty() || chosen.iter().any(|name| *name == group);
    if chosen.iter().any(|name| !["graph", "cuda", "opencl"].contains(&name.as_str())) {
        eprintln!("the groups are graph, cuda and opencl, not {chosen:?}");
        std::process::exit(2);
    }
    if let Ok(part) = std::env::var(graph::EXIT_CHILD) {
        return graph::exit_child(&part);
    }

    if is_chosen("graph") {
        graph::run();
    }
    for (group, backend) in [("cuda", Backend::Cuda), ("opencl", Backend::OpenCl)] {
        if !is_chosen(group) {
            continue;
        }
        let mut devices = Runtime::new().devices().unwrap_or_default();
        devices.retain(|device| device.backend() == backend);
        match (backend, devices.first()) {
            (_, None) => println!("\n{group}: skipped, there is no device"),
            (Backend::Cuda, Some(device)) => {
                cuda::run(device);
                steps::run(device);
            }
            _ => {
                for device in &devices {
                    opencl::run(device);
                    steps::run(device);
                }
            }
        }
    }
}
