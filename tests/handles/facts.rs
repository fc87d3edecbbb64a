//! What devices, kernels, handles and errors say of themselves.

use std::collections::HashSet;

use lastcall::{
    CachePreference, DeviceKind, ErrorKind, Feature, Grid, Limit, Local, Runtime, Source,
};
use testkit::{Case, case, cases};

use crate::rig::{self, Rig, refused};

pub fn all() -> Vec<Case> {
    let mut all = cases![
        device_facts_are_the_drivers,
        kernel_facts_follow_its_source,
        handles_lead_to_a_context_that_was_dropped,
        errors_have_a_kind_and_a_label,
        kernel_settings_are_cudas_alone,
    ];
    all.push(case!(raw_kernel_keeps_its_own_arguments).opencl());
    all
}

fn device_facts_are_the_drivers() {
    let rig = Rig::new();
    let device = rig.context.device();
    let again = Runtime::new().device(&device.id()).unwrap();
    let all = rig.runtime.devices().unwrap();
    assert_eq!(HashSet::<_>::from_iter(all.iter().chain([device, &again])).len(), all.len());

    let is_nvidia = matches!(testkit::driver().name(), "standin" | "cuda" | "nvidia-opencl");
    assert_eq!(device.kind(), if is_nvidia { DeviceKind::Gpu } else { DeviceKind::Cpu });
    assert_eq!(device.warp_size(), is_nvidia.then_some(32));
    assert_eq!(device.compute_capability().is_some_and(|found| found >= (5, 0)), is_nvidia);
    assert!(!device.vendor().is_empty() && device.alignment().is_power_of_two());
    if rig.is_cuda() {
        assert_eq!(device.attribute(10).unwrap(), 32i32.to_ne_bytes());
        assert_eq!((device.max_group_size(), device.max_group_dims()), (1024, [1024, 1024, 64]));
    } else {
        let theirs = opencl3::device::Device::new(device.raw() as _);
        assert_eq!(device.max_group_size(), theirs.max_work_group_size().unwrap());
        assert_eq!(device.local_memory() as u64, theirs.local_mem_size().unwrap());
        assert_eq!(device.max_allocation(), theirs.max_mem_alloc_size().unwrap());
        let listed = theirs.extensions().unwrap();
        assert_eq!(device.extensions(), Vec::from_iter(listed.split_whitespace()));
        let platform = device.attribute(cl3::platform::CL_PLATFORM_VERSION).unwrap();
        assert!(platform.starts_with(b"OpenCL "));
    }
    assert_eq!(device.attribute(0x7fff_0000).unwrap_err().kind(), ErrorKind::Driver);

    let doubles = "#pragma OPENCL EXTENSION cl_khr_fp64 : enable\nkernel void k(global double *x) { *x *= 3; }";
    let built = rig.context.build(Source::new().opencl_c(doubles).cuda_c(""));
    assert!(built.is_ok() || !device.supports(Feature::Double), "{built:?}");
}

fn kernel_facts_follow_its_source() {
    let rig = Rig::new();
    let program = rig.program();
    let sum = program.kernel("sum_groups").unwrap();
    let attributes = program.kernel("churn").unwrap().attributes().unwrap();
    assert_eq!((attributes.parameters, attributes.required_group), (Some(4), None));
    assert!(attributes.preferred_multiple > 0);
    assert_eq!(attributes.registers.is_some_and(|count| count > 0), rig.is_cuda());
    if !rig.is_cuda() {
        return assert_eq!(sum.occupancy(64, 0).unwrap_err().kind(), ErrorKind::Unsupported);
    }
    assert_eq!(attributes.binary_version, rig.context.device().compute_capability());
    let most = rig.context.device().local_memory();
    assert!(sum.occupancy(64, 0).unwrap() > sum.occupancy(1024, 0).unwrap());
    assert_eq!(sum.occupancy(64, most).unwrap(), 1);
    refused(sum.occupancy(0, 0), &["no thread"]);
    assert_ne!(sum.raw().unwrap().as_u64(), program.kernel("add").unwrap().raw().unwrap().as_u64());
}

