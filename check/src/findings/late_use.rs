//! Explains a crash by a GPU library that had begun to shut down, where no call shows that.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

use super::finding::{Finding, GpuLibrary, LateUse, Thread};
use super::location::{Location, Owner};
use super::resolve::Resolver;
use super::stack::{Role, Stack};
use crate::ledger::{Ledger, Snapshot};

struct Library {
    described: GpuLibrary,
    has_ended: bool,
    is_followed: bool,
    extent: Range<u64>,
}

impl Library {
    fn has(&self, frame: &Location) -> bool {
        let is_named_so = || frame.function.as_deref().is_some_and(|name| name.contains("cuda"));
        frame.library.as_ref() == Some(&self.described.path)
            && (!self.described.is_linked_in || frame.owner == Owner::Runtime && is_named_so())
    }
}

fn libraries(ledger: &Ledger) -> Vec<Library> {
    let rows = ledger.gpu_libraries.rows().iter();
    rows.filter_map(|row| {
        let described = GpuLibrary {
            path: ledger.images.get(row.image.load(Relaxed))?.to_text(),
            part_of: ledger.text(&row.part_of)?,
            is_linked_in: row.is_linked_in.load(Relaxed) != 0,
        };
        let has_ended = row.has_ended.load(Relaxed) != 0;
        let is_followed = row.is_followed.load(Relaxed) != 0;
        let [start, end] = row.extent.each_ref().map(|address| address.load(Relaxed));
        Some(Library { described, has_ended, is_followed, extent: start..end })
    })
    .collect()
}

/// The frames that have been entered since `exit` was.
fn frames_of_exit(stack: &Stack) -> impl Iterator<Item = &Location> + Clone {
    stack.frames.iter().take_while(|frame| frame.function.as_deref() != Some("exit"))
}

fn is_programs(frame: &Location, all: &[Library]) -> bool {
    frame.owner != Owner::Runtime && frame.library.is_some() && !all.iter().any(|it| it.has(frame))
}

/// The GPU libraries that a thread is in, innermost first. A callback of the program's is in none.
fn entered<'a>(stack: &Stack, all: &'a [Library]) -> Vec<&'a Library> {
    let inner = frames_of_exit(stack).take_while(|frame| !is_programs(frame, all));
    inner.filter_map(|frame| all.iter().find(|library| library.has(frame))).collect()
}

fn is_called_by_program(stack: &Stack, all: &[Library]) -> bool {
    !stack.python.is_empty() || frames_of_exit(stack).any(|frame| is_programs(frame, all))
}

/// `describe` names the thread of an id.
pub fn explain(
    resolver: &mut Resolver<'_>,
    crash: &mut Finding,
    snapshot: &Snapshot,
    is_abort: bool,
    describe: impl Fn(u32) -> Thread,
) {
    let ledger = resolver.ledger;
    let all = libraries(ledger);
    let ended = all.iter().filter(|library| library.has_ended);
    let Some(crashed) = crash.stack(Role::Crashed).filter(|_| ended.clone().next().is_some())
    else {
        return;
    };
    let mut used = entered(crashed, &all);
    // NVIDIA's driver unloads its own libraries, and leaves the loader's tables pointing into them.
    let bad_jump = snapshot.bad_jump.load(Relaxed).checked_sub(1);
    let gone =
        bad_jump.and_then(|target| all.iter().find(|library| library.extent.contains(&target)));
    used.splice(..0, gone);
    let mut user = crash.thread.clone();
    if used.is_empty() {
        // A program that checks its calls aborts on the error, and the call is off the stack by then.
        // So is a call through a table that has been cleared. One that is followed would have been seen to come late.
        let suspects = ended.filter(|library| !library.is_followed);
        let ended: Vec<_> = suspects.map(|library| library.described.clone()).collect();
        if (is_abort || bad_jump.is_some()) && !ended.is_empty() && crash.culprit.is_none() {
            crash.late_use = Some(LateUse { ended, used: None, user });
        }
        return;
    }
    if !is_called_by_program(crashed, &all) {
        // The library crashed by itself, as it does if another thread is at work in it.
        let snapshots = ledger.snapshots.rows().iter();
        let mut others =
            snapshots.map(|it| (it.thread.load(Relaxed), resolver.snapshot(Role::Used, it)));
        let worker =
            others.find(|(_, it)| is_called_by_program(it, &all) && !entered(it, &all).is_empty());
        user = worker.as_ref().map(|&(id, _)| describe(id));
        if let Some((_, stack)) = worker {
            used.splice(..0, entered(&stack, &all));
            crash.stacks.push(stack);
        }
    }
    let ended_and_used = gone.or(used.iter().copied().find(|library| library.has_ended));
    let culprit = ended_and_used.or(ended.clone().next());
    // In a protected process no library is noted to end.
    crash.is_curable = true;
    crash.late_use = Some(LateUse {
        ended: Vec::from_iter(culprit.map(|library| library.described.clone())),
        used: Some(ended_and_used.unwrap_or(used[0]).described.clone()),
        user,
    });
}
