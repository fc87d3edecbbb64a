//! What the guard does, once: it shuts every graph down, and tells of the outcome.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::process::Process;
use super::report_file;
use crate::graph::Extent;
use crate::settings::{ExitMode, Overrun};
use crate::sys::{self, OsThread};
use crate::teardown::shut_down_at_exit;

/// How often the guard looks for threads that Rust's `process::exit` has stopped.
const SEARCH_PERIOD: Duration = Duration::from_millis(10);
/// How long flushing may take, since a stuck thread can hold a stream's lock.
const FLUSH_LIMIT: Duration = Duration::from_millis(500);

/// Returns whether the process should end without its other exit handlers.
pub(super) fn run(process: &'static Process, writes_report: bool) -> bool {
    let graphs = process.graphs();
    // The last clone of a graph may own the wake-up, and dropping that is user code.
    graphs.iter().cloned().for_each(std::mem::forget);
    if !sys::HAS_GUARD || !sys::may_wait() {
        for graph in graphs.iter().filter(|graph| graph.settings().exit_mode != ExitMode::Off) {
            Extent::Graph.seal(graph);
        }
        return false;
    }
    let mut last_search = Instant::now();
    let (report, overruns) = shut_down_at_exit(&graphs, &process.executor.notify, || {
        if last_search.elapsed() >= SEARCH_PERIOD {
            process.hazards.find_exiting(OsThread::is_paused);
            last_search = Instant::now();
        }
    });
    if !report.is_clean() {
        report_file::complain(format_args!("unclean exit: {}", report.problems()));
    }
    if writes_report {
        report_file::write(&report);
    }
    let must_end_process = overruns.contains(&Overrun::EndProcess);
    if must_end_process {
        flush_streams(process);
    } else if !overruns.is_empty() && !cfg!(loom) {
        // A driver is still busy, and its own exit handlers would crash it. Where they cannot be
        // skipped, the complaint above is all that there is to say.
        let _ = lastcall_protect::protect();
    }
    must_end_process
}

fn flush_streams(process: &'static Process) {
    let is_done = Arc::new(AtomicBool::new(false));
    let done = is_done.clone();
    process.executor.run(move || {
        sys::flush_c_streams();
        let _ = std::io::stdout().flush();
        done.store(true, Ordering::Release);
    });
    let limit = Instant::now() + FLUSH_LIMIT;
    process.executor.notify.wait_until(Some(limit), || is_done.load(Ordering::Acquire));
}
