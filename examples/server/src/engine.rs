//! The decoder on a device: weights that all requests share, and a lane for each that runs at once.

use std::path::Path;

use cudarc::cublas::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
use cudarc::cublas::{CudaBlas, Gemm, GemmConfig};
use half::f16;
use lastcall::{
    Backend, Buffer, Context, CudarcStream, Grid, Kernel, Managed, Pinned, Program, Queue,
    Recording, Source, View,
};

use crate::Result;
use crate::model::{HIDDEN, POSITIONS, TOKENS, WIDTH, Weights};

const KERNELS: &str = include_str!("kernels.c");

pub(crate) struct Engine {
    context: Context,
    program: Program,
    weights: Weights<View<f16>>,
}

impl Engine {
    pub(crate) fn new(context: Context, arena: &[f16], cache: &Path) -> Result<Self> {
        let source = Source::new().cuda_c(KERNELS).opencl_c(KERNELS).cache_in(cache);
        let source = source.option(format!("-DWIDTH={WIDTH}")).option(format!("-DHIDDEN={HIDDEN}"));
        let program = context.build(source)?;
        let arena = context.new_queue()?.upload(arena)?.with_label("weights").into_view();
        let weights = Weights::lay_out(|range| arena.view(range))?;
        Ok(Self { context, program, weights })
    }

    pub(crate) fn describe(&self) -> String {
        let kernels = if self.program.is_from_cache() { "cached" } else { "compiled" };
        let scores = if self.has_cublas() { "cuBLAS" } else { "a kernel" };
        format!("{}, with {kernels} kernels and scores from {scores}", self.context.device())
    }

    fn has_cublas(&self) -> bool {
        // SAFETY: it loads NVIDIA's library, whose initializers have no precondition.
        self.context.device().backend() == Backend::Cuda
            && unsafe { cudarc::cublas::sys::is_culib_present() }
    }

    pub(crate) fn new_lane(&self) -> Result<Lane> {
        let queue = self.context.queue_builder().timing(false).build()?;
        let step = queue.alloc_zeroed(1)?;
        let mut features = queue.alloc_zeroed(WIDTH)?;
        let decode = self.record_step(&queue, &step, &mut features)?;
        let scorer = if self.has_cublas() {
            let (runtime, stream) = (queue.runtime(), queue.to_cudarc()?);
            let _pass = runtime.enter()?;
            let blas = CudaBlas::new(stream.get()?)?;
            Scorer::Cublas(runtime.manage(blas).label("cuBLAS").under(&stream).finish()?, stream)
        } else {
            Scorer::Kernel(self.program.kernel("score")?)
        };
        let (tokens, scores) = (self.weights.tokens.clone(), queue.alloc_zeroed(TOKENS)?);
        Ok(Lane { queue, step, decode, features, tokens, scorer, scores, host: None })
    }

    /// Records what takes one token to its features. The buffers in between are the recording's.
    fn record_step(
        &self,
        queue: &Queue,
        step: &Buffer<[u32; 2]>,
        features: &mut Buffer<f16>,
    ) -> Result<Recording> {
        let kernel = |name| self.program.kernel(name);
        let Weights { tokens, positions, layers } = &self.weights;
        let mut state = queue.alloc_zeroed::<f32>(WIDTH)?;
        let mut hidden = queue.alloc_zeroed::<f32>(HIDDEN)?;
        let (width, thrice) = (Grid::exact(WIDTH), Grid::exact(3 * WIDTH));
        let mut recorder = self.context.new_recorder();
        // SAFETY: these are the kernels' parameters, and each has a thread for each element that it
        // makes. `Lane::scores` lets no step name a token or a position that is out of bounds.
        unsafe {
            recorder.launch(&kernel("embed")?, width, (tokens, positions, step, &mut state))?;
            for layer in layers {
                let mut history = queue.alloc_zeroed::<f32>(POSITIONS * 3 * WIDTH)?;
                let args = (&layer.attention, &state, step, &mut history);
                recorder.launch(&kernel("remember")?, thrice, args)?;
                recorder.launch(&kernel("attend")?, width, (&history, step, &mut state))?;
                let args = (&layer.expand, &state, &mut hidden);
                recorder.launch(&kernel("expand")?, Grid::exact(HIDDEN), args)?;
                recorder.launch(
                    &kernel("contract")?,
                    width,
                    (&layer.contract, &hidden, &mut state),
                )?;
            }
            recorder.launch(&kernel("finish")?, width, (&state, features))?;
        }
        Ok(recorder.finish()?)
    }
}

/// A queue, and all that one request needs on it.
pub(crate) struct Lane {
    queue: Queue,
    /// A token and its position.
    step: Buffer<[u32; 2]>,
    decode: Recording,
    features: Buffer<f16>,
    tokens: View<f16>,
    scorer: Scorer,
    scores: Buffer<f16>,
    /// A transfer has it while it runs.
    host: Option<Pinned<f16>>,
}

enum Scorer {
    Cublas(Managed<CudaBlas>, CudarcStream),
    Kernel(Kernel),
}

impl Lane {
    /// How well each token would follow a prompt. The executor is free while the device works.
    pub(crate) async fn scores(&mut self, prompt: &[u32]) -> Result<Vec<f32>> {
        if !(1..=POSITIONS).contains(&prompt.len())
            || prompt.iter().any(|&it| it as usize >= TOKENS)
        {
            return Err(format!("a prompt has 1 to {POSITIONS} tokens, each below {TOKENS}").into());
        }
        for (position, &token) in (0..).zip(prompt) {
            self.queue.write_nowait(&mut self.step, &[[token, position]])?;
            self.queue.replay(&self.decode)?;
        }
        self.score_features()?;

        let host = match self.host.take() {
            Some(host) => host,
            None => self.queue.context()?.alloc_pinned(TOKENS)?,
        };
        let host = self.host.insert(self.queue.read_async(&self.scores, host)?.await?);
        Ok(host.read()?.iter().map(|score| score.to_f32()).collect())
    }

    fn score_features(&mut self) -> Result<()> {
        let Self { queue, tokens, features, scores, .. } = self;
        match &self.scorer {
            // SAFETY: these are the kernel's parameters, and it has a thread for each score.
            Scorer::Kernel(score) => unsafe {
                queue.launch(score, Grid::exact(TOKENS), (&*tokens, &*features, scores))?;
            },
            Scorer::Cublas(blas, stream) => {
                let (rows, width) = (TOKENS as i32, WIDTH as i32);
                let config = GemmConfig {
                    // cuBLAS takes our rows for columns.
                    transa: CUBLAS_OP_T,
                    transb: CUBLAS_OP_N,
                    m: rows,
                    n: 1,
                    k: width,
                    alpha: f16::ONE,
                    lda: width,
                    ldb: width,
                    beta: f16::ZERO,
                    ldc: rows,
                };
                let (tokens, features) = (stream.read(&*tokens)?, stream.read(&*features)?);
                let mut scores = stream.write(scores)?;
                // SAFETY: the three have the sizes that are given.
                blas.with(|blas| unsafe { blas.gemm(config, &tokens, &features, &mut scores) })??;
            }
        }
        Ok(())
    }
}
