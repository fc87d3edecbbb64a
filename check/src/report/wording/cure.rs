//! What to do about a finding.

use crate::findings::{Cause, Finding, Hang, LateUse, Role, Standstill};
use crate::ledger::{Fault, Phase, Rule};

pub fn cure(finding: &Finding) -> String {
    let is_python = finding.processes.iter().any(|process| process.has_python);
    let protect = if is_python { "`lastcall.protect()`" } else { "lastcall's `protect`" };
    let by_hand = match finding.cause {
        _ if finding.is_in_daemon => "stop and join the thread before the script ends",
        _ if finding.culprit.is_some() => "mend the finding that led to this",
        Cause::Fault(Fault::ThreadCrashed) => {
 "wait for all work, and join the threads that add it, before `main` returns"
 }
        Cause::Fault(fault) => of_fault(fault, finding, is_python),
        Cause::Crash { .. } => match &finding.late_use {
            Some(late_use) if late_use.used.is_none() => {
                let by_hand = of_late_use(finding, late_use);
                return format!("if what failed was a call of that library, {by_hand}; or call {protect}, or use `lastcall run`");
            }
            Some(late_use) => of_late_use(finding, late_use),
            None => of_crash(finding),
        },
        Cause::Hang { .. } => finding.hang.as_ref().map_or(
            "this process cannot be asked for its stacks, as a static program cannot; raise --timeout if it is only slow",
            of_hang,
        ),
    };
    match finding.is_curable {
        false => by_hand.into(),
        true => format!("{by_hand}; or call {protect}, or use `lastcall run`"),
    }
}

fn of_late_use(finding: &Finding, late_use: &LateUse) -> &'static str {
    match &late_use.user {
        _ if finding.main_stack().is_some_and(|stack| stack.variable.is_some()) => {
            "have this static let go of its GPU objects before `main` returns"
        }
        Some(thread) if thread.is_main => "do this before `main` returns",
        Some(_) => "stop and join the thread before `main` returns",
        None => "wait for all work, and join the threads that add it, before `main` returns",
    }
}

fn of_crash(finding: &Finding) -> &'static str {
    let moment = finding.cause.moment();
    let is_at_exit = moment.is_some_and(|moment| moment.phase != Phase::Running);
    let is_on_other_thread = finding.thread.as_ref().is_some_and(|thread| !thread.is_main);
    match finding.stack(Role::Crashed) {
        None => {
            "there is no stack: the signal came from outside, as when memory runs out, or the thread had no stack left"
        }
        _ if moment.is_some_and(|moment| moment.is_python_ending) => {
            "no misuse of a driver was seen. Stop and join any daemon thread before the script ends, and start from the stack"
        }
        Some(stack) if stack.variable.is_some() => {
            "no misuse of a driver was seen. Statics are destroyed newest first, so look for a newer one that this destructor uses"
        }
        _ if is_at_exit && is_on_other_thread => {
            "no misuse of a driver was seen. Statics are destroyed while other threads run, so join this one before `main` returns"
        }
        _ => "no misuse of a driver was seen to lead to this, so start from the stack",
    }
}

fn of_hang(hang: &Hang) -> &'static str {
    let is_waited_for = hang.groups.get(1).is_some_and(|group| group.wait.is_some());
    match hang.standstill {
        _ if hang.groups.iter().any(|group| group.is_deadlocked) => {
            "this is a deadlock: release the mutex before the wait, or have every thread lock in the same order"
        }
        Standstill::PythonThreads => {
            "tell the thread to stop before the script ends: Python waits for every thread that is no daemon"
        }
        Standstill::OnlyDriverThreads => {
            "call `exit`, or return from `main`: after `pthread_exit` a process lasts as long as the driver's threads, which never end"
        }
        Standstill::AfterMainThread => "tell the threads to stop, and then call `exit`",
        Standstill::Ending if is_waited_for => {
            "tell the first thread here to stop before it is waited for"
        }
        Standstill::Ending => "start from the first stack here, which is what the exit waits for",
        Standstill::InMain | Standstill::Unknown => {
            "start from the first stack here, or raise --timeout if the program is only slow"
        }
    }
}

fn of_fault(fault: Fault, finding: &Finding, is_python: bool) -> &'static str {
    let is_in_destructor = finding.main_stack().is_some_and(|stack| stack.variable.is_some());
    match (fault.rule(), fault) {
        (_, Fault::ExitInside) => {
            "have the signal handler or callback set a flag, and exit from ordinary code"
        }
        (_, Fault::ReleasedMapped) => "unmap it before its last release",
        (_, Fault::AfterThreadLocals) => {
            "make this call before the thread ends, and not in a thread-local's destructor"
        }
        (Rule::FailedCall, _) => {
            "look the code up in the driver's header, or suppress the call if it may fail"
        }
        (Rule::UseAfterRelease, _) => {
            "release the object, and its context, only after its last use"
        }
        (Rule::DoubleRelease, _) => "give the handle one owner, or retain it once for each",
        (Rule::CallbackAfterUnload, _) => {
            "wait for the callback before `dlclose`, or open the library with RTLD_NODELETE"
        }
        (Rule::LateCall, _) if is_in_destructor => {
            "have this static let go of its GPU objects before `main` returns"
        }
        (Rule::LateCall, _) if is_python => "make this call before the script ends",
        (Rule::LateCall, _) => "make this call before `main` returns",
        (Rule::InFlightAtExit, _) => "wait for the queue and its callbacks before exit",
        (Rule::ThreadAtExit, _) => "stop and join the thread before `main` returns",
        (Rule::CallAfterFork, _) if is_python => {
            "start child processes with multiprocessing's `spawn` method, or fork before the first driver call"
        }
        (Rule::CallAfterFork, _) => "fork before the first driver call, or exec in the child",
        (Rule::CallInCallback, _) => "have the callback hand this work to a thread of your own",
        _ if finding.only_outlived_test => {
            "drop the last reference to it in the test. If a cache keeps it, suppress it or mark the test `no_lastcall`"
        }
        _ if is_python => {
            "drop the last reference to it before the script ends, or suppress it if it is meant to last"
        }
        _ => "release it before `main` returns, or suppress it if it is meant to last",
    }
}
