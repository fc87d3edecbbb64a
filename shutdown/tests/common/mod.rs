//! A resource that writes down what happens to it.

// Each test binary uses its own part of this module.
#![allow(dead_code)]

use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;

use lastcall_shutdown::{Drain, Failure, Graph, Handle, NodeSpec, Report, Resource, Settings};

/// How long a test waits for something that must happen.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub fn graph() -> Graph {
    Graph::new(Settings::default().deadline(PATIENCE))
}

/// A function that blocks until the first half is dropped.
pub fn blocker() -> (mpsc::Sender<()>, impl Fn() + Send + Sync + Clone) {
    let (unblock, blocked) = mpsc::channel::<()>();
    let blocked = Arc::new(Mutex::new(blocked));
    (unblock, move || _ = blocked.lock().unwrap().recv())
}

type Step<T> = Box<dyn Fn() -> Result<T, Failure> + Send + Sync>;

pub struct Probe {
    pub name: String,
    log: Log,
    drain: Step<Drain>,
    release: Step<()>,
    in_place: bool,
}

/// The names of the probes that were released, in order.
#[derive(Clone, Default)]
pub struct Log(Arc<Mutex<Vec<String>>>);

impl Log {
    pub fn probe(&self, name: impl ToString) -> Probe {
        Probe {
            name: name.to_string(),
            log: self.clone(),
            drain: Box::new(|| Ok(Drain::NotNeeded)),
            release: Box::new(|| Ok(())),
            in_place: false,
        }
    }

    pub fn push(&self, name: &str) {
        self.0.lock().unwrap().push(name.into());
    }

    pub fn names(&self) -> Vec<String> {
        self.0.lock().unwrap().clone()
    }
}

impl Probe {
    pub fn on_drain(
        self,
        drain: impl Fn() -> Result<Drain, Failure> + Send + Sync + 'static,
    ) -> Self {
        Self { drain: Box::new(drain), ..self }
    }

    pub fn on_release(
        self,
        release: impl Fn() -> Result<(), Failure> + Send + Sync + 'static,
    ) -> Self {
        Self { release: Box::new(release), ..self }
    }

    pub fn in_place(self, in_place: bool) -> Self {
        Self { in_place, ..self }
    }

    #[track_caller]
    pub fn insert(self, graph: &Graph, parents: &[&Handle<Probe>]) -> Handle<Probe> {
        let spec = NodeSpec::new("probe").label(&self.name);
        graph
            .insert(parents.iter().fold(spec, |spec, parent| spec.parent(parent.id())), self)
            .unwrap()
    }
}

impl Resource for Probe {
    fn drain(&self) -> Result<Drain, Failure> {
        (self.drain)()
    }

    fn release(self) -> Result<(), Failure> {
        (self.release)()?;
        self.log.push(&self.name);
        Ok(())
    }

    fn release_in_place(&mut self) -> bool {
        self.in_place.then(|| self.log.push(&self.name)).is_some()
    }
}

/// The label and the reason of each abandoned node.
pub fn abandoned(report: &Report) -> Vec<(&str, &str)> {
    report
        .abandoned()
        .iter()
        .map(|incident| (incident.node().label().unwrap(), incident.reason()))
        .collect()
}
