//! A program under `check` gets each signal as it would alone: once, and with no harm from the command.

use std::io::{BufRead, BufReader, Lines};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdout, ExitStatus, Stdio};

use testkit::{Driver, Trial};

use crate::harness::{lastcall, on, tests};

/// Prints the number of each signal that it gets, up to one of SIGRTMAX. Of two that are pending, the
/// lower comes first, so that one marks the end of all that was sent before it.
const SERVICE: &str = "import os, signal
awaited = signal.valid_signals() - {signal.SIGTSTP}
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
signal.alarm(100)
print(os.getpid(), flush=True)
while (number := signal.sigwait(awaited)) not in (signal.SIGRTMAX, signal.SIGALRM):
    print(int(number), flush=True)";

pub fn trials() -> Vec<Trial> {
    on(
        &[Driver::named("standin")],
        &tests![
            service_lives_through_every_signal_that_it_handles,
            signal_for_the_group_arrives_once,
            command_pauses_with_the_program,
            program_does_not_outlive_a_killed_command,
        ],
    )
}

struct Service {
    command: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Service {
    fn start(driver: &Driver) -> Self {
        let mut command = lastcall(driver);
        command.args(["check", "--allow-no-gpu", "--", "python3", "-c", SERVICE]).process_group(0);
        let mut command = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut lines = BufReader::new(command.stdout.take().unwrap()).lines();
        lines.next().expect("the service starts").unwrap();
        Self { command, lines }
    }

    fn send(&self, signal: i32, is_for_group: bool) {
        let id = self.command.id() as i32;
        // SAFETY: `kill` takes no pointer, and the command, which leads its group, has not been reaped.
        assert_eq!(unsafe { libc::kill(if is_for_group { -id } else { id }, signal) }, 0);
    }

    fn next_signal(&mut self) -> Option<i32> {
        Some(self.lines.next()?.unwrap().parse().unwrap())
    }

    #[track_caller]
    fn assert_ends_well(mut self) {
        self.send(libc::SIGRTMAX(), false);
        assert_eq!(self.next_signal(), None);
        assert_eq!(self.command.wait().unwrap().code(), Some(0));
    }
}

fn service_lives_through_every_signal_that_it_handles(driver: &Driver) {
    use libc::{SIGABRT, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
    let mut service = Service::start(driver);
    let signals = [
        SIGHUP,
        SIGINT,
        SIGTERM,
        SIGQUIT,
        SIGUSR1,
        SIGUSR2,
        SIGWINCH,
        SIGPIPE,
        SIGABRT,
        libc::SIGRTMIN(),
    ];
    for signal in signals.repeat(2) {
        service.send(signal, false);
        assert_eq!(service.next_signal(), Some(signal));
    }
    service.assert_ends_well();
}

/// Real-time signals are queued, so a second one could not hide behind the first.
fn signal_for_the_group_arrives_once(driver: &Driver) {
    let mut service = Service::start(driver);
    for is_for_group in [true, false, true, true, false] {
        service.send(libc::SIGRTMIN(), is_for_group);
        assert_eq!(service.next_signal(), Some(libc::SIGRTMIN()));
    }
    service.assert_ends_well();
}

/// In some rounds the next pause comes before the command has woken from the last.
fn command_pauses_with_the_program(driver: &Driver) {
    let mut service = Service::start(driver);
    for is_for_group in [true, false].repeat(500) {
        service.send(libc::SIGTSTP, is_for_group);
        let mut status = 0;
        // SAFETY: the pointer is to a local.
        unsafe { libc::waitpid(service.command.id() as i32, &mut status, libc::WUNTRACED) };
        assert_eq!(ExitStatus::from_raw(status).stopped_signal(), Some(libc::SIGSTOP));
        service.send(libc::SIGCONT, is_for_group);
        assert_eq!(service.next_signal(), Some(libc::SIGCONT));
    }
    service.assert_ends_well();
}

fn program_does_not_outlive_a_killed_command(driver: &Driver) {
    let mut service = Service::start(driver);
    let start = std::time::Instant::now();
    service.send(libc::SIGKILL, false);
    assert_eq!(service.next_signal(), None);
    assert!(start.elapsed().as_secs() < 90, "the service ended by its own alarm");
    service.command.wait().unwrap();
}
