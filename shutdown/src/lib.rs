//! A dependency graph of resources that is released in order, on request or when the
//! process exits. It knows no driver: `lastcall` builds its CUDA and OpenCL handles on it.
//!
//! - A [`Graph`] holds **nodes**. Each wraps a [`Resource`] and names its parents.
//! - A [`Handle`] keeps its node alive, and so do the node's children.
//! - The resource is reached only through the **gate**, under a [`Pass`].
//! - [`Graph::shutdown`] closes the gate, waits for the passes, **drains** the nodes and
//!   **releases** them, children first. What cannot be released safely is **abandoned**.
//! - If nobody calls it, the exit **guard** does, before other libraries' exit handlers.
//!
//! ```
//! use lastcall_shutdown::{Failure, Graph, NodeSpec, Refusal, Resource, Settings};
//!
//! struct Named(&'static str);
//!
//! impl Resource for Named {
//!     fn release(self) -> Result<(), Failure> {
//!         println!("releasing {}", self.0);
//!         Ok(())
//!     }
//! }
//!
//! let graph = Graph::new(Settings::default());
//! let pool = graph.insert(NodeSpec::new("pool"), Named("the pool"))?;
//! let spec = NodeSpec::new("connection").parent(pool.id());
//! let connection = graph.insert(spec, Named("a connection"))?;
//! assert_eq!(connection.enter()?.0, "a connection");
//!
//! let report = graph.shutdown();
//! let order: Vec<_> = report.released().iter().map(|node| node.kind()).collect();
//! assert_eq!(order, ["connection", "pool"]);
//! assert_eq!(connection.enter().err(), Some(Refusal::ShutDown));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

// Under loom the process never exits, so that code goes unused.
#![cfg_attr(loom, allow(dead_code))]

// The layers, from the bottom up. Each imports only from those before it, and no two files import
// each other. `tests/layers.rs` holds that, and `graph` has the protocol.
mod sys;

mod report;
mod resource;
mod settings;

mod exec;

mod gate;

mod graph;

mod teardown;

mod guard;

pub use gate::{Gate, Pass, Refusal};
pub use graph::{Completion, Graph, Handle, NodeId, NodeSpec, Refused, Request};
pub use guard::{GuardWatch, keep_guard_newest, rearm_guard, run_guard};
pub use report::{Incident, NodeInfo, Report, Snapshot};
pub use resource::{Drain, Failure, Resource};
pub use settings::{ExitMode, InvalidSetting, Overrun, Settings};
pub use sys::{fork_generation, pin_image};

#[doc(hidden)]
pub mod __private {
    #[cfg(loom)]
    pub use crate::exec::sync::explore_polls;
    #[cfg(loom)]
    pub use crate::guard::join_threads;
    pub use crate::guard::on_exit;
    pub use crate::sys::ForkLocal;
    #[cfg(windows)]
    pub use crate::sys::interpose_exit_process;
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    pub use crate::sys::next_exit;
}
