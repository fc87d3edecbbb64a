//! The same rig, written directly on opencl3 and on cudarc. Fields are in the order of their
//! drops, children first, as a careful user would have them.

use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::{
    CudaContext, CudaFunction, CudaModule, CudaSlice, CudaStream, LaunchConfig, PushKernelArg,
};
use opencl3::command_queue::{CL_QUEUE_PROFILING_ENABLE, CommandQueue};
use opencl3::context::Context;
use opencl3::device::{CL_DEVICE_TYPE_ALL, Device, get_all_devices};
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::memory::{Buffer, CL_MEM_READ_WRITE};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;
use testkit::Driver;

use crate::rig::{CUDA_C, OPENCL_C, Result, Rig, shape};

pub fn open(driver: Driver) -> Result<Box<dyn Rig>> {
    if driver.is_cuda() {
        let context = CudaContext::new(0)?;
        return Cudarc::on(load_module(&context)?, &context);
    }
    let context = Arc::new(opencl_context()?);
    Opencl3::on(Arc::new(build_program(&context)?), context)
}

/// Opens the device, does the work of our own cycle, and drops everything.
#[cfg_attr(windows, allow(dead_code))]
pub fn cycle(driver: Driver, number: u32) -> Result<()> {
    let mut result = [0; 2];
    if driver.is_cuda() {
        let stream = CudaContext::new(0)?.new_stream()?;
        let mut data = stream.clone_htod(&[number, 1])?;
        stream.memset_zeros(&mut data.slice_mut(1..))?;
        stream.memcpy_dtoh(&data, &mut result)?;
        stream.synchronize()?;
    } else {
        let context = opencl_context()?;
        let queue = CommandQueue::create_default(&context, CL_QUEUE_PROFILING_ENABLE)?;
        let mut data = upload(&context, &queue, &[number, 1])?;
        // SAFETY: the buffer has two elements, and the read ends before it returns.
        unsafe {
            queue.enqueue_fill_buffer(&mut data, &[0], size_of::<u32>(), size_of::<u32>(), &[])?;
            queue.enqueue_read_buffer(&data, CL_BLOCKING, 0, &mut result, &[])?;
        }
    }
    assert_eq!(result, [number, 0]);
    Ok(())
}

fn opencl_context() -> Result<Context> {
    let device = *get_all_devices(CL_DEVICE_TYPE_ALL)?.first().ok_or("no OpenCL device")?;
    Ok(Context::from_device(&Device::new(device))?)
}

struct Opencl3 {
    counter: Buffer<u32>,
    kernel: Kernel,
    queue: CommandQueue,
    program: Arc<Program>,
    context: Arc<Context>,
}

fn build_program(context: &Context) -> Result<Program> {
    Ok(Program::create_and_build_from_source(context, OPENCL_C, "")?)
}

fn upload(context: &Context, queue: &CommandQueue, data: &[u32]) -> Result<Buffer<u32>> {
    // SAFETY: the buffer has no host pointer, and the write ends before it returns.
    unsafe {
        let mut buffer = Buffer::create(context, CL_MEM_READ_WRITE, data.len(), ptr::null_mut())?;
        queue.enqueue_write_buffer(&mut buffer, CL_BLOCKING, 0, data, &[])?;
        Ok(buffer)
    }
}

impl Opencl3 {
    fn on(program: Arc<Program>, context: Arc<Context>) -> Result<Box<dyn Rig>> {
        let queue = CommandQueue::create_default(&context, 0)?;
        let (kernel, counter) =
            (Kernel::create(&program, "spin")?, upload(&context, &queue, &[0])?);
        Ok(Box::new(Self { counter, kernel, queue, program, context }))
    }
}

impl Rig for Opencl3 {
    fn sibling(&self) -> Result<Box<dyn Rig>> {
        Self::on(self.program.clone(), self.context.clone())
    }

    fn allocate(&self) -> Result<()> {
        upload(&self.context, &self.queue, &[0; 1024]).map(drop)
    }

    fn build(&self) -> Result<()> {
        build_program(&self.context).map(drop)
    }

    fn launch(&mut self, length: Duration) -> Result<()> {
        let (groups, rounds) = shape(length);
        // SAFETY: these are the kernel's parameters, and it touches only the first element.
        unsafe {
            ExecuteKernel::new(&self.kernel)
                .set_arg(&self.counter)
                .set_arg(&rounds)
                .set_global_work_size(groups)
                .set_local_work_size(1)
                .enqueue_nd_range(&self.queue)?;
        }
        Ok(self.queue.flush()?)
    }

    fn launches(&self) -> Result<u32> {
        let mut count = [0];
        // SAFETY: the read ends before it returns.
        unsafe { self.queue.enqueue_read_buffer(&self.counter, CL_BLOCKING, 0, &mut count, &[]) }?;
        Ok(count[0])
    }
}

struct Cudarc {
    counter: CudaSlice<u32>,
    kernel: CudaFunction,
    stream: Arc<CudaStream>,
    module: Arc<CudaModule>,
}

fn load_module(context: &Arc<CudaContext>) -> Result<Arc<CudaModule>> {
    Ok(context.load_module(cudarc::nvrtc::compile_ptx(CUDA_C)?)?)
}

impl Cudarc {
    fn on(module: Arc<CudaModule>, context: &Arc<CudaContext>) -> Result<Box<dyn Rig>> {
        let stream = context.new_stream()?;
        let (kernel, counter) = (module.load_function("spin")?, stream.alloc_zeros(1)?);
        Ok(Box::new(Self { counter, kernel, stream, module }))
    }
}

impl Rig for Cudarc {
    fn sibling(&self) -> Result<Box<dyn Rig>> {
        Self::on(self.module.clone(), self.stream.context())
    }

    fn allocate(&self) -> Result<()> {
        Ok(self.stream.clone_htod(&[0u32; 1024]).map(drop)?)
    }

    fn build(&self) -> Result<()> {
        load_module(self.stream.context()).map(drop)
    }

    fn launch(&mut self, length: Duration) -> Result<()> {
        let (groups, rounds) = shape(length);
        let grid_dim = (groups.try_into()?, 1, 1);
        let config = LaunchConfig { grid_dim, block_dim: (1, 1, 1), shared_mem_bytes: 0 };
        let mut launch = self.stream.launch_builder(&self.kernel);
        // SAFETY: these are the kernel's parameters, and it touches only the first element.
        unsafe { launch.arg(&mut self.counter).arg(&rounds).launch(config) }?;
        Ok(())
    }

    fn launches(&self) -> Result<u32> {
        let count = self.stream.clone_dtoh(&self.counter)?;
        self.stream.synchronize()?;
        Ok(count[0])
    }
}
