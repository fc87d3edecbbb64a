//! lastcall beside the raw driver and the usual Rust binding: `cargo bench`.
//!
//! Arguments choose among the groups `graph`, `cuda` and `opencl`, and any other word chooses the
//! rows that have it in their titles. A group whose driver is missing is reported as skipped.

mod cuda;
mod graph;
mod measure;
mod opencl;
mod steps;

use lastcall::{Backend, Runtime};

fn main() {
    let arguments = std::env::args().skip(1);
    // `cargo test --all-targets` runs this too, without optimization.
    if cfg!(debug_assertions) {
        return println!("skipped: run the benchmarks with `cargo bench`");
    }
    let (chosen, words): (Vec<_>, Vec<_>) = arguments
        .filter(|argument| !argument.starts_with('-'))
        .partition(|argument| ["graph", "cuda", "opencl"].contains(&argument.as_str()));
    measure::WORDS.get_or_init(|| words);
    let is_chosen = |group| chosen.is_empty() || chosen.iter().any(|name| name == group);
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
