//! The Rust examples of the released manual. Edit one only together with an upgrade step in the changelog.

#![allow(dead_code, reason = "the examples that are no whole programs only have to build")]

pub mod readme {
    use lastcall::{Grid, Runtime, Source};

    const CUDA_C: &str = r#"extern "C" __global__ void scale(float *data, float by, unsigned n) {
    unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) data[i] *= by;
}"#;
    const OPENCL_C: &str = "kernel void scale(global float *data, float by, uint n) {
    if (get_global_id(0) < n) data[get_global_id(0)] *= by;
}";

    pub fn main() -> lastcall::Result<()> {
        let runtime = Runtime::new();
        let context = runtime.default_device()?.open()?; // LASTCALL_DEVICE=opencl:1 picks another
        let queue = context.new_queue()?;
        let scale =
            context.build(Source::new().cuda_c(CUDA_C).opencl_c(OPENCL_C))?.kernel("scale")?;
        let mut data = queue.upload(&[1.0f32, 2.0, 3.0])?;
        // SAFETY: these are the kernel's parameters, and it stays within 3 elements.
        unsafe { queue.launch(&scale, Grid::threads(3), (&mut data, 2.0f32, 3u32))? };
        assert_eq!(queue.download(&data)?, [2.0, 4.0, 6.0]);

        println!("{}", runtime.shutdown().summary()); // optional: the guard does the same at exit
        Ok(())
    }
}

pub mod one_kernel {
    use lastcall::{Grid, Runtime, Source};

    pub fn main() -> lastcall::Result<()> {
        let runtime = Runtime::new();
        let context = runtime.default_device()?.open()?;
        let queue = context.new_queue()?;
        let source = Source::new()
        .cuda_c(r#"extern "C" __global__ void twice(float *x) { x[blockIdx.x * blockDim.x + threadIdx.x] *= 2; }"#)
        .opencl_c("kernel void twice(global float *x) { x[get_global_id(0)] *= 2; }");
        let twice = context.build(source)?.kernel("twice")?;

        let mut data = queue.upload(&[1.0f32, 2.0, 3.0])?.with_label("data");
        // SAFETY: the kernel takes one buffer, and has a thread for each element.
        unsafe { queue.launch(&twice, Grid::exact(3), (&mut data,))? };
        assert_eq!(queue.download(&data)?, [2.0, 4.0, 6.0]);

        println!("{}", runtime.shutdown().summary());
        Ok(())
    }
}

pub mod arena {
    use lastcall::{Buffer, Queue, Result, View};

    struct Layer {
        weights: View<u16>,
        bias: View<f32>,
    }

    fn load(queue: &Queue, file: &[u8]) -> Result<Layer> {
        let arena = queue.upload(file)?.into_view();
        Ok(Layer { weights: arena.view(..8192)?.cast()?, bias: arena.view(8192..)?.cast()? })
    }

    /// Each worker can write its own part while the others write theirs.
    fn scratch(queue: &Queue, workers: usize, each: usize) -> Result<Vec<Buffer<f32>>> {
        let mut rest = queue.alloc_zeroed(workers * each)?;
        (0..workers).map(|_| rest.split_off(rest.len() - each)).collect()
    }
}

pub mod recording {
    use lastcall::{Buffer, Grid, Kernel, Queue, Result};

    fn run(
        queue: &Queue,
        layers: &[Kernel],
        state: &mut Buffer<f32>,
        tokens: &[u32],
    ) -> Result<()> {
        let mut token = queue.alloc_zeroed::<u32>(1)?;
        let mut recorder = queue.context()?.new_recorder();
        for layer in layers {
            // SAFETY: each kernel takes a token and the state, and has a thread for each element.
            unsafe { recorder.launch(layer, Grid::exact(state.len()), (&token, &mut *state))? };
        }
        let step = recorder.finish()?;

        for &next in tokens {
            queue.write_nowait(&mut token, &[next])?;
            queue.replay(&step)?;
        }
        queue.finish()
    }
}

pub mod cublas {
    use cudarc::cublas::{CudaBlas, Gemm, GemmConfig};
    use lastcall::{Buffer, Queue, View};

    fn multiply(
        queue: &Queue,
        config: GemmConfig<f32>,
        a: &View<f32>,
        b: &View<f32>,
        c: &mut Buffer<f32>,
    ) -> Result<(), Box<dyn std::error::Error>> {
        let (runtime, stream) = (queue.runtime(), queue.to_cudarc()?);
        let pass = runtime.enter()?;
        // The handle is released after its work, and before the queue. A real program keeps it.
        let blas = runtime.manage(CudaBlas::new(stream.get()?)?).under(&stream).finish()?;
        drop(pass);

        let (a, b, mut c) = (stream.read(a)?, stream.read(b)?, stream.write(c)?);
        // SAFETY: the matrices have the sizes that `config` gives.
        Ok(blas.with(|blas| unsafe { blas.gemm(config, &a, &b, &mut c) })??)
    }
}

pub mod server {
    use lastcall::{Buffer, Pinned, Queue, Result, Runtime};

    async fn answer(
        runtime: &Runtime,
        queue: &Queue,
        scores: &Buffer<f32>,
        host: Pinned<f32>,
    ) -> Result<Vec<f32>> {
        let _request = runtime.admit()?;
        let host = queue.read_async(scores, host)?.await?;
        Ok(host.read()?.to_vec())
    }

    async fn on_sigterm(runtime: Runtime) {
        println!("{}", runtime.shutdown_async().await.summary());
    }
}

pub mod existing_code {
    use cudarc::driver::CudaContext;

    pub fn main() -> Result<(), Box<dyn std::error::Error>> {
        let runtime = lastcall::Runtime::new();
        let primary = runtime.device("cuda:0")?.open()?; // made current for all that is under it
        let context = runtime.manage_arc(CudaContext::new(0)?).under(&primary).finish()?;
        let stream = context.read()?.new_stream()?;
        let stream = runtime
            .manage_arc(stream)
            .under(&context)
            .drain_with(|it| it.synchronize())
            .finish()?;
        lastcall::rearm_guard();

        std::thread::spawn(move || {
            // Each round's pass also covers what the round allocates and drops.
            while let Ok(_pass) = runtime.enter() {
                let Ok(stream) = stream.read() else { break };
                stream.alloc_zeros::<f32>(1024).expect("room for a buffer");
            }
        });
        Ok(())
    }
}

pub mod leak_test {
    use lastcall::testing::LeakTest;

    fn inference_frees_its_buffers() {
        LeakTest::new().allow("lookup table").run(|runtime| {
            let queue = runtime.default_device()?.open()?.new_queue()?;
            infer(&queue)?;
            Ok(())
        });
    }

    fn infer(_: &lastcall::Queue) -> lastcall::Result<()> {
        Ok(())
    }
}

pub mod exit_test {
    use lastcall::testing::{Ending, ExitTest};

    fn server_exits_while_busy() {
        let summary = ExitTest::new().runs(30).allow(Ending::Leaked).run(|| {
            start_workers(&lastcall::Runtime::new())?;
            Ok(())
        });
        summary.assert_ok();
    }

    fn tool_exits_with_a_cold_cache() {
        let mut tool = std::process::Command::new("tool");
        ExitTest::new().empty_dir("POCL_CACHE_DIR").run_command(&mut tool).assert_ok();
    }

    fn start_workers(_: &lastcall::Runtime) -> lastcall::Result<()> {
        Ok(())
    }
}
