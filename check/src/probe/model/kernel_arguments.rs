//! The arguments that a kernel keeps from one launch to the next, in the APIs where it does.
//!
//! A kernel does not retain them, so they must be alive when it is set and launched.

use super::call::Call;
use super::kind::Kind;
use super::objects::{Dead, Object, Objects};
use super::signature::Effect;
use crate::ledger::Fault;

pub struct KernelArguments {
    pub kernel: &'static Kind,
    /// The kinds of handle that a kernel takes.
    pub handles: &'static [&'static Kind],
    /// Finds the allocation that an argument points into.
    pub allocation: fn(&Objects, usize) -> Option<&Object>,
}

impl KernelArguments {
    /// The object that `call` sets an argument to, a live one if there is any.
    fn argument<'a>(&self, objects: &'a Objects, call: &Call<'_>) -> Option<&'a Object> {
        if call.effect() != Effect::SetArgument || call.arg("size") != size_of::<usize>() {
            return None;
        }
        let value = call.pointee("value")?;
        let by_handle = self.handles.iter().filter_map(|&kind| objects.get(kind, value));
        by_handle
            .chain((self.allocation)(objects, value))
            .min_by_key(|object| object.life.is_dead())
    }

    pub fn check(&self, call: &Call<'_>) -> Result<(), Dead> {
        let objects = || call.api().objects();
        let dead = match call.effect() {
            Effect::SetArgument => {
                let life = self.argument(&objects(), call).map(|object| object.life.clone());
                life.filter(|life| life.is_dead()).map(|life| Dead::new(Fault::Used, life))
            }
            Effect::Launch => objects().live(self.kernel, call.arg("kernel")).and_then(|kernel| {
                let life = kernel.arguments.values().find(|argument| argument.is_dead())?;
                Some(Dead::new(Fault::ArgumentUsed, life.clone()))
            }),
            _ => None,
        };
        dead.map_or(Ok(()), Err)
    }

    /// Follows a call that has set the argument at `index` of its `kernel`.
    pub fn set(&self, call: &Call<'_>) {
        let mut objects = call.api().objects();
        let argument = self.argument(&objects, call).map(|object| object.life.clone());
        let index = call.arg("index") as u32;
        if let Some(kernel) = objects.live_mut(self.kernel, call.arg("kernel")) {
            match argument {
                Some(argument) => kernel.arguments.insert(index, argument),
                None => kernel.arguments.remove(&index),
            };
        }
    }
}
