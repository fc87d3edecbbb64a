//! Nodes, their handles, and the protocol by which each node is released exactly once.
//!
//! # The states of a node
//!
//! ```text
//!            last handle              last child
//!   Owned ────────────────▶ Unowned ──────────────▶ Orphan ◀──┐
//!     │    (straight to Orphan │                      │       │ still at work
//!     │     if it has no child)│                      │ a drop, or the backlog's worker
//!     │                        │                      ▼       │
//!     └────────────────────────┴─────────────────▶ Claimed ───┘
//!        a teardown, once the node is sealed        │ ▲ │ │
//!                                                   ▼ │ │ └──▶ Abandoned
//!                                              Draining └────▶ (released: leaves the table)
//! ```
//!
//! [`Graph::find`] takes a node from `Unowned` back to `Owned`.
//!
//! Beside its [`State`], a node has a latch of the [gate](crate::gate), which says who may take a
//! pass on it: `Open`, then `Closing`, then `Sealed`. The gate's own latch counts for every node.
//!
//! # Who may change what
//!
//! | What | Who changes it | Under |
//! |---|---|---|
//! | the table: states, edges, labels | any thread | the graph's lock |
//! | the state of a `Claimed` node | the holder of its claim | the graph's lock |
//! | the backlogs | a drop, their workers | the graph's lock |
//! | a latch, to `Sealed` | a teardown | the graph's lock |
//! | the count of handles | a handle | atomically; it rises from zero only under the graph's lock |
//! | the resource, by `&` | holders of a pass, and of the claim | no lock |
//! | the resource, by `&mut` or by value | the holder of the claim, with a proof | no lock |
//! | requests, hooks, notes and the report | any thread | the lock of `Life` |
//! | a queue of callbacks | any thread | its own lock |
//!
//! No user code runs under any of these locks, and no thread waits under one. The only one that
//! is taken under another is a `Scope`'s, under the graph's.
//!
//! # Why a release is safe
//!
//! 1. **It happens once.** Only a claim reaches the resource mutably. A claim is the change to
//!    `Claimed`, so there is one at a time. A release consumes it, and leads to a state from which
//!    no other is given.
//! 2. **No pass exists, or ever will.** A release asks for one of two proofs.
//!    - The node was an `Orphan`. A pass borrows a handle, and an orphan is given none.
//!    - The gate found the node [`Vacant`](crate::gate::Vacant) after sealing it.
//! 3. **Its children are gone, and none will come.** A node leaves the table only when it has no
//!    child there. An insertion holds the graph's lock, and refuses a parent that is sealed or is
//!    neither `Owned` nor `Unowned`. So the nodes of a [`Scope`] are fixed when it is sealed.
//! 4. **Its work has ended.** An orphan's drain came after its last pass. A teardown takes a drain
//!    as final only if no pass was left that could add work.
//!
//! An abandoned node stays in the table for good, and so keeps its ancestors unreleased.
//!
//! # Who releases
//!
//! The thread that makes a node an orphan offers it a release in place, which may not block. If the
//! node declines, it joins the backlog of its class, which a thread of the library works through.
//! Once its latch is closed, it is left to the teardown that closed it. Watchers alone stay with
//! their backlog until the whole gate is sealed, because they must outlast a subtree's deadline.

mod backlog;
mod callback;
mod callback_queue;
mod claim;
mod handle;
mod id;
mod life;
mod node;
mod orphans;
mod pressure;
mod request;
mod scope;
mod shared;
mod spec;
mod state;
mod table;

pub use self::callback::Completion;
pub use self::handle::{Handle, Refused};
pub use self::id::NodeId;
pub(crate) use self::life::Conclusion;
pub use self::request::Request;
pub(crate) use self::scope::{Edge, Extent, Fate, Member, Scope, Survey};
pub use self::shared::Graph;
pub(crate) use self::shared::WeakGraph;
pub use self::spec::NodeSpec;
pub(crate) use self::state::{Claimant, Drained, State};
