//! A build fails, or warns.

use std::sync::Mutex;

use lastcall::{Error, Source};
use testkit::{Case, DoorLog, case};

use crate::rig::{self, KERNELS, PTX, Rig, refused};

pub fn all() -> Vec<Case> {
    vec![
        case!(compile_error_carries_all_that_is_known),
        case!(truncated_binary_says_so),
        // rusticl keeps no log of a build that succeeds.
        case!(warning_goes_to_the_log).cold().on(&[
            "standin",
            "cuda",
            "pocl",
            "oclgrind",
            "nvidia-opencl",
        ]),
        case!(code_for_another_device_or_driver_says_so).cuda(),
        case!(ptx_that_starts_as_a_binary_reaches_no_driver)
            .on(&["standin"])
            .env("DOOR_FAIL_NTH", "0"),
        case!(export_with_a_damaged_header_is_refused).opencl(),
        case!(malformed_options_are_refused).opencl(),
        case!(missing_nvrtc_says_so).cuda().env("LASTCALL_NVRTC", "/nonexistent/libnvrtc.so"),
        case!(binary_of_another_device_says_so).on(&["everything"]),
    ]
}

fn binary(bytes: &[u8]) -> Source {
    // SAFETY: the bytes are an export, a part of one, or nothing like a binary.
    unsafe { Source::new().cuda_binary(bytes).opencl_binary(bytes) }
}

fn compile_error_carries_all_that_is_known() {
    let rig = Rig::new();
    let device = rig.context.device();
    let text =
        KERNELS.replace("+= amount", "+= first_unknown").replace("= sum;", "= last_unknown;");
    let words =
        ["first_unknown", "last_unknown", "-DOPTION=1", device.name(), device.driver_version()];
    let error = refused(rig.context.build(rig::source(&text).option("-DOPTION=1")), &words);
    assert!(matches!(error, Error::Build(build) if build.log.contains("last_unknown")));
    rig.assert_usable();
    rig.assert_clean_shutdown();
}

fn truncated_binary_says_so() {
    let rig = Rig::new();
    let head = if rig.is_cuda() { "extern \"C\" __global__" } else { "kernel" };
    let whole = rig
        .context
        .build(rig::source(&format!("{head} void idle(int n) {{}}")))
        .unwrap()
        .binary()
        .unwrap();
    for length in [3, 20, whole.len() / 2, whole.len() - 1] {
        refused(rig.context.build(binary(&whole[..length])), &["truncated"]);
    }
    refused(rig.context.build(binary(&[])), &["empty"]);
    if rig.is_cuda() {
        refused(rig.context.build(Source::new().ptx(&PTX[..PTX.len() - 30])), &["truncated"]);
        refused(rig.context.build(binary(&[0xff; 100])), &["neither a cubin"]);
    }
    rig.context.build(binary(&whole)).unwrap();
}

fn warning_goes_to_the_log() {
    struct Recorder(Mutex<String>);
    impl log::Log for Recorder {
        fn enabled(&self, _: &log::Metadata) -> bool {
            true
        }
        fn log(&self, record: &log::Record) {
            *self.0.lock().unwrap() += &format!("{}: {}", record.level(), record.args());
        }
        fn flush(&self) {}
    }
    static LOG: Recorder = Recorder(Mutex::new(String::new()));
    log::set_logger(&LOG).unwrap();
    log::set_max_level(log::LevelFilter::Warn);

    let program = Rig::new()
        .context
        .build(rig::source(&format!("#warning mind the gap\n{KERNELS}")))
        .unwrap();
    assert!(program.build_log().contains("mind the gap"), "{:?}", program.build_log());
    let logged = LOG.0.lock().unwrap();
    assert!(logged.starts_with("WARN") && logged.contains("mind the gap"), "{logged}");
}

fn code_for_another_device_or_driver_says_so() {
    let rig = Rig::new();
    let build_ptx = |from, to| rig.context.build(Source::new().ptx(PTX.replace(from, to)));
    refused(build_ptx(".version 7.0", ".version 99.0"), &["newer driver"]);
    refused(build_ptx("7.0\n.target sm_52", "8.8\n.target sm_120"), &["another device"]);
    refused(
        rig.context.build(rig::source(KERNELS).cuda_option("--gpu-architecture=sm_75")),
        &["another device"],
    );
    rig.assert_usable();
}

fn ptx_that_starts_as_a_binary_reaches_no_driver() {
    let rig = Rig::new();
    for start in ["\x7fELF\x01", "\x7fELF\x02\x01", "\x7fTileIR", "!<arch>\n", "BC", "P"] {
        refused(rig.context.build(Source::new().ptx(format!("{start}{PTX}"))), &["not PTX"]);
    }
    assert!(!DoorLog::current().calls().contains(&"cuModuleLoadDataEx"));
    rig.context.build(Source::new().ptx(format!("\n\t// first\n{PTX}"))).unwrap();
}

fn export_with_a_damaged_header_is_refused() {
    let rig = Rig::new();
    let program = rig.context.build(rig::source("kernel void idle(int n) {}")).unwrap();
    let whole = program.binary().unwrap();
    for bit in 0..32 * 8 {
        let mut damaged = whole.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        let error = rig.context.build(binary(&damaged)).unwrap_err().to_string();
        assert!(!error.contains("returned"), "bit {bit} reached the driver: {error}");
    }
}

fn malformed_options_are_refused() {
    let rig = Rig::new();
    let cases = [
        ("-DX=1 + 2", r#""+" is no option"#),
        ("-Ino such folder", r#""such" is no option"#),
        ("-w extra", r#""extra" is no option"#),
        ("-DX=\"a", "not closed"),
        ("-I", "has no value"),
        ("-D", "has no value"),
    ];
    for (option, reason) in cases {
        refused(rig.context.build(rig::source("kernel void k() {}").option(option)), &[reason]);
    }
}

fn missing_nvrtc_says_so() {
    let rig = Rig::new();
    refused(rig.context.build(rig::source(KERNELS)), &["needs NVRTC", "/nonexistent", "install"]);
    rig.context.build(Source::new().ptx(PTX)).unwrap();
}

fn binary_of_another_device_says_so() {
    let runtime = lastcall::Runtime::new();
    let [first, second] =
        ["opencl:0", "opencl:1"].map(|id| Rig::on(&runtime, &runtime.device(id).unwrap()));
    let exported =
        first.context.build(rig::source("kernel void idle(int n) {}")).unwrap().binary().unwrap();
    refused(
        second.context.build(binary(&exported)),
        &["another device", first.context.device().name()],
    );
}
