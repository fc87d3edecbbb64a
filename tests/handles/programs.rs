//! Building programs from each form of source.

use lastcall::{Error, Grid, Program, Source};
use testkit::{Case, Scratch, case, cases};

use crate::rig::{self, KERNELS, PTX, Rig, refused};

pub fn all() -> Vec<Case> {
    let mut all = cases![
        options_reach_the_compiler,
        source_builds_however_an_editor_saved_it,
        exported_binary_builds_again,
        exported_binary_checks_arguments_as_its_source_does,
        include_folder_may_have_a_space,
        bad_names_and_sources_are_refused,
    ];
    all.push(case!(opencl_options_may_be_joined_and_quoted).opencl());
    all.push(case!(ptx_builds_however_an_editor_saved_it).cuda());
    all
}

/// Runs a program's `store`, and returns what it wrote.
fn stored(rig: &Rig, program: &Program) -> u32 {
    let mut out = rig.queue.alloc_zeroed::<u32>(1).unwrap();
    // SAFETY: each `store` of these tests writes one element.
    unsafe { rig.queue.launch(&program.kernel("store").unwrap(), Grid::groups(1, 1), (&mut out,)) }
        .unwrap();
    rig.queue.download(&out).unwrap()[0]
}

fn store_source(rig: &Rig, value: &str) -> String {
    let head = match rig.is_cuda() {
        true => "extern \"C\" __global__ void store(unsigned *out)",
        false => "kernel void store(global uint *out)",
    };
    format!("#define VALUE \\\n {value}\n{head} {{\n // comment\n *out = VALUE;\n}}\n// end")
}

/// The same text with a byte-order mark, other line ends, and comments that are not ASCII.
fn as_editors_save(text: &str) -> [String; 4] {
    [
        format!("\u{feff}{text}"),
        text.replace('\n', "\r\n"),
        format!("// größer, 日本語, 🦀\n{text}"),
        format!("\u{feff}// é\r\n{}", text.replace('\n', "\r\n")),
    ]
}

fn options_reach_the_compiler() {
    let rig = Rig::new();
    let source = rig::source(&store_source(&rig, "BOTH + OWN")).option(" -DBOTH=100 ").option("");
    let program =
        rig.context.build(source.cuda_option("-DOWN=1").opencl_option("-DOWN=2")).unwrap();
    assert_eq!(stored(&rig, &program), if rig.is_cuda() { 101 } else { 102 });
}

fn source_builds_however_an_editor_saved_it() {
    let rig = Rig::new();
    for text in as_editors_save(&store_source(&rig, "7")) {
        assert_eq!(stored(&rig, &rig.context.build(rig::source(&text)).unwrap()), 7, "{text:?}");
    }
}

fn ptx_builds_however_an_editor_saved_it() {
    let rig = Rig::new();
    for text in as_editors_save(PTX) {
        let program = rig.context.build(Source::new().ptx(&text)).unwrap();
        assert_eq!(stored(&rig, &program), 42, "{text:?}");
        // SAFETY: it is an export.
        let again =
            rig.context.build(unsafe { Source::new().cuda_binary(program.binary().unwrap()) });
        assert_eq!(stored(&rig, &again.unwrap()), 42);
    }
}

fn exported_binary_builds_again() {
    let rig = Rig::new();
    let binary =
        rig.context.build(rig::source(&store_source(&rig, "9"))).unwrap().binary().unwrap();
    rig.assert_clean_shutdown();
    let rig = Rig::new();
    // SAFETY: it is an export.
    let source = unsafe { Source::new().cuda_binary(binary.clone()).opencl_binary(binary) };
    assert_eq!(stored(&rig, &rig.context.build(&source).unwrap()), 9);
}

fn exported_binary_checks_arguments_as_its_source_does() {
    let rig = Rig::new();
    let mut data = rig.queue.upload(&[1u32]).unwrap();
    let mut program = rig.program();
    let mut errors = Vec::new();
    // The source, its export, and the export of that.
    for _ in 0..3 {
        let add = program.kernel("add").unwrap();
        // SAFETY: the launch is refused, and so runs nothing.
        let swapped = unsafe { rig.queue.launch(&add, Grid::threads(1), (1u32, &mut data, 1u32)) };
        errors.push(refused(swapped, &["argument 0 is a value"]).to_string());
        rig::add(&rig.queue, &program, &mut data, 1).unwrap();
        let binary = program.binary().unwrap();
        // SAFETY: it is an export.
        let source = unsafe { Source::new().cuda_binary(binary.clone()).opencl_binary(binary) };
        program = rig.context.build(source).unwrap();
    }
    assert!(errors.iter().all(|error| *error == errors[0]), "{errors:?}");
    assert_eq!(rig.queue.download(&data).unwrap(), [4]);
}

fn include_folder_may_have_a_space() {
    let rig = Rig::new();
    let scratch = Scratch::new();
    let folder = scratch.path().join("my headers");
    std::fs::create_dir(&folder).unwrap();
    std::fs::write(folder.join("answer.h"), "#define ANSWER 42\n").unwrap();
    let text = format!("#include \"answer.h\"\n{}", store_source(&rig, "ANSWER"));
    let built = rig.context.build(rig::source(&text).option(format!("-I{}", folder.display())));
    if testkit::driver().name() == "pocl" && built.is_err() {
        // PoCL 3 has no way to be given such a path.
        refused(built, &["'answer.h' file not found"]);
    } else {
        assert_eq!(stored(&rig, &built.unwrap()), 42);
    }
}

fn opencl_options_may_be_joined_and_quoted() {
    let rig = Rig::new();
    let source = rig::source(&store_source(&rig, "A + B + C + D"))
        .option("-DA=1 -D B=20 -w")
        .option("-D")
        .option("C=300")
        .option("-DD=\"1000 + 3000\"");
    assert_eq!(stored(&rig, &rig.context.build(source).unwrap()), 4321);
}

fn bad_names_and_sources_are_refused() {
    let rig = Rig::new();
    let program = rig.program();
    for name in ["ad", "", "add "] {
        let error =
            refused(program.kernel(name), &[&format!("{name:?}"), "add, churn, coordinates"]);
        assert!(matches!(error, Error::UnknownKernel { .. }));
    }
    refused(program.kernel("add\0"), &["NUL"]);
    refused(rig.context.build(rig::source("\n\nint a\0b;")), &["line 3", "NUL"]);
    refused(rig.context.build(rig::source(KERNELS).option("-DA\0")), &["option", "NUL"]);
    let other =
        if rig.is_cuda() { Source::new().opencl_c(KERNELS) } else { Source::new().cuda_c(KERNELS) };
    refused(
        rig.context.build(other),
        &[if rig.is_cuda() { "no CUDA code" } else { "no OpenCL code" }],
    );
    assert_eq!(program.kernel("add").unwrap().name(), "add");
    rig.assert_clean_shutdown();
}
