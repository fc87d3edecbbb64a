//! Operations on the variables of CUDA programs.

use std::sync::atomic::{AtomicU32, Ordering};

use lastcall::{Backend, Grid, Program, Result, Source};

use crate::launches;
use crate::ledger::compare;
use crate::worker::Worker;
use crate::world::{Modelled, OpenContext};

const LEN: usize = 300;

/// A program with a variable `table`, and its values. The kernel `scale` is slow to scale them.
fn build(home: &OpenContext) -> Result<Option<(Program, Vec<u32>)>> {
    // The stand-in loads equal programs once, so they would share the variable.
    static NEXT: AtomicU32 = AtomicU32::new(1);
    if home.context.device().backend() != Backend::Cuda {
        return Ok(None);
    }
    let mut values = vec![0; LEN];
    values[0] = NEXT.fetch_add(1, Ordering::Relaxed);
    // The stand-in hides such variables without the pragma.
    let text = format!(
        "#pragma GCC visibility push(default)
        __device__ unsigned table[{LEN}] = {{{}}};
        extern \"C\" __global__ void scale(unsigned amount) {{
            volatile unsigned round = 0;
            while (round < 20000) round = round + 1;
            table[threadIdx.x] = table[threadIdx.x] * 5 + amount;
        }}",
        values[0]
    );
    Ok(Some((home.context.build(Source::new().cuda_c(text))?, values)))
}

/// The variable joins the buffers, and is all that keeps its program.
pub fn take(worker: &mut Worker) -> Result<()> {
    let home = worker.context()?;
    if let Some((program, values)) = build(&home)? {
        worker.put(Modelled { home, buffer: program.global("table")?, values });
    }
    Ok(())
}

/// A launch, and then a use of the variable through a new handle, each on any queue.
pub fn use_beside_kernels(worker: &mut Worker) -> Result<()> {
    let home = worker.context()?;
    let Some((program, mut values)) = build(&home)? else { return Ok(()) };
    let (kernel, random) = (program.kernel("scale")?, &mut worker.random);
    for _ in 0..8 {
        let (grid, amount) = (Grid::groups(1, LEN), random.value());
        let mut recorder = home.context.new_recorder();
        // SAFETY: this is the kernel's parameter, and the variable has an element for each thread.
        unsafe {
            if random.one_in(2) {
                home.queue(random).launch(&kernel, grid, (amount,))?;
            } else {
                recorder.launch(&kernel, grid, (amount,))?;
                home.queue(random).replay(&recorder.finish()?)?;
            }
        }
        launches::scaled(&mut values, amount);

        let mut table = program.global::<u32>("table")?;
        if random.one_in(2) {
            let range = random.range(LEN);
            home.queue(random).fill(table.slice_mut(range.clone())?, amount)?;
            values[range].fill(amount);
        } else {
            compare(&home.queue(random).download(&table)?, &values);
        }
    }
    worker.put(Modelled { buffer: program.global("table")?, home, values });
    Ok(())
}
