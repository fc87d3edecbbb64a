//! Every way for a process to end, on every driver. `docs/exits.md` has the results.

#[cfg(unix)]
mod allocator;
pub(crate) mod busy;
mod exits;
#[cfg(unix)]
mod forks;
pub(crate) mod host;
pub(crate) mod judge;
#[cfg(unix)]
mod limits;
mod overruns;
pub(crate) mod owners;
pub(crate) mod peers;
pub(crate) mod rig;
mod stranger;
#[cfg(windows)]
pub(crate) mod windows;

use host::HANDLER_OUTPUT;
use judge::{Ending, ending};

pub(crate) fn main() -> std::process::ExitCode {
    #[cfg(windows)]
    if let Some(status) = windows::run_in_dll() {
        return status.into();
    }
    let overrun = |name, body| {
        let ending = Ending::new(name, body).env("LASTCALL_DEADLINE", overruns::DEADLINE);
        ending.ours_only().abandons().long()
    };
    let carries_on = |name, body| overrun(name, body).prints(HANDLER_OUTPUT);
    let ends_process = |name, body| {
        overrun(name, body).env("LASTCALL_OVERRUN", "end-process").never_prints(HANDLER_OUTPUT)
    };
    let mut endings = vec![
        ending!(owners::handles_in_a_static),
        ending!(owners::handles_forgotten),
        ending!(owners::dropped_by_early_exit_handler).prints(owners::DROPPED),
        ending!(owners::in_main_thread_local),
        ending!(owners::in_worker_thread_locals),
        ending!(busy::kernels_running),
        ending!(busy::first_launch_compiling).cold(),
        ending!(busy::first_launch_and_slow_handler).cold().prints(HANDLER_OUTPUT),
        ending!(busy::workers_allocating),
        ending!(busy::workers_building),
        ending!(busy::workers_launching),
        ending!(busy::workers_dropping),
        ending!(busy::worker_on_every_kind_of_object).ours_only(),
        ending!(busy::workers_under_panic_abort),
        ending!(busy::workers_joined_by_exit_handler).ours_only().prints(busy::JOINED),
        ending!(exits::exit_from_worker).cold().prints(HANDLER_OUTPUT),
        ending!(stranger::stranger_exits_in_first_launch).cold().prints(HANDLER_OUTPUT),
        // A driver that is loading adds handlers faster than the guard can follow. Only
        // `interpose_exit!` closes that gap, and `interposed.rs` tests it.
        ending!(stranger::stranger_exits_in_start_up)
            .cold()
            .may_make_nothing()
            .only_measured_on(&["*"]),
        ending!(exits::exit_under_a_pass).ours_only().abandons(),
        ending!(exits::exit_from_a_hook).ours_only(),
        ending!(exits::exit_with_stdout_locked),
        ending!(exits::main_panics).status(101),
        carries_on("overrun_carries_on", overruns::overrun_in_a_kernel),
        ends_process("overrun_ends_process", overruns::overrun_in_a_kernel),
        carries_on("overrun_in_first_launch_carries_on", overruns::overrun_in_first_launch)
            .cold()
            .only_measured_on(&["intel-windows"]),
        ends_process("overrun_in_first_launch_ends_process", overruns::overrun_in_first_launch)
            .cold(),
    ];
    #[cfg(unix)]
    endings.extend(linux_endings());
    #[cfg(windows)]
    endings.extend(windows::endings());
    judge::main(&endings)
}

#[cfg(unix)]
fn linux_endings() -> Vec<Ending> {
    // glibc counts the freed blocks in each thread's cache as in use, so a spare thread that
    // happens to start would look like a leak.
    let counts_heap =
        |ending: Ending| ending.env("GLIBC_TUNABLES", "glibc.malloc.tcache_count=0").long();
    vec![
        ending!(owners::dropped_by_elf_destructor).prints(owners::DROPPED),
        ending!(forks::fork_with_idle_queue),
        // This driver's own exit handler hangs in such a child, as the next ending shows on opencl3.
        ending!(forks::fork_with_busy_queue).only_measured_on(&["intel2026"]),
        ending!(forks::fork_and_only_exit).only_measured_on(&["*"]),
        ending!(forks::fork_while_graph_is_locked).ours_only(),
        counts_heap(ending!(limits::a_thousand_cycles))
            .time_limit(std::time::Duration::from_secs(900)),
        counts_heap(ending!(limits::a_thousand_cycles_in_one_context)).ours_only(),
        counts_heap(ending!(limits::twenty_thousand_threads)).ours_only(),
    ]
}
