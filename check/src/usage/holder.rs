//! Decides whom a stack's memory is put down to.

use crate::findings::names::file_name;
use crate::findings::{Location, Owner, Stack};

/// The libraries that take memory for themselves, by the start of their files' names.
const LIBRARIES: &[(&str, &str)] = &[
    ("libcublas", "cuBLAS"),
    ("libcudnn", "cuDNN"),
    ("libcufft", "cuFFT"),
    ("libcurand", "cuRAND"),
    ("libcusolver", "cuSOLVER"),
    ("libcusparse", "cuSPARSE"),
    ("libcutensor", "cuTENSOR"),
    ("libnccl", "NCCL"),
    ("libnvshmem", "NVSHMEM"),
];

/// The libraries that keep a pool, and do not tell who uses it.
const CLOSED_POOLS: &[(&str, &str)] = &[
    ("xla_cuda_plugin", "JAX"),
    ("libjax", "JAX"),
    ("xla_extension", "JAX"),
    ("libtensorflow", "TensorFlow"),
    ("libonnxruntime", "ONNX Runtime"),
    ("libphi", "PaddlePaddle"),
    ("librmm", "RMM"),
    ("libc10_xpu", "PyTorch"),
];

/// The same for pinned host memory.
const CLOSED_HOST_POOLS: &[(&str, &str)] =
    &[("libtorch_cuda", "PyTorch"), ("pinned_memory.", "CuPy")];

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Holder {
    /// The innermost line that the user wrote, or else that of an installed Python program.
    Line(Location),
    /// What a library such as cuBLAS took for itself, and the line that had called it.
    Library(&'static str, Option<Location>),
    /// A pool that does not tell who uses it. The line that made it grow is not to blame.
    ClosedPool(&'static str),
    /// What a pool has taken from the driver and not handed out.
    Idle(&'static str),
    /// PyTorch runs it on threads of its own, which have no Python frames.
    BackwardPass,
    /// A stack with none of the user's frames, by the library that it is in.
    Unowned(String),
    /// The stacks that came after the limit.
    OtherStacks,
}

impl Holder {
    /// `is_from_driver` is false for the parts of a pool, which belong to no library.
    pub(super) fn of(stack: &Stack, is_from_driver: bool, is_host: bool) -> Self {
        let line = user_line(stack).map(without_address);
        let named = |table: &[(&str, &'static str)], frame: &Location| {
            let file = file_name(frame.library.as_deref()?);
            table.iter().find(|(start, _)| file.starts_with(start)).map(|&(_, name)| name)
        };
        let keeper = |frame| {
            let host_pool = || named(CLOSED_HOST_POOLS, frame).filter(|_| is_host);
            let pool = || named(CLOSED_POOLS, frame).or_else(host_pool).map(Self::ClosedPool);
            named(LIBRARIES, frame).map(|name| Self::Library(name, line.clone())).or_else(pool)
        };
        let is_autograd = |frame: &Location| {
            frame.function.as_ref().is_some_and(|it| it.starts_with("torch::autograd::Engine::"))
        };
        // Beyond the user's own line are only the libraries that called the user.
        let inner =
            stack.frames.iter().take_while(|it| it.line.is_none() || it.owner != Owner::User);
        match (inner.filter(|_| is_from_driver).find_map(keeper), line.clone()) {
            (Some(keeper), _) => keeper,
            (None, Some(line)) => Self::Line(line),
            (None, None) if stack.frames.iter().any(is_autograd) => Self::BackwardPass,
            (None, None) => Self::Unowned(stack.library().into()),
        }
    }

    pub fn line(&self) -> Option<&Location> {
        match self {
            Self::Line(line) => Some(line),
            Self::Library(_, line) => line.as_ref(),
            _ => None,
        }
    }
}

/// A framework that was unpacked in the user's folder, as libtorch often is, has no lines.
fn user_line(stack: &Stack) -> Option<&Location> {
    let innermost = stack.user_frame();
    let has_line = |frame: &&Location| frame.line.is_some();
    let native = || stack.outer_frames().iter().filter(has_line).find(|it| it.owner == Owner::User);
    innermost
        .filter(has_line)
        .or_else(native)
        .or_else(|| outside_frameworks(&stack.python))
        .or(innermost)
}

/// The innermost of these frames that is not in a framework. An installed program has no line of the
/// user's, and a script may have only the one that starts it.
pub fn outside_frameworks(frames: &[Location]) -> Option<&Location> {
    const FRAMEWORKS: [&str; 4] = ["/torch/", "/cupy/", "/pyopencl/", "/lastcall/"];
    let is_outside = |file: &str| {
        let in_package = file.rsplit_once("-packages").map_or("", |(_, rest)| rest);
        !FRAMEWORKS.iter().any(|name| in_package.starts_with(name))
    };
    frames
        .iter()
        .find(|frame| frame.library.is_none() && frame.file.as_deref().is_some_and(is_outside))
}

/// One line can be several instructions.
fn without_address(frame: &Location) -> Location {
    Location { offset: if frame.line.is_some() { 0 } else { frame.offset }, ..frame.clone() }
}

/// The frames that say how a line was reached, innermost first. Under Python, those are Python's and
/// the user's own native ones.
pub(super) fn path(stack: &Stack) -> Vec<Location> {
    let is_shown = |frame: &&Location| match frame.owner {
        Owner::User => frame.function.is_some() || stack.python.is_empty(),
        Owner::Library => frame.line.is_some() && stack.python.is_empty(),
        Owner::Runtime | Owner::TestRunner => false,
    };
    stack.outer_frames().iter().filter(is_shown).chain(&stack.python).map(without_address).collect()
}
