//! The stranger's endings in an executable that opts in to `interpose_exit!`.

// The shared modules have more than these endings use.
#![allow(dead_code)]

mod host;
mod judge;
mod peers;
mod rig;
mod stranger;

use judge::Ending;

lastcall::interpose_exit!();

fn main() -> std::process::ExitCode {
    let interposed = |name, body| Ending::new(name, body).cold().ours_only();
    judge::main(&[
        interposed("interposed_exit_in_first_launch", stranger::stranger_exits_in_first_launch)
            .prints(host::HANDLER_OUTPUT),
        interposed("interposed_exit_in_start_up", stranger::stranger_exits_in_start_up)
            .may_make_nothing(),
    ])
}
