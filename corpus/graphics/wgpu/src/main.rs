//! `main` returns while a worker compiles and submits. All of it is safe Rust.

use std::sync::mpsc;
use std::{process, thread};

fn round(device: &wgpu::Device, queue: &wgpu::Queue, constant: u32) {
    let source = format!(
        "var<workgroup> total: atomic<u32>;
         @compute @workgroup_size(64) fn main() {{ atomicAdd(&total, {constant}u); }}"
    );
    let source = wgpu::ShaderSource::Wgsl(source.into());
    let module = device.create_shader_module(wgpu::ShaderModuleDescriptor { label: None, source });
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: None,
        layout: None,
        module: &module,
        entry_point: None,
        compilation_options: Default::default(),
        cache: None,
    });
    let mut encoder = device.create_command_encoder(&Default::default());
    let mut pass = encoder.begin_compute_pass(&Default::default());
    pass.set_pipeline(&pipeline);
    pass.dispatch_workgroups(4, 1, 1);
    drop(pass);
    queue.submit([encoder.finish()]);
    device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
}

fn main() {
    let instance = wgpu::Instance::default();
    let adapter = pollster::block_on(instance.request_adapter(&Default::default())).unwrap();
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default())).unwrap();
    println!("{}", adapter.get_info().name);
    let (done, rounds) = mpsc::channel();
    thread::spawn(move || {
        for constant in process::id() * 100.. {
            round(&device, &queue, constant);
            let _ = done.send(());
        }
    });
    rounds.iter().nth(5);
}
