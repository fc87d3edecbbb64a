//! Programs, kernels, and what a launch is given.

use std::ffi::{CStr, CString};
use std::num::NonZeroU64;

use super::{RawMemory, RawQueue, Result};

/// This many arguments are handled without a heap allocation.
pub(crate) const INLINE_ARGS: usize = 16;

/// A source as a backend takes it. No text in it has a NUL.
#[derive(Debug)]
pub(crate) struct Recipe {
    pub(crate) code: Code,
    pub(crate) options: Vec<String>,
    /// Their names and texts.
    pub(crate) headers: Vec<(CString, CString)>,
    /// The C++ names, such as `scale<float>`, that the compiler must emit and give the symbols of.
    pub(crate) instances: Vec<CString>,
}

#[derive(Debug)]
pub(crate) enum Code {
    Text(CString),
    Binary(Vec<u8>),
    Spirv(Vec<u8>),
}

/// Whether text starts with a directive or a comment, as PTX does and no binary. The driver tells
/// the two apart by their first bytes, and trusts the sizes in what it takes for a binary.
pub(crate) fn starts_as_ptx(text: &[u8]) -> bool {
    matches!(text.trim_ascii_start().first(), Some(b'.' | b'/' | b'#'))
}

/// A built program.
pub(crate) trait Module: Send + Sync {
    fn raw(&self) -> usize;
    fn log(&self) -> &str;
    fn binary(&self) -> Result<Vec<u8>>;
    /// The symbol of each of the recipe's instances.
    fn symbols(&self) -> &[CString] {
        &[]
    }
    /// The memory of a variable and its size, or `None` if there is none of that name.
    fn global(&self, name: &CStr) -> Result<Option<(RawMemory, usize)>>;
    /// `None` if the driver is too old to tell.
    fn kernel_names(&self) -> Result<Option<Vec<String>>>;
    /// `None` if there is no kernel of that name.
    fn kernel(&self, name: &CStr) -> Result<Option<Box<dyn Function>>>;
    fn release(self: Box<Self>) -> Result<()>;
}

/// A kernel. Recordings share it, and are released before it is.
pub(crate) trait Function: Send + Sync {
    fn info(&self) -> &KernelInfo;
    /// What a [graph](super::Graphs) knows it by, and what the user's own calls may be given.
    fn raw(&self) -> Result<usize>;
    fn attributes(&self) -> Result<KernelAttributes>;
    /// How many groups of this size, with this much local memory, a compute unit runs at once.
    fn occupancy(&self, threads: usize, local_bytes: usize) -> Result<u32>;
    /// Starts the kernel. Launches with different values of `timeline` seldom wait for each other.
    ///
    /// # Safety
    ///
    /// The arguments must be what the kernel expects, and the kernel sound for them.
    unsafe fn launch(
        &self,
        queue: &RawQueue,
        timeline: usize,
        shape: &Shape,
        args: &[RawArg],
    ) -> Result<()>;
    fn release(&self) -> Result<()>;
}

/// What a kernel needs of the device. A field is `None` where the driver does not tell.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct KernelAttributes {
    /// The number of its parameters.
    pub parameters: Option<usize>,
    /// The size of group that its source demands.
    pub required_group: Option<[usize; 3]>,
    /// Groups run best if their size is a multiple of this.
    pub preferred_multiple: usize,
    /// The local (CUDA's shared) memory that it declares for each group.
    pub local_bytes: usize,
    /// The private (CUDA's local) memory of each thread.
    pub private_bytes: usize,
    /// The constant memory that it uses.
    pub constant_bytes: Option<usize>,
    /// The registers of each thread.
    pub registers: Option<u32>,
    /// The compute capability that its PTX was made for.
    pub ptx_version: Option<(u32, u32)>,
    /// The compute capability that its machine code was made for.
    pub binary_version: Option<(u32, u32)>,
}

#[derive(Clone, Debug)]
pub(crate) struct KernelInfo {
    /// `None` if the driver is too old to tell.
    pub(crate) params: Option<Vec<Param>>,
    /// Local memory is asked for with the launch, and a sampler is part of the image before it.
    /// Neither takes a parameter's place.
    pub(crate) local_is_implicit: bool,
    /// The driver goes on compiling, on threads of its own, after the first launch has returned.
    pub(crate) compiles_late: bool,
    /// The largest group that the driver promises to run.
    pub(crate) max_group_threads: usize,
    /// A group up to this size is left for the driver to run or refuse.
    pub(crate) refuse_groups_above: usize,
    pub(crate) required_group: Option<[usize; 3]>,
    pub(crate) static_local_bytes: usize,
}

/// What the driver can tell of a kernel's parameter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Param {
    Unknown,
    /// A pointer or a value of this size.
    Bytes(usize),
    Memory,
    Local,
    Value(Option<usize>),
}

#[derive(Clone, Copy)]
pub(crate) enum RawArg {
    /// A handle or address, or 0 for an empty buffer. A whole buffer's comes with the number of
    /// its node: a handle is soon reused, and that only after 2^40 more nodes.
    Memory(usize, Option<NonZeroU64>),
    /// An address in unified memory.
    Unified(usize),
    Value(*const u8, usize),
    Local(usize),
    /// It fills no parameter.
    Omitted,
}

/// A grid that fits the device and the kernel.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Shape {
    pub(crate) dimensions: u32,
    pub(crate) groups: [usize; 3],
    pub(crate) group: [usize; 3],
    pub(crate) extras: Extras,
}

impl Shape {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.dimensions == 0
    }
}

/// What few launches ask for. The device has the feature for each that is set.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Extras {
    pub(crate) offset: Option<[usize; 3]>,
    pub(crate) cluster: Option<[u32; 3]>,
    pub(crate) is_cooperative: bool,
}
