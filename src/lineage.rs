//! The ways from a handle to its context and its runtime.

use crate::base::handle;
use crate::{
    Buffer, Context, Device, Event, Image, Kernel, Managed, Pinned, Plain, Program, Queue,
    Recording, Result, Runtime, Sampler, View,
};

impl Device {
    /// The runtime that found it.
    pub fn runtime(&self) -> Runtime {
        Runtime::of(&self.graph)
    }
}

impl Context {
    /// The runtime that it belongs to.
    pub fn runtime(&self) -> Runtime {
        self.device().runtime()
    }
}

impl<T: Send + 'static> Managed<T> {
    /// The runtime that it belongs to.
    pub fn runtime(&self) -> Runtime {
        Runtime::of(self.handle.graph())
    }
}

macro_rules! in_a_context {
    ($($name:ident $(<$element:ident>)?),*) => {$(
        impl$(<$element: Plain>)? $name$(<$element>)? {
            /// The context that it is in, even if every other handle of that is gone.
            pub fn context(&self) -> Result<Context> {
                const ACTION: &str = "find the context";
                Context::of(&handle::enter(&self.handle, ACTION)?.shared, ACTION)
            }

            /// The runtime that it belongs to.
            pub fn runtime(&self) -> Runtime {
                Runtime::of(self.handle.graph())
            }
        }
    )*};
}
in_a_context!(
    Queue,
    Buffer<T>,
    View<T>,
    Pinned<T>,
    Image<T>,
    Sampler,
    Event,
    Program,
    Kernel,
    Recording
);
