//! Commands as a CUDA graph. "Live" is meant as in the `driver` module.
//!
//! The graph is built node by node. A stream capture would be shorter, but while one is open, any
//! thread's wait for the whole device fails, in the host's code too.

use std::ffi::{c_uint, c_void};
use std::ptr;
use std::sync::{Mutex, PoisonError};

use super::context::Context;
use super::driver::CudaDriver;
use super::function::{Attribute, Launch, Params, explain};
use super::rect::{RectCopy, Side};
use super::sys::{
    CUcontext, CUdeviceptr, CUfunction, CUgraph, CUgraphExec, CUgraphNode, address, cu, erase,
    stream,
};
use crate::backend::{Command, CommandGraph, Driver, Graphs, RawQueue, Result};

/// `CUDA_KERNEL_NODE_PARAMS_v2`.
#[repr(C)]
struct KernelNode {
    function: CUfunction,
    groups: [c_uint; 3],
    group: [c_uint; 3],
    local_bytes: c_uint,
    params: *mut *mut c_void,
    unused: [usize; 3],
}

/// `CUDA_MEMSET_NODE_PARAMS`.
#[repr(C)]
struct FillNode {
    to: CUdeviceptr,
    pitch: usize,
    value: c_uint,
    element_bytes: c_uint,
    width: usize,
    height: usize,
}

impl Graphs for CudaDriver {
    unsafe fn new_graph(&self, commands: &[Command]) -> Result<Box<dyn CommandGraph>> {
        let _bound = self.context.bind_unseen()?;
        let mut graph = ptr::null_mut();
        // SAFETY: the pointer is valid to write.
        unsafe { cu!(cuGraphCreate(&mut graph, 0)) }?;
        // SAFETY: the graph was just made, and the caller vouches for the commands.
        let executable = unsafe { instantiate(self.context, graph, commands) };
        // SAFETY: the executable does not need the graph, and nothing else has it.
        self.keep_failure(unsafe { cu!(cuGraphDestroy(graph)) });
        Ok(Box::new(Executable { context: self.context, raw: Mutex::new(executable? as usize) }))
    }
}

/// # Safety
///
/// `graph` must be live and empty, the context current, and the commands' objects live.
unsafe fn instantiate(
    context: Context,
    graph: CUgraph,
    commands: &[Command],
) -> Result<CUgraphExec> {
    let mut last = None;
    for command in commands {
        // SAFETY: the contract is the caller's, and the last node is of this graph.
        last = Some(unsafe { add(context.raw as CUcontext, graph, last.as_slice(), command) }?);
    }
    let mut executable = ptr::null_mut();
    // SAFETY: the graph is live, and the pointer valid to write.
    unsafe { cu!(cuGraphInstantiateWithFlags(&mut executable, graph, 0)) }.map_err(explain)?;
    Ok(executable)
}

/// # Safety
///
/// The graph, its nodes `after` and the command's objects must be live, and the context current.
unsafe fn add(
    context: CUcontext,
    graph: CUgraph,
    after: &[CUgraphNode],
    command: &Command,
) -> Result<CUgraphNode> {
    let mut node = ptr::null_mut();
    let count = after.len();
    let after = after.first().map_or(ptr::null(), ptr::from_ref);
    match command {
        Command::Launch { function, shape, args } => {
            let args = args.raw();
            let mut params = Params::new();
            let Launch { groups, group, local_bytes } = Launch::new(shape, &args, &mut params);
            let function = function.raw()? as CUfunction;
            let params = params.as_mut_ptr();
            let kernel =
                KernelNode { function, groups, group, local_bytes, params, unused: [0; 3] };
            // SAFETY: the caller vouches for the objects, and the driver copies the arguments.
            unsafe {
                cu!(cuGraphAddKernelNode_v2(&mut node, graph, after, count, erase(&kernel)))?;
                Attribute::all(&shape.extras).iter().try_for_each(|Attribute { id, value }| {
                    cu!(cuGraphKernelNodeSetAttribute(node, *id, erase(value))).map_err(explain)
                })
            }
        }
        Command::Copy { from, to, bytes } => {
            let from = Side::memory(address(from.at()), 0, 0);
            let to = Side::memory(address(to.at()), 0, 0);
            let copy = RectCopy { from, to, size: [*bytes, 1, 1] };
            // SAFETY: the caller vouches for the objects and the ranges.
            unsafe {
                cu!(cuGraphAddMemcpyNode(&mut node, graph, after, count, erase(&copy), context))
            }
        }
        Command::Fill { to, pattern, bytes } => {
            let fill = FillNode {
                to: address(to.at()),
                pitch: 0,
                value: pattern.iter().rev().fold(0, |value, &byte| value << 8 | c_uint::from(byte)),
                element_bytes: pattern.len() as c_uint,
                width: bytes / pattern.len(),
                height: 1,
            };
            // SAFETY: the caller vouches for the objects and the range.
            unsafe {
                cu!(cuGraphAddMemsetNode(&mut node, graph, after, count, erase(&fill), context))
            }
        }
    }?;
    Ok(node)
}

struct Executable {
    context: Context,
    /// CUDA's graph objects are not thread-safe.
    raw: Mutex<usize>,
}

impl CommandGraph for Executable {
    unsafe fn launch(&self, queue: &RawQueue) -> Result<()> {
        let _bound = self.context.bind()?;
        let raw = self.raw.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: both objects are live, and the caller vouches for those of the commands.
        unsafe { cu!(cuGraphLaunch(*raw as CUgraphExec, stream(queue))) }
    }

    fn release(self: Box<Self>) -> Result<()> {
        let _bound = self.context.bind_unseen()?;
        let raw = self.raw.into_inner().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: it is live and idle, and this is its node's release.
        unsafe { cu!(cuGraphExecDestroy(raw as CUgraphExec)) }
    }
}
