//! What the library writes to descriptors of the host's can neither kill it, hang it, nor erase
//! what it wrote.

use std::io::{self, Write};
use std::mem;
use std::os::fd::AsRawFd;

use lastcall_shutdown::{Failure, Graph, Settings};
use testkit::Finished;

use super::{Case, case, patient_graph};
use crate::common::Log;

pub(super) fn cases() -> Vec<Case> {
    let keeps_output = |child: &Finished| child.stdout == "buffered";
    let keeps_log = |child: &Finished| {
        child.stderr.starts_with("the host's log\n") && child.stderr.contains("{\"schema\":1")
    };
    vec![
        case!(closed_pipe_as_standard_error => keeps_output),
        case!(full_pipe_as_standard_error => keeps_output),
        case!(closed_pipe_as_wake_up => keeps_output),
        case!(full_pipe_as_wake_up => keeps_output),
        case!(report_follows_the_hosts_log, "LASTCALL_REPORT" = "/dev/fd/2" => keeps_log),
        case!(report_to_a_fifo_that_nobody_reads, "LASTCALL_REPORT" = "fifo" => |child| {
            child.stderr.contains("cannot write LASTCALL_REPORT")
        }),
    ]
}

/// Does what a C program would have: leaves `SIGPIPE` fatal, and output in the buffer.
fn act_as_c() {
    // SAFETY: the action is a valid one, and the format has no conversion.
    unsafe {
        libc::signal(libc::SIGPIPE, libc::SIG_DFL);
        libc::printf(c"buffered".as_ptr());
    }
}

fn closed_pipe() -> io::PipeWriter {
    io::pipe().unwrap().1
}

fn full_pipe() -> io::PipeWriter {
    let (reader, mut writer) = io::pipe().unwrap();
    mem::forget(reader);
    // SAFETY: the call takes no pointer.
    let size = unsafe { libc::fcntl(writer.as_raw_fd(), libc::F_GETPIPE_SZ) };
    writer.write_all(&vec![0; size.try_into().unwrap()]).unwrap();
    writer
}

fn end_uncleanly() {
    let node = Log::default().probe("node").on_release(|| Err(Failure::new("no")));
    mem::forget(node.insert(&patient_graph(), &[]));
}

fn as_standard_error(pipe: io::PipeWriter) {
    act_as_c();
    // SAFETY: both descriptors are open.
    unsafe { libc::dup2(pipe.as_raw_fd(), 2) };
    end_uncleanly();
}

fn closed_pipe_as_standard_error() {
    as_standard_error(closed_pipe());
}

fn full_pipe_as_standard_error() {
    as_standard_error(full_pipe());
}

fn as_wake_up(pipe: io::PipeWriter) {
    act_as_c();
    let graph = Graph::new(Settings::default().wake_fd(pipe.into()));
    drop(graph.callback(|_: Option<()>| {}));
    assert!(graph.poll());
}

fn closed_pipe_as_wake_up() {
    as_wake_up(closed_pipe());
}

fn full_pipe_as_wake_up() {
    as_wake_up(full_pipe());
}

/// Standard error is a file, and looks older than the process.
fn report_follows_the_hosts_log() {
    eprintln!("the host's log");
    let log = std::fs::File::open("/dev/fd/2").unwrap();
    log.set_modified(std::time::UNIX_EPOCH).unwrap();
    mem::forget(Log::default().probe("node").insert(&patient_graph(), &[]));
}

fn report_to_a_fifo_that_nobody_reads() {
    // SAFETY: the name is a C string.
    assert_eq!(unsafe { libc::mkfifo(c"fifo".as_ptr(), 0o600) }, 0);
    end_uncleanly();
}
