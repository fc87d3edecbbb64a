//! Operations that launch the kernels of `kernels.c`, on whole buffers and on ranges.

use lastcall::{ArgList, Backend, Context, Grid, Kernel, Local, Program, Result, Source};

use crate::random::Random;
use crate::worker::Worker;
use crate::world::Modelled;

const KERNELS: &str = include_str!("kernels.c");
const GROUP: usize = 16;

#[derive(Clone)]
pub struct Kernels {
    program: Program,
    pub scale: Kernel,
    blend: Kernel,
    mirror: Kernel,
    pub follow: Kernel,
}

impl Kernels {
    pub fn compile(context: &Context) -> Result<Self> {
        Self::of(context.build(Source::new().cuda_c(KERNELS).opencl_c(KERNELS))?)
    }

    fn of(program: Program) -> Result<Self> {
        Ok(Self {
            scale: program.kernel("scale")?,
            blend: program.kernel("blend")?,
            mirror: program.kernel("mirror")?,
            follow: program.kernel("follow")?,
            program,
        })
    }
}

/// CPU drivers compile a kernel again for each size of group, so there are few sizes.
pub fn grid(len: usize, random: &mut Random) -> Grid {
    if random.one_in(2) {
        Grid::threads(len.next_multiple_of(1024))
    } else {
        Grid::groups(len.div_ceil(GROUP), GROUP)
    }
}

pub fn scale(worker: &mut Worker) -> Result<()> {
    let mut data = worker.take()?;
    for _ in 0..=worker.random.below(3) {
        scale_part(&mut data, &mut worker.random)?;
    }
    worker.put(data);
    Ok(())
}

pub fn scale_under_a_pass(worker: &mut Worker) -> Result<()> {
    let mut data = worker.take()?;
    let root = data.home.root.clone();
    let _pass = root.runtime.enter()?;
    scale_part(&mut data, &mut worker.random)?;
    worker.put(data);
    Ok(())
}

pub fn scale_part(data: &mut Modelled, random: &mut Random) -> Result<()> {
    let range = random.range(data.len());
    let amount = random.value();
    let args = (data.buffer.slice_mut(range.clone())?, amount, range.len() as u32);
    let kernel = data.home.kernels(random).scale;
    // SAFETY: these are the kernel's parameters, and it stays within the length that it is given.
    unsafe { data.home.queue(random).launch(&kernel, grid(range.len(), random), args) }?;
    scaled(&mut data.values[range], amount);
    Ok(())
}

pub fn scaled(values: &mut [u32], amount: u32) {
    for value in values {
        *value = value.wrapping_mul(5).wrapping_add(amount);
    }
}

/// Rounds of `blend` that are still running when the next operations come.
fn many_rounds(context: &Context) -> u32 {
    let name = context.device().name();
    if name.contains("Oclgrind") {
        3
    } else if name.contains("NVIDIA") {
        200_000
    } else {
        5_000
    }
}

pub fn blend(worker: &mut Worker) -> Result<()> {
    let mut to = worker.take()?;
    let home = to.home.clone();
    worker.with_source(Some(&home), |worker, from| {
        let random = &mut worker.random;
        let len = random.range(from.len().min(to.len())).len();
        let source = random.place(len, from.len());
        let target = random.place(len, to.len());
        let rounds = if random.one_in(2) { many_rounds(&home.context) } else { 1 };
        let mut args = ArgList::new();
        args.push(from.buffer.slice(source.clone())?).push(to.buffer.slice_mut(target.clone())?);
        args.push(rounds).push(len as u32);
        let kernel = home.kernels(random).blend;
        // SAFETY: these are the kernel's parameters, and it stays within `len` elements of each.
        unsafe { home.queue(random).launch(&kernel, grid(len, random), args) }?;

        // All rounds together are one multiplication and one addition.
        let mut factor = 1u32;
        let mut offset = 0u32;
        for _ in 0..rounds {
            factor = factor.wrapping_mul(1_664_525);
            offset = offset.wrapping_mul(1_664_525).wrapping_add(1);
        }
        for (to, from) in to.values[target].iter_mut().zip(&from.values[source]) {
            *to = to.wrapping_mul(3).wrapping_add(from.wrapping_mul(factor).wrapping_add(offset));
        }
        Ok(())
    })?;
    worker.put(to);
    Ok(())
}

pub fn mirror(worker: &mut Worker) -> Result<()> {
    let mut data = worker.take()?;
    let random = &mut worker.random;
    let groups = random.below(data.len() / GROUP + 1).min(4);
    let range = random.place(groups * GROUP, data.len());
    let args = (data.buffer.slice_mut(range.clone())?, Local::<u32>::new(GROUP));
    let kernel = data.home.kernels(random).mirror;
    // SAFETY: these are the kernel's parameters, and the range has an element for each thread.
    unsafe { data.home.queue(random).launch(&kernel, Grid::groups(groups, GROUP), args) }?;
    for group in data.values[range].chunks_mut(GROUP) {
        group.reverse();
    }
    worker.put(data);
    Ok(())
}

/// The kernels that these replace are dropped, maybe while they run.
pub fn renew_kernels(worker: &mut Worker) -> Result<()> {
    let context = worker.context()?;
    let kernels = Kernels::of(context.kernels(&mut worker.random).program)?;
    context.kernels.put(kernels, &mut worker.random);
    Ok(())
}

pub fn reload_program(worker: &mut Worker) -> Result<()> {
    let open = worker.context()?;
    let binary = open.kernels(&mut worker.random).program.binary()?;
    // SAFETY: the bytes are a whole export for this device.
    let source = unsafe {
        match open.context.device().backend() {
            Backend::Cuda => Source::new().cuda_binary(binary),
            _ => Source::new().opencl_binary(binary),
        }
    };
    open.kernels.put(Kernels::of(open.context.build(source)?)?, &mut worker.random);
    Ok(())
}
