//! The kernels of a program.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use lastcall_shutdown::{Drain, Failure, Handle, NodeSpec, Resource, keep_guard_newest};

use crate::backend::{Function, KernelInfo};
use crate::base::handle::{self, common_methods};
use crate::device::shared::Shared;
use crate::program::ProgramNode;
use crate::track::Usage;
use crate::{Error, KernelAttributes, Program, Result};

/// A function of a program that can be launched, from any number of threads. Clones share it.
///
/// ```
/// use lastcall::{Grid, Source};
///
/// let context = lastcall::Runtime::new().default_device()?.open()?;
/// let source = Source::new()
///     .cuda_c(r#"extern "C" __global__ void count(int *p) { p[threadIdx.x] = threadIdx.x; }"#)
///     .opencl_c("kernel void count(global int *p) { p[get_local_id(0)] = get_local_id(0); }");
/// let count = context.build(source)?.kernel("count")?;
///
/// let queue = context.new_queue()?;
/// let mut data = queue.alloc_uninit::<i32>(3)?;
/// // SAFETY: the kernel takes one buffer, which has an element for each thread.
/// unsafe { queue.launch(&count, Grid::groups(1, 3), (&mut data,))? };
/// assert_eq!(queue.download(&data)?, [0, 1, 2]);
/// # Ok::<(), lastcall::Error>(())
/// ```
#[derive(Clone)]
pub struct Kernel {
    pub(crate) handle: Handle<KernelNode>,
    name: Arc<str>,
    max_group_size: usize,
}

pub(crate) struct KernelNode {
    pub(crate) shared: Arc<Shared>,
    pub(crate) function: Arc<dyn Function>,
    /// The function's own, without the call.
    pub(crate) info: KernelInfo,
    pub(crate) usage: Usage,
    pub(crate) variables: Arc<Usage>,
    /// The number of its name among the context's.
    pub(crate) name: usize,
    pub(crate) was_launched: AtomicBool,
}

impl Program {
    /// Finds a kernel, by its name or as one of the source's [instances](crate::Source::cuda_instance).
    ///
    /// # Errors
    ///
    /// [`Error::UnknownKernel`], which lists the kernels that there are.
    #[track_caller]
    pub fn kernel(&self, name: &str) -> Result<Kernel> {
        const ACTION: &str = "find a kernel";
        let program = handle::enter(&self.handle, ACTION)?;
        let ProgramNode { shared, module, .. } = &*program;
        let c_name = program.symbol(name, ACTION)?;
        let found = {
            // CUDA loads a kernel's code when it is first asked for.
            let _watch = keep_guard_newest();
            if name.is_empty() { None } else { shared.call(ACTION, |_| module.kernel(&c_name))? }
        };
        let Some(function) = found else {
            let mut available = shared.call(ACTION, |_| module.kernel_names())?;
            if let Some(names) = &mut available {
                names.iter_mut().for_each(|name| program.demangle(name));
                names.sort();
            }
            return Err(Error::UnknownKernel { name: name.into(), available });
        };
        let max_group_size = function.info().max_group_threads;
        let node = KernelNode {
            shared: shared.clone(),
            info: function.info().clone(),
            function: function.into(),
            usage: Usage::default(),
            variables: program.variables.clone(),
            name: shared.kernel_names.number(name),
            was_launched: AtomicBool::new(false),
        };
        let spec = NodeSpec::new("kernel").parent(self.handle.id()).label(name);
        let handle = handle::insert(self.handle.graph(), spec, node, ACTION)?;
        Ok(Kernel { handle, name: name.into(), max_group_size })
    }
}

impl Kernel {
    /// Its name in the source.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The most threads in a group that the driver promises to run.
    ///
    /// Some OpenCL drivers promise less than they can do. A larger group, up to the device's limit,
    /// is therefore given to the driver, which may refuse it.
    pub fn max_group_size(&self) -> usize {
        self.max_group_size
    }

    /// What it needs of the device.
    pub fn attributes(&self) -> Result<KernelAttributes> {
        const ACTION: &str = "ask for the attributes of a kernel";
        let kernel = handle::enter(&self.handle, ACTION)?;
        let attributes = kernel.shared.call(ACTION, |_| kernel.function.attributes());
        attributes.map_err(|error| error.about(&self.handle))
    }

    /// How many of its groups each [compute unit](crate::Device::compute_units) runs at once, if they
    /// have this many threads and bytes of [`Local`](crate::Local) memory.
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`] on OpenCL, and [`Error::InvalidArgument`] for a group with no thread.
    pub fn occupancy(&self, group_size: usize, local_bytes: usize) -> Result<u32> {
        const ACTION: &str = "ask for the occupancy of a kernel";
        let kernel = handle::enter(&self.handle, ACTION)?;
        let groups = match group_size {
            0 => Err(Error::invalid(ACTION, "the group has no thread")),
            _ => kernel.shared.call(ACTION, |_| kernel.function.occupancy(group_size, local_bytes)),
        };
        groups.map_err(|error| error.about(&self.handle))
    }
}

common_methods!(Kernel);

impl Resource for KernelNode {
    fn drain(&self) -> Result<Drain, Failure> {
        self.shared.drain(&self.usage)
    }

    fn release(self) -> Result<(), Failure> {
        self.shared.released(self.function.release())
    }
}
