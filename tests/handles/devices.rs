//! Finding devices, with good drivers, broken ones and none, and the settings that choose one.

use std::sync::Barrier;

use lastcall::{Backend, Error, Runtime};
use testkit::{Case, case, cases};

use crate::rig::{PATIENCE, Rig, refused};

const BROKEN: &[(&str, &str)] = &[
    ("no-driver", "install"),
    ("cuda-stub", "stub"),
    ("cuda-old", "too old"),
    ("cuda-missing-symbol", "cuLaunchKernel"),
    ("cuda-no-device", "CUDA_ERROR_NO_DEVICE"),
    ("opencl-no-device", "has no device"),
    ("opencl-failing", "returned CL_"),
];

pub fn all() -> Vec<Case> {
    let broken: Vec<_> = BROKEN.iter().map(|(driver, _)| *driver).collect();
    let mut all =
        cases![devices_describe_themselves, first_use_from_many_threads_sees_every_device];
    all.extend([
        case!(broken_driver_is_an_error_that_says_why).on(&broken).without_door_check(),
        case!(working_platform_is_listed_among_broken_ones).on(&["pocl-among-broken"]),
        case!(device_setting_is_checked).on(&["pocl"]),
        case!(other_settings_are_checked).on(&["pocl"]),
        case!(builder_overrides_a_bad_setting).on(&["standin"]).env("LASTCALL_DEADLINE", "soon"),
        case!(unused_runtime_loads_no_driver_and_starts_no_thread)
            .on(&["pocl"])
            .without_door_check(),
    ]);
    all
}

fn set(name: &str, value: &str) {
    // SAFETY: each case has a process of its own, and no other thread reads the environment now.
    unsafe { std::env::set_var(name, value) };
}

fn devices_describe_themselves() {
    let rig = Rig::new();
    let device = rig.context.device();
    assert_eq!(device.backend() == Backend::Cuda, testkit::driver().is_cuda());
    assert!(!device.name().is_empty() && !device.driver_version().is_empty());
    assert!(device.memory() >= 1 << 20 && device.compute_units() >= 1);
    assert_eq!(rig.runtime.device(&device.id()).unwrap().to_string(), device.to_string());
    if rig.is_cuda() {
        assert!(device.uuid().is_some());
        assert_eq!(device.pci_address().unwrap().split([':', '.']).count(), 4);
    }
}

fn first_use_from_many_threads_sees_every_device() {
    let start = Barrier::new(8);
    let list = || {
        start.wait();
        let names = format!("{:?}", Runtime::new().devices().unwrap());
        Rig::new().assert_usable();
        names
    };
    std::thread::scope(|scope| {
        let threads = [(); 8].map(|()| scope.spawn(list));
        let lists = threads.map(|thread| thread.join().unwrap());
        assert!(lists.iter().all(|list| *list == lists[0]), "{lists:?}");
    });
}

fn broken_driver_is_an_error_that_says_why() {
    let (_, word) = BROKEN.iter().find(|(name, _)| *name == testkit::driver().name()).unwrap();
    let runtime = Runtime::new();
    let error = refused(runtime.devices(), &["cuda: ", "opencl: ", word]);
    assert!(matches!(error, Error::NoDevice { .. }));
    refused(runtime.default_device(), &[word]);
    assert!(runtime.shutdown().is_clean());
}

fn working_platform_is_listed_among_broken_ones() {
    let rig = Rig::new();
    rig.assert_usable();
    let problems = rig.runtime.driver_problems().unwrap();
    assert_eq!(
        problems.iter().filter(|problem| problem.starts_with("opencl")).count(),
        2,
        "{problems:?}"
    );
}

fn device_setting_is_checked() {
    let runtime = Runtime::new();
    for bad in
        ["vulkan:0", "opencl:", "opencl:-1", "opencl:0:0", "0", "opencl:99999999999999999999"]
    {
        set("LASTCALL_DEVICE", bad);
        let error = refused(runtime.default_device(), &["LASTCALL_DEVICE", bad, "`cuda:0`"]);
        assert!(matches!(error, Error::InvalidSetting { .. }));
    }
    set("LASTCALL_DEVICE", "opencl:9");
    refused(runtime.default_device(), &["LASTCALL_DEVICE", "opencl:9", "opencl:0 ("]);
    for good in [" OpenCL : 0 \n", "OPENCL"] {
        set("LASTCALL_DEVICE", good);
        assert_eq!(runtime.default_device().unwrap().id(), "opencl:0");
    }
    Rig::in_runtime(runtime).assert_usable();
}

fn other_settings_are_checked() {
    let settings = [
        ("LASTCALL_EXIT", "sometimes", " Release\t"),
        ("LASTCALL_OVERRUN", "1", " CARRY-ON "),
        ("LASTCALL_DEADLINE", "-1", " 1e18 "),
        ("LASTCALL_DEADLINE", "NaN", " 30.5 "),
    ];
    for (name, bad, good) in settings {
        set(name, bad);
        refused(Runtime::new().default_device(), &[name, bad, "must be"]);
        set(name, good);
        Rig::new().assert_clean_shutdown();
    }
}

fn builder_overrides_a_bad_setting() {
    refused(Runtime::new().default_device(), &["LASTCALL_DEADLINE", "soon"]);
    let rig = Rig::in_runtime(Runtime::builder().deadline(PATIENCE).build());
    rig.assert_usable();
    rig.assert_clean_shutdown();
}

fn unused_runtime_loads_no_driver_and_starts_no_thread() {
    let _runtime = Runtime::new();
    assert_eq!(std::fs::read_dir("/proc/self/task").unwrap().count(), 1);
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    assert!(!maps.contains("libOpenCL") && !maps.contains("libcuda"), "{maps}");
}
