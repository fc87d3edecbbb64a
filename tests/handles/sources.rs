//! Headers, templates, variables, SPIR-V, and the cache on disk.

use std::path::{Path, PathBuf};
use std::{fs, thread};

use lastcall::{Error, ErrorKind, Feature, Grid, Program, Source};
use testkit::{Case, Scratch, case, cases};

use crate::rig::{self, Hold, Rig, refused};

pub fn all() -> Vec<Case> {
    let mut all = cases![
        headers_are_included_by_name,
        header_hides_a_file_of_its_name,
        directive_in_a_string_is_left_alone,
        constant_is_a_buffer_that_keeps_its_program,
        cache_serves_only_the_same_build,
        damaged_cache_falls_back_to_the_source,
    ];
    all.extend([
        case!(templates_are_found_by_name_from_the_cache_too).cuda(),
        case!(variable_is_ordered_against_launches_and_its_other_handles).cuda(),
        case!(variable_waits_for_no_other_work).cuda(),
        case!(file_on_disk_never_gets_a_file_in_place_of_a_header).opencl(),
        case!(spirv_runs_where_the_device_takes_it).opencl(),
        case!(builders_share_one_folder).on(&["standin", "cuda", "nvidia-opencl"]),
    ]);
    all
}

/// A kernel `store` that writes `value`.
pub fn storing(head: &str, value: &str) -> Source {
    Source::new()
        .cuda_c(format!(
            "{head}\nextern \"C\" __global__ void store(unsigned *to) {{ *to = {value}; }}"
        ))
        .opencl_c(format!("{head}\nkernel void store(global uint *to) {{ *to = {value}; }}"))
}

pub fn stored(rig: &Rig, program: &Program, name: &str) -> u32 {
    let mut data = rig.queue.alloc_zeroed::<u32>(1).unwrap();
    // SAFETY: each such kernel takes one buffer, and writes its first element.
    unsafe { rig.queue.launch(&program.kernel(name).unwrap(), Grid::exact(1), (&mut data,)) }
        .unwrap();
    rig.queue.download(&data).unwrap()[0]
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn headers_are_included_by_name() {
    let rig = Rig::new();
    let source = storing("#include \"outer.h\"", "OUTER")
        .header("outer.h", "#error replaced")
        .header("outer.h", "\u{feff}#include \"parts/inner.h\"\r\n#define OUTER (INNER + MORE)")
        .header("parts/inner.h", "#define INNER 40")
        .option("-DMORE=2");
    let program = rig.context.build(&source).unwrap();
    assert_eq!(stored(&rig, &program, "store"), 42);

    let broken = rig.context.build(source.clone().header("parts/inner.h", "#error oh no"));
    assert!(matches!(refused(broken, &["oh no"]), Error::Build(_)));
    refused(rig.context.build(source.clone().header("../up.h", "")), &["relative path", "../up.h"]);
    refused(rig.context.build(source.header("wide.h", "a\0b")), &["wide.h", "UTF-16"]);
}

fn header_hides_a_file_of_its_name() {
    let (rig, scratch) = (Rig::new(), Scratch::new());
    std::env::set_current_dir(scratch.path()).unwrap();
    let build = |head: &str, option: &str| {
        let source = storing(head, "VALUE").option(option).header("config.h", "#define VALUE 1");
        let program = rig.context.build(source.header("parts/outer.h", "#include \"config.h\""));
        program.map(|program| stored(&rig, &program, "store"))
    };
    let by_macro = "#define NAME \"config.h\"\n#include NAME";
    assert_eq!(build(by_macro, "").unwrap(), 1);

    fs::create_dir("parts").unwrap();
    for name in ["config.h", "parts/config.h"] {
        fs::write(name, "#define VALUE 2").unwrap();
    }
    fs::write("mine.h", "").unwrap();
    for (head, option) in [
        ("#include \"config.h\"", ""),
        ("#include <config.h>", "-Iparts"),
        ("#include \"parts/outer.h\"\n#include \"mine.h\"", "-I."),
    ] {
        assert_eq!(build(head, option).unwrap(), 1, "{head}");
    }
    let file = format!("{:?}", Path::new(".").join("config.h"));
    match rig.is_cuda() {
        true => assert_eq!(build(by_macro, "").unwrap(), 1),
        false => drop(refused(build(by_macro, ""), &[&file, "rename"])),
    }
}

fn file_on_disk_never_gets_a_file_in_place_of_a_header() {
    let (rig, scratch) = (Rig::new(), Scratch::new());
    let folder = scratch.path().join("parts");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("outer.h"), "#include \"inner.h\"").unwrap();
    fs::write(folder.join("inner.h"), "#include \"config.h\"").unwrap();
    let source = storing("#include \"parts/outer.h\"", "VALUE")
        .option(format!("-I{}", scratch.path().display()))
        .header("config.h", "#define VALUE 1");
    fs::write(folder.join("config.h"), "#define VALUE 1").unwrap();
    assert_eq!(stored(&rig, &rig.context.build(&source).unwrap(), "store"), 1);
    fs::write(folder.join("config.h"), "#define VALUE 2").unwrap();
    refused(rig.context.build(&source), &["config.h", "rename"]);
}

