//! The plan, as tables: each row is a node, its parents, and the verdict that it must get.

use super::Answer::{Final, Provisional};
use super::Obstacle::{self, Abandoned, Call, Child, ExitingThread, HostCode, ParentWork};
use super::Obstacle::{Pass, Time, Work};
use super::Outlook::{self, Busy, Held, Hopeless, Idle};
use super::{Answer, Verdict, plan};
use crate::gate::Users;
use crate::graph::{Claimant, Drained, Edge, Member, State};

const NOBODY: Users = Users { live_pass: false, exiting_pass: false, exiting_work: false };
const NEW: Member =
    Member { state: State::Owned, users: NOBODY, is_on_host: false, is_at_work: false };
const DRAINED: Member = Member { state: State::Draining(Drained::Yes), ..NEW };
const FOR_NOW: Member = Member { state: State::Draining(Drained::ForNow), ..NEW };
const IN_CALL: Member = Member { state: State::Claimed(Claimant::Teardown), ..NEW };
const ABANDONED: Member = Member { state: State::Abandoned, ..NEW };

fn held(member: Member) -> Member {
    Member { users: Users { live_pass: true, ..NOBODY }, ..member }
}

fn waits(outlook: Outlook, obstacle: Obstacle) -> Verdict {
    Verdict { drain: None, may_release: false, outlook, obstacle }
}

fn goes(outlook: Outlook, obstacle: Obstacle) -> Verdict {
    Verdict { may_release: true, ..waits(outlook, obstacle) }
}

fn drains(answer: Answer, verdict: Verdict) -> Verdict {
    Verdict { drain: Some(answer), ..verdict }
}

#[track_caller]
fn check(is_host_gone: bool, rows: &[(Member, &[usize], Verdict)]) {
    let members: Vec<_> = rows.iter().map(|row| row.0).collect();
    let mut edges = Vec::new();
    for (child, (_, parents, _)) in rows.iter().enumerate() {
        edges.extend(parents.iter().map(|&parent| Edge { child, parent }));
    }
    let expected: Vec<_> = rows.iter().map(|row| row.2).collect();
    assert_eq!(plan(&members, &edges, is_host_gone), expected);
}

#[test]
fn undrained_work_holds_back_every_descendant_and_no_other_node() {
    check(
        false,
        &[
            (NEW, &[], drains(Final, goes(Busy, Work))),
            (DRAINED, &[], goes(Idle, Child)),
            (DRAINED, &[1, 0], waits(Idle, ParentWork)),
            (DRAINED, &[2], waits(Idle, ParentWork)),
            (DRAINED, &[1], goes(Idle, Time)),
        ],
    );
}

#[test]
fn drain_is_provisional_at_and_above_a_pass() {
    check(
        false,
        &[
            (NEW, &[], drains(Provisional, goes(Busy, Work))),
            (NEW, &[0], drains(Provisional, waits(Busy, Work))),
            (held(NEW), &[1], drains(Provisional, waits(Busy, Pass))),
            (NEW, &[2], drains(Final, waits(Busy, Work))),
        ],
    );
}

#[test]
fn pass_holds_back_the_descendants_of_its_node_but_not_the_siblings() {
    check(
        false,
        &[
            (FOR_NOW, &[], goes(Idle, Child)),
            (held(FOR_NOW), &[0], waits(Held, Pass)),
            (DRAINED, &[1], waits(Idle, ParentWork)),
            (DRAINED, &[0], goes(Idle, Time)),
        ],
    );
}

#[test]
fn provisional_drain_is_repeated_once_the_pass_is_returned() {
    check(
        false,
        &[
            (FOR_NOW, &[], drains(Final, goes(Busy, Work))),
            (DRAINED, &[0], waits(Idle, ParentWork)),
        ],
    );
}

#[test]
fn abandoned_node_makes_its_whole_line_hopeless() {
    check(
        false,
        &[
            (DRAINED, &[], goes(Hopeless, Child)),
            (DRAINED, &[], goes(Hopeless, Child)),
            (ABANDONED, &[0], waits(Hopeless, Abandoned)),
            (DRAINED, &[2, 1], waits(Hopeless, ParentWork)),
            (NEW, &[2], drains(Final, waits(Busy, Work))),
            (DRAINED, &[0], goes(Idle, Time)),
        ],
    );
}

#[test]
fn exiting_thread_is_not_waited_for_and_adds_no_work() {
    let under_pass = |member| Member { users: Users { exiting_pass: true, ..NOBODY }, ..member };
    let in_call = Member { users: Users { exiting_work: true, ..NOBODY }, ..IN_CALL };
    check(
        false,
        &[
            (under_pass(NEW), &[], drains(Final, waits(Busy, ExitingThread))),
            (under_pass(DRAINED), &[], waits(Hopeless, ExitingThread)),
            (DRAINED, &[1], goes(Idle, Time)),
            (in_call, &[], waits(Hopeless, ExitingThread)),
            (DRAINED, &[3], waits(Hopeless, ParentWork)),
        ],
    );
}

#[test]
fn host_code_is_given_up_only_when_the_host_is_gone() {
    let on_host = Member { is_on_host: true, ..NEW };
    check(false, &[(on_host, &[], drains(Final, goes(Busy, Work)))]);
    check(
        true,
        &[
            (DRAINED, &[], goes(Hopeless, Child)),
            (on_host, &[0], waits(Hopeless, HostCode)),
            (DRAINED, &[0], goes(Idle, Time)),
        ],
    );
}

#[test]
fn third_stuck_call_stops_its_family_alone() {
    check(
        false,
        &[
            (DRAINED, &[], waits(Idle, Child)),
            (IN_CALL, &[0], waits(Busy, Call)),
            (IN_CALL, &[0], waits(Busy, Call)),
            (IN_CALL, &[0], waits(Busy, Call)),
            (NEW, &[0], waits(Busy, Work)),
            (DRAINED, &[], goes(Idle, Child)),
            (IN_CALL, &[5], waits(Busy, Call)),
            (IN_CALL, &[5], waits(Busy, Call)),
            (DRAINED, &[5], goes(Idle, Time)),
        ],
    );
}

#[test]
fn stuck_releases_of_dropped_nodes_do_not_keep_their_parent_undrained() {
    let dropped = Member { state: State::Claimed(Claimant::Drop), ..NEW };
    check(
        false,
        &[
            (NEW, &[], drains(Final, goes(Busy, Work))),
            (dropped, &[0], waits(Busy, Call)),
            (dropped, &[0], waits(Busy, Call)),
            (dropped, &[0], waits(Busy, Call)),
        ],
    );
}
