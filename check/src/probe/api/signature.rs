//! What is known of each driver function. `docs/command.md` lists the same in prose.

use super::Api;

/// Names a driver function, and the way in which the program found it.
#[derive(Clone, Copy, PartialEq)]
pub struct Name {
    /// As the API's header has it, without the suffix for a thread's own stream.
    pub text: &'static str,
    /// Whether a null stream means the thread's own.
    pub per_thread_stream: bool,
    /// Whether the driver handed it out, as opposed to the dynamic linker.
    pub is_looked_up: bool,
}

impl Name {
    pub fn exported(text: &'static str) -> Self {
        Self { text, per_thread_stream: false, is_looked_up: false }
    }
}

/// Declares [`Kind`], with the API and the noun of each variant.
macro_rules! kinds {
    ($($api:ident { $($kind:ident => $text:literal,)* })*) => {
        /// What a handle refers to. Each kind has handles of its own: two may share an address.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Kind { $($($kind,)*)* }

        impl Kind {
            pub const ALL: &[Self] = &[$($(Self::$kind,)*)*];

            pub fn api(self) -> Api {
                match self { $($(Self::$kind => Api::$api,)*)* }
            }

            pub fn text(self) -> &'static str {
                match self { $($(Self::$kind => $text,)*)* }
            }
        }
    };
}

kinds! {
    OpenCl {
        ClContext => "context",
        ClQueue => "queue",
        ClProgram => "program",
        ClKernel => "kernel",
        ClMemory => "memory object",
        ClSampler => "sampler",
        ClEvent => "event",
        ClSharedMemory => "shared allocation",
    }
    Cuda {
        CuContext => "context",
        CuStream => "stream",
        CuModule => "module",
        CuLibrary => "library",
        CuFunction => "kernel",
        CuKernel => "kernel",
        CuMemory => "memory object",
        CuHostMemory => "host memory object",
        CuArray => "array",
        CuEvent => "event",
        CuGraph => "graph",
        CuGraphExec => "executable graph",
        CuPhysicalMemory => "physical allocation",
        CuAddressRange => "address range",
        CuIpcMemory => "IPC mapping",
        CuTexture => "texture",
        CuSurface => "surface",
    }
    LevelZero {
        ZeContext => "context",
        ZeQueue => "queue",
        ZeList => "command list",
        ZeModule => "module",
        ZeKernel => "kernel",
        ZeMemory => "memory object",
        ZeImage => "image",
        ZeSampler => "sampler",
        ZeEventPool => "event pool",
        ZeFence => "fence",
        ZeEvent => "event",
        ZePhysicalMemory => "physical allocation",
    }
}

impl Kind {
    /// Whether its objects are only counted, and a handle is never taken for a dead one. These can be
    /// lent out by other objects, be equal in two contexts, or come from an extension that is not seen.
    pub fn is_only_counted(self) -> bool {
        (Self::CuGraph..=Self::CuSurface).contains(&self)
            || matches!(self, Self::ClSharedMemory | Self::ZeEvent | Self::ZePhysicalMemory)
    }
}

pub struct Signature {
    pub api: Api,
    pub effect: Effect,
    /// The leading arguments. Any after these have no role.
    pub args: &'static [Arg],
    /// The callback that the function registers, and which of its arguments is the user's pointer.
    pub callback: Option<(Callback, usize)>,
    /// Whether the function returns null for failure, instead of a status.
    pub returns_pointer: bool,
    /// Whether the CUDA runtime's own exit handler makes this call, which it has looked up.
    pub ends_cuda_runtime: bool,
}

/// The role of an argument.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arg {
    Other,
    Handle(Kind),
    /// An array of handles, whose length is the argument before it.
    Handles(Kind),
    /// The queue or stream that the call adds work to.
    Work(Kind),
    /// An address anywhere in an allocation.
    Address,
    /// Receives the new object.
    Out,
    /// Receives the event of an OpenCL command.
    EventOut,
    /// Receives OpenCL's error code.
    Status,
    /// The name of the function that is looked up.
    Name,
    /// The size of the new object.
    Bytes,
    /// Whether the call waits.
    Blocking,
    /// A callback, followed by its pointer.
    Callback,
    /// The same, in a call that waits if it is null.
    Notify,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// Nothing beyond what the arguments say.
    Use,
    /// Needs no running driver, so it is legal anywhere.
    Inert,
    Create(Kind),
    /// Of the first argument.
    Retain(Kind),
    /// Of the first argument that is a handle of the kind.
    Release(Kind),
    /// May make objects of these kinds that are not followed, at the addresses of dead ones.
    CreateUntracked(&'static [Kind]),
    /// Ends or lets go of something that is not followed.
    ReleaseUntracked,
    Wait,
    /// Runs the kernel among its arguments.
    Launch,
    /// Takes a kernel, an index, a size and a pointer to the value.
    SetArgument,

    /// Hands out a function by its name, for which the loader starts the drivers.
    ClLookup,
    ClFlush,
    ClMap,
    ClUnmap,
    /// Frees a list of shared allocations in a queue.
    ClFreeShared,
    ClCreateKernels,
    ClCloneKernel,
    /// Sets an argument to what is no object.
    ClSetPointerArgument,
    /// A `clGet...Info`, which may hand out an object's parent.
    ClInfo,

    /// Hands out a function by its name.
    CuLookup,
    /// Opens the driver's private interface, as only NVIDIA's own libraries do.
    CuPrivateLookup,
    /// Changes the thread's current context.
    CuBind,
    CuRetainPrimary,
    CuReleasePrimary,
    CuResetPrimary,
    /// A launch whose stream is in a structure.
    CuLaunchEx,

    /// A launch that brings all its arguments.
    ZeLaunchWithArguments,
}

impl Effect {
    pub fn is_inert(self) -> bool {
        matches!(self, Self::Inert | Self::CuLookup | Self::CuPrivateLookup)
    }

    pub fn is_lookup(self) -> bool {
        matches!(self, Self::ClLookup | Self::CuLookup)
    }

    /// Whether the call only gives something back, which the end of the process does too.
    pub fn is_release(self) -> bool {
        use Effect::{CuReleasePrimary, CuResetPrimary, Release, ReleaseUntracked};
        matches!(self, Release(_) | ReleaseUntracked | CuReleasePrimary | CuResetPrimary)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Callback {
    /// Runs when queued work reaches it.
    AfterWork,
    /// The same, recorded in a CUDA graph, which may run any number of times.
    Captured,
    /// Runs when its object is destroyed.
    Destructor,
    /// Reports on a build. It may run although the call fails.
    Built,
}

impl Callback {
    pub fn runs_once(self) -> bool {
        matches!(self, Self::AfterWork | Self::Destructor)
    }
}