fn directive_in_a_string_is_left_alone() {
    let rig = Rig::new();
    let source = storing("#include <a.h>", "sizeof(\"#include <a.h>\") + A");
    let program = rig.context.build(source.header("a.h", "#define A 100")).unwrap();
    assert_eq!(stored(&rig, &program, "store"), 115);
}

fn constant_is_a_buffer_that_keeps_its_program() {
    let rig = Rig::new();
    if !rig.is_cuda() {
        let error = refused(rig.program().global::<u32>("terms"), &["constant"]);
        return assert_eq!(error.kind(), ErrorKind::Unsupported);
    }
    let source = storing("__constant__ unsigned terms[3] = {1, 2, 3};", "terms[0] + terms[2]");
    let program = rig.context.build(source).unwrap();
    let mut terms = program.global::<u32>("terms").unwrap();
    assert_eq!(rig.queue.download(&terms).unwrap(), [1, 2, 3]);
    rig.queue.write_nowait(terms.slice_mut(2..).unwrap(), &[30]).unwrap();
    assert_eq!(stored(&rig, &program, "store"), 31);
    refused(program.global::<u32>("term"), &["no variable \"term\""]);
    refused(program.global::<u64>("terms"), &["\"terms\"", "12 bytes"]);

    drop(program);
    assert!(rig.runtime.collect());
    assert_eq!(rig.queue.download(&terms).unwrap(), [1, 2, 30]);
}

fn variable_is_ordered_against_launches_and_its_other_handles() {
    let rig = Rig::new();
    // The stand-in hides such variables without the pragma.
    let head = "#pragma GCC visibility push(default)\n__device__ unsigned total;";
    let program = rig.context.build(storing(head, "total += 7")).unwrap();
    let (kernel, other) = (program.kernel("store").unwrap(), rig.context.new_queue().unwrap());
    let mut out = rig.queue.alloc_zeroed::<u32>(1).unwrap();
    // SAFETY: the kernel takes one buffer, and writes its first element.
    let mut launch = |queue: &lastcall::Queue| unsafe {
        queue.launch(&kernel, Grid::exact(1), (&mut out,)).unwrap();
    };
    let total = || program.global::<u32>("total").unwrap();
    // Holds the first queue back for a moment, and reads on the second meanwhile.
    let read_after = |work: &mut dyn FnMut()| {
        let hold = Hold::new(&rig.context);
        hold.block(&rig.queue);
        work();
        thread::scope(|scope| {
            let reader = scope.spawn(|| other.download(&total()).unwrap());
            thread::sleep(std::time::Duration::from_millis(50));
            drop(hold);
            reader.join().unwrap()
        })
    };
    assert_eq!(read_after(&mut || launch(&rig.queue)), [7]);
    assert_eq!(read_after(&mut || launch(&rig.queue)), [14]);
    assert_eq!(read_after(&mut || rig.queue.fill(&mut total(), 9).unwrap()), [9]);
    let mut fill_then_launch = || {
        rig.queue.fill(&mut total(), 100).unwrap();
        launch(&other);
    };
    assert_eq!(read_after(&mut fill_then_launch), [107]);
}

fn variable_waits_for_no_other_work() {
    let rig = Rig::new();
    let program = rig.context.build(storing("__constant__ unsigned term = 4;", "term")).unwrap();
    let (other, hold) = (rig.context.new_queue().unwrap(), Hold::new(&rig.context));
    hold.block(&other);
    assert_eq!(rig.queue.download(&program.global::<u32>("term").unwrap()).unwrap(), [4]);
    hold.assert_holds();
}

fn templates_are_found_by_name_from_the_cache_too() {
    let (rig, scratch) = (Rig::new(), Scratch::new());
    let source = Source::new()
        .cuda_c(
            "template <class T, int N> __global__ void size(unsigned *to) { *to = sizeof(T) * N; }",
        )
        .cuda_instance("size<double, 3>")
        .cuda_instance("size<short, 1>")
        .cache_in(scratch.path());
    for is_from_cache in [false, true] {
        let program = rig.context.build(&source).unwrap();
        assert_eq!(program.is_from_cache(), is_from_cache);
        assert_eq!(stored(&rig, &program, "size<double, 3>"), 24);
        assert_eq!(stored(&rig, &program, "size<short, 1>"), 2);
        refused(program.kernel("size"), &["size<double, 3>, size<short, 1>"]);
    }
    refused(rig.context.build(source.cuda_instance("missing<int>")), &["missing"]);
}

