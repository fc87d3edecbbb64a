//! What `check` says of the corpus's programs, word by word. Each test is skipped, visibly, if its
//! program is not installed. `scripts/corpus` installs them, and judges how they end.

use std::path::PathBuf;

use testkit::{Driver, Scratch, Trial, run};

use crate::harness::{
    LIMIT, Way, cache, check_with, compile, lastcall, line_of, on, only_if, protect_with, source,
    tests, works,
};

pub fn trials() -> Vec<Trial> {
    let has_module = |name| {
        let find = format!("import importlib.util as it; assert it.find_spec('{name}')");
        works(&[&*python(), "-c", &find])
    };
    let [oclgrind, pocl, cuda] = ["oclgrind", "pocl", "cuda"].map(|name| [Driver::named(name)]);
    let groups = [
        (has_module("halide"), on(&oclgrind, &tests![halide_cleans_up_late])),
        (has_module("pyopencl"), on(&pocl, &tests![pyopencl_leaves_work_in_flight])),
        (
            has_module("pyopencl") && has_module("pytest"),
            on(&pocl, &tests![pytest_leaks_are_told_apart]),
        ),
        (has_module("cv2"), on(&pocl, &tests![opencv_fails_only_for_a_planted_leak])),
        (has_module("tinygrad"), on(&pocl, &tests![tinygrad_fails_only_for_a_planted_leak])),
        (has_module("torch"), on(&cuda, &tests![pytorch_fails_only_for_a_planted_leak])),
        (has_module("cupy"), on(&cuda, &tests![cupy_fails_only_for_a_planted_leak])),
        (has_module("jax"), on(&cuda, &tests![jax_has_no_finding])),
        (has_module("torch"), on(&cuda, &tests![compiled_pytorch_has_no_finding])),
        (works(&["nvcc", "--version"]), on(&cuda, &tests![thrust_vector_is_global])),
        (demo().exists(), on(&Driver::selected(), &tests![the_librarys_demo_has_no_finding])),
    ];
    groups.into_iter().flat_map(|(is_installed, trials)| only_if(is_installed, trials)).collect()
}

/// The one that the corpus installs, or else the system's.
pub fn python() -> String {
    let own = cache().join("corpus/python/bin/python3");
    if own.exists() { own.display().to_string() } else { "python3".into() }
}

/// `cargo test --workspace` builds it.
fn demo() -> PathBuf {
    std::env::current_exe().unwrap().parent().unwrap().with_file_name("examples").join("demo")
}

fn the_librarys_demo_has_no_finding(driver: &Driver) {
    check_with(lastcall(driver), &[], &[demo()]).assert_clean();
    let finished = protect_with(lastcall(driver), &[], &[demo()]);
    assert!(finished.success() && !finished.stderr.contains("lastcall: "), "{finished}");
}

/// A file of the corpus, which the harness's functions also take in place of a test's own source.
fn corpus(name: &str) -> String {
    source("../../../corpus").join(name).to_str().unwrap().to_owned()
}

fn halide_cleans_up_late(driver: &Driver) {
    let scratch = Scratch::new();
    let folder = scratch.path().to_str().unwrap();
    let generator = [&*python(), &corpus("opencl/halide_pipeline.py"), "host-opencl"];
    let generated = run(Way::Alone.command(driver, &generator).current_dir(folder), LIMIT);
    assert!(generated.success(), "{generated}");
    let includes =
        [folder, generated.stdout.trim(), &corpus("protect")].map(|it| format!("-I{it}"));
    let library = format!("{folder}/doubled.a");
    let options =
        ["-std=c++17", &includes[0], &includes[1], &includes[2], &library, "-ldl", "-pthread"];
    let program = [compile("c++", &corpus("opencl/halide_main.cpp"), "halide", &options)];

    let checked = check_with(lastcall(driver), &[], &program);
    checked.assert_found("late-call", "halide_opencl_cleanup");
    checked.assert_opens_with(&["late-call: cl", "halide_opencl_", "was then killed"]);
}

fn pyopencl_leaves_work_in_flight(driver: &Driver) {
    let program = [&*python(), &corpus("opencl/pyopencl_endings.py"), "waiting"];
    let checked = check_with(lastcall(driver), &[], &program);
    checked
        .assert_opens_with(&["in-flight-at-exit: clEnqueueNDRangeKernel", "pyopencl_endings.py:"]);
}

fn pytest(options: &[&str]) -> Vec<String> {
    let words = [
        &python(),
        "-B",
        "-m",
        "pytest",
        "-pno:cacheprovider",
        &corpus("leaks/test_pyopencl_leak.py"),
    ];
    words.iter().chain(options).map(|word| word.to_string()).collect()
}

fn pytest_leaks_are_told_apart(driver: &Driver) {
    let checked = check_with(lastcall(driver), &[], &pytest(&[]));
    let line = line_of(&corpus("leaks/test_pyopencl_leak.py"), "cl.Buffer(");
    checked.assert_opens_with(&[
        "leak: OpenCL memory object",
        &format!("test_pyopencl_leak.py:{line})"),
        "::test_later[second]",
    ]);
    let test = |leak: &&serde_json::Value| leak["stacks"][0]["test"].to_string();
    let tests: Vec<_> = checked.findings("leak").iter().map(test).collect();
    assert!(tests.len() == 2 && tests[1].ends_with("::test_later[third]\""), "{checked}");
}

fn thrust_vector_is_global(driver: &Driver) {
    let file = corpus("cuda/thrust.cu");
    let program = [compile("nvcc", &file, "thrust", &["-arch=native", "-I", &corpus("protect")])];
    let line = format!("thrust.cu:{})", line_of(&file, "> sevens;"));
    let opening = ["late-call: cudaFree", "in the destructor of sevens", &line, "was then killed"];
    check_with(lastcall(driver), &[], &program).assert_opens_with(&opening);
}

fn assert_fails_only_for_a_planted_leak(driver: &Driver, framework: &str) {
    let check = |mode| {
        let program = [&python(), &corpus("leaks/frameworks.py"), framework, mode];
        check_with(lastcall(driver), &["--framework", framework], &program)
    };
    let sound = check("sound");
    sound.assert_clean();
    assert!(sound.json["suppressed"].as_u64() > Some(0), "{sound}");
    check("leak").assert_opens_with(&["leak: ", "piled-up", "frameworks.py:"]);
}

fn assert_has_no_finding(driver: &Driver, framework: &str, program: &str) {
    let words = [&python(), &corpus("leaks/frameworks.py"), program];
    check_with(lastcall(driver), &["--framework", framework], &words).assert_clean();
}

/// Its one pool hides a leaked array from the driver.
fn jax_has_no_finding(driver: &Driver) {
    assert_has_no_finding(driver, "jax", "jax");
}

fn compiled_pytorch_has_no_finding(driver: &Driver) {
    assert_has_no_finding(driver, "pytorch", "compiled_pytorch");
}

fn opencv_fails_only_for_a_planted_leak(driver: &Driver) {
    assert_fails_only_for_a_planted_leak(driver, "opencv");
}

fn tinygrad_fails_only_for_a_planted_leak(driver: &Driver) {
    assert_fails_only_for_a_planted_leak(driver, "tinygrad");
}

fn pytorch_fails_only_for_a_planted_leak(driver: &Driver) {
    assert_fails_only_for_a_planted_leak(driver, "pytorch");
}

fn cupy_fails_only_for_a_planted_leak(driver: &Driver) {
    assert_fails_only_for_a_planted_leak(driver, "cupy");
}
