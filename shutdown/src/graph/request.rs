//! Requests: work that may finish before a shutdown closes the gate.

use super::shared::Graph;
use crate::gate::Refusal;

/// Work in flight that shutdown lets finish, such as one request to a server.
///
/// Unlike a pass it may move between threads, and so be held across an `await`. It guards no
/// node by itself: once shutdown stops waiting for it, its holder's calls are refused as any are.
#[derive(Debug)]
#[must_use = "shutdown waits only while this is alive"]
pub struct Request {
    graph: Graph,
}

impl Graph {
    /// Admits a request. Shutdown begins by waiting for those in flight, for half the deadline.
    ///
    /// # Errors
    ///
    /// Shutdown has begun, or this process is a forked child.
    pub fn admit(&self) -> Result<Request, Refusal> {
        if self.gate().is_inherited() {
            return Err(Refusal::INHERITED);
        }
        let is_admitted = self.life().begin_request();
        if is_admitted { Ok(Request { graph: self.clone() }) } else { Err(Refusal::ShutDown) }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let is_awaited = !self.graph.gate().is_inherited() && self.graph.life().end_request();
        if is_awaited {
            self.graph.executor().notify.notify_all();
        }
    }
}