/// `kernel void store(global uint *to) { *to = 42; }`
fn spirv_module() -> Vec<u8> {
    let name = [u32::from_le_bytes(*b"stor"), u32::from(b'e')];
    let [void, uint, pointer, signature, answer, store, to, label, end] =
        [1, 2, 3, 4, 5, 6, 7, 8, 9];
    let instructions: [(u32, &[u32]); 15] = [
        (17, &[4]),                          // Capability Addresses
        (17, &[6]),                          // Capability Kernel
        (14, &[2, 2]),                       // MemoryModel Physical64 OpenCL
        (15, &[6, store, name[0], name[1]]), // EntryPoint Kernel
        (19, &[void]),                       // TypeVoid
        (21, &[uint, 32, 0]),                // TypeInt
        (32, &[pointer, 5, uint]),           // TypePointer CrossWorkgroup
        (33, &[signature, void, pointer]),   // TypeFunction
        (43, &[uint, answer, 42]),           // Constant
        (54, &[void, store, 0, signature]),  // Function
        (55, &[pointer, to]),                // FunctionParameter
        (248, &[label]),                     // Label
        (62, &[to, answer, 2, 4]),           // Store Aligned
        (253, &[]),                          // Return
        (56, &[]),                           // FunctionEnd
    ];
    let mut words = vec![0x0723_0203, 0x0001_0000, 0, end, 0];
    for (code, operands) in instructions {
        words.push((operands.len() as u32 + 1) << 16 | code);
        words.extend(operands);
    }
    words.into_iter().flat_map(u32::to_ne_bytes).collect()
}

fn spirv_runs_where_the_device_takes_it() {
    let rig = Rig::new();
    // SAFETY: the one module is whole, and the others are refused before a driver sees them.
    let build = |bytes: &[u8]| rig.context.build(unsafe { Source::new().spirv(bytes) });
    let module = spirv_module();
    refused(build(&module[..module.len() - 1]), &["no whole SPIR-V"]);
    refused(build(rig::KERNELS.as_bytes()), &["no whole SPIR-V"]);
    if rig.has(Feature::Spirv, || build(&module)) {
        assert_eq!(stored(&rig, &build(&module).unwrap(), "store"), 42);
    }
}

fn cache_serves_only_the_same_build() {
    let (rig, scratch) = (Rig::new(), Scratch::new());
    let folder = scratch.path().join("made on demand");
    for is_from_cache in [false, true] {
        for (text, option, header) in [(1, 10, 100), (2, 10, 100), (1, 20, 100), (1, 10, 200)] {
            let source = storing("#include \"h.h\"", &format!("{text} + OPTION + HEADER"))
                .option(format!("-DOPTION={option}"))
                .header("h.h", format!("#define HEADER {header}"));
            let program = rig.context.build(source.cache_in(&folder)).unwrap();
            assert_eq!(program.is_from_cache(), is_from_cache);
            assert_eq!(stored(&rig, &program, "store"), text + option + header);
        }
    }
    assert_eq!(entries(&folder).len(), 4);
}

fn damaged_cache_falls_back_to_the_source() {
    let (rig, scratch) = (Rig::new(), Scratch::new());
    let build = |folder: &Path| {
        let program = rig.context.build(storing("", "7").cache_in(folder)).unwrap();
        assert_eq!(stored(&rig, &program, "store"), 7);
        program.is_from_cache()
    };
    assert!(!build(scratch.path()));
    let [entry] = &entries(scratch.path())[..] else { panic!("there is not one entry") };
    let whole = fs::read(entry).unwrap();
    let flipped = [0, whole.len() - 9].map(|at| {
        let mut bytes = whole.clone();
        bytes[at] ^= 1;
        bytes
    });
    for damaged in [&whole[..whole.len() / 2], &flipped[0], &flipped[1], &[]] {
        fs::write(entry, damaged).unwrap();
        assert_eq!([build(scratch.path()), build(scratch.path())], [false, true]);
    }
    // No folder can be made under a file.
    assert!(!build(&entry.join("folder")));
}

fn builders_share_one_folder() {
    let scratch = Scratch::new();
    thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let rig = Rig::new();
                for value in 0..3 {
                    let source = storing("", &value.to_string()).cache_in(scratch.path());
                    assert_eq!(stored(&rig, &rig.context.build(source).unwrap(), "store"), value);
                }
            });
        }
    });
    assert_eq!(entries(scratch.path()).len(), 3);
}
