//! `main` returns while four threads compute with candle.

use std::sync::mpsc;
use std::{env, thread};

use candle_core::{Device, Result, Tensor};

fn step(device: &Device) -> Result<f32> {
    let ones = Tensor::from_vec(vec![1f32; 64 * 64], (64, 64), device)?;
    ones.matmul(&ones)?.affine(2.0, 0.0)?.to_vec2().map(|rows| rows[0][0])
}

fn main() -> Result<()> {
    if env::var_os("CORPUS_PROTECT").is_some()
        && let Err(error) = lastcall_protect::protect()
    {
        eprintln!("lastcall: {error}");
    }
    println!("{}", step(&Device::new_cuda(0)?)?);

    let (done, rounds) = mpsc::channel();
    for done in [(); 4].map(|()| done.clone()) {
        thread::spawn(move || {
            loop {
                let device = Device::new_cuda_with_stream(0).unwrap();
                let _ = done.send(step(&device).unwrap());
            }
        });
    }
    drop(done);
    println!("{}", rounds.iter().take(8).sum::<f32>());
    Ok(())
}
