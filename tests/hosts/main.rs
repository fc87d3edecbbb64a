//! Runs the examples in `examples/hosts` inside their real hosts, on every driver.

mod judge;

use judge::{Ending, Host};
use testkit::{Backend, Driver};

fn main() {
    let program = |name, file| Ending::new(name, Host::Program(file)).prints("main returns");
    let plugin = |name, ending| Ending::new(name, Host::Plugin(ending)).prints("main returns");
    let python = |name, ending| Ending::new(name, Host::Python(ending));
    let endings = [
        program("opencl3_busy_workers", "existing_opencl3").on(Backend::OpenCl),
        program("cudarc_busy_workers", "existing_cudarc").on(Backend::Cuda),
        program("cpp_static_and_elf_destructor", "static_context")
            .on(Backend::OpenCl)
            .cold()
            .prints("late entry refused: lastcall_enter: the runtime was shut down")
            .prints("clean shutdown: 5 released"),
        plugin("plugin_from_main", "from_main").prints("callback succeeded"),
        plugin("plugin_from_worker", "from_worker").cold().prints("callback succeeded"),
        plugin("plugin_closed_with_callback_pending", "callback_pending"),
        plugin("plugin_hundred_cycles", "cycles"),
        plugin("plugins_stop_oldest_first", "oldest_first"),
        plugin("plugins_stop_newest_first", "newest_first"),
        python("python_globals_and_cycles", "globals_and_cycles").prints("late use refused"),
        python("python_daemon_threads", "daemon_threads").prints("script ends"),
        python("python_sys_exit", "sys_exit")
            .status(3)
            .prints("callback saw shutdown")
            .prints("pending callback succeeded: True"),
        python("python_fork", "fork").prints("forked child refused"),
        python("python_spawn", "spawn").prints("spawned child computed"),
        Ending::new("pytorch_stream_and_tensor", Host::PyTorch)
            .on(Backend::Cuda)
            .prints("late use refused")
            .prints("PyTorch still works"),
        Ending::new("julia_callback_and_finalizers", Host::Julia)
            .prints("callback delivered")
            .prints("clean: true, callbacks: 0 0, late use: shut_down"),
    ];
    let on = |driver| endings.iter().filter_map(move |ending| ending.trial(driver));
    testkit::main_with(&[], || Driver::selected().into_iter().flat_map(on).collect());
}