fn raw_kernel_keeps_its_own_arguments() {
    let rig = Rig::new();
    let add = rig.program().kernel("add").unwrap();
    let mut ours = rig.queue.upload(&[1u32]).unwrap();
    let theirs = rig.queue.upload(&[5u32]).unwrap();
    for _ in 0..2 {
        // SAFETY: these are the kernel's parameters, and it stays within one element.
        unsafe { rig.queue.launch(&add, Grid::exact(1), (&mut ours, 1u32, 1u32)) }.unwrap();
        let memory = theirs.raw(&rig.queue).unwrap();
        let argument = std::ptr::from_ref(&memory.as_ptr()).cast();
        // SAFETY: both objects are alive, and the first parameter is a buffer.
        unsafe { cl3::kernel::set_kernel_arg(add.raw().unwrap().as_ptr(), 0, 8, argument) }
            .unwrap();
    }
    assert_eq!(rig.queue.download(&ours).unwrap(), [3]);
}

fn handles_lead_to_a_context_that_was_dropped() {
    let Rig { runtime, context, queue } = Rig::new();
    let data = queue.upload(&[1u8]).unwrap();
    let kernel = context.build(rig::source(rig::KERNELS)).unwrap().kernel("add").unwrap();
    context.set_label("first");
    assert_ne!(context, context.device().open().unwrap());
    drop((context, queue, runtime));

    let context = data.context().unwrap();
    assert_eq!((context.label().as_deref(), &context), (Some("first"), &kernel.context().unwrap()));
    drop((data, kernel));
    // The handle that was found is now all that keeps it.
    assert!(context.runtime().collect());
    let queue = context.new_queue().unwrap();
    let report = queue.runtime().shutdown();
    assert_eq!(report.summary(), "clean shutdown: 2 released, 0 abandoned, 0 failed");
    assert_eq!(queue.context().unwrap_err().kind(), ErrorKind::ShutDown);
}

fn errors_have_a_kind_and_a_label() {
    let rig = Rig::new();
    let other = Rig::on(&rig.runtime, rig.context.device());
    let mut data = rig.queue.upload(&[1u32]).unwrap().with_label("weights\n");
    let short = rig.queue.write(&mut data, &[]).unwrap_err();
    assert_eq!((short.kind(), short.label()), (ErrorKind::InvalidArgument, Some("weights\n")));
    let prose =
        r#"cannot write a buffer "weights\n": the source has 0 elements, and the destination 1"#;
    assert_eq!(format!("{short:?}"), prose);

    let foreign = other.queue.fill(&mut data, 1).unwrap_err();
    assert_eq!((foreign.kind(), foreign.label()), (ErrorKind::WrongContext, Some("weights\n")));

    let add = rig.program().kernel("add").unwrap().with_label("bias");
    // SAFETY: the launch is refused.
    let launched =
        unsafe { rig.queue.launch(&add, Grid::threads(1), (&mut data, Local::<u8>::new(1))) };
    assert_eq!(refused(launched, &["\"bias\": add:"]).label(), Some("bias"));
}

fn kernel_settings_are_cudas_alone() {
    let rig = Rig::new();
    let context = &rig.context;
    if !rig.is_cuda() {
        assert_eq!(context.cache_preference().unwrap_err().kind(), ErrorKind::Unsupported);
        return assert_eq!(
            context.limit(Limit::PrintfBytes).unwrap_err().kind(),
            ErrorKind::Unsupported
        );
    }
    for preference in [CachePreference::Shared, CachePreference::Equal, CachePreference::None] {
        context.set_cache_preference(preference).unwrap();
        assert_eq!(context.cache_preference().unwrap(), preference);
    }
    for limit in [Limit::PrintfBytes, Limit::PendingLaunches] {
        let twice = 2 * context.limit(limit).unwrap();
        context.set_limit(limit, twice).unwrap();
        assert!(context.limit(limit).unwrap() >= twice && twice > 0);
    }
}
