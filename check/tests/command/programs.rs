//! Programs that nobody wrote for lastcall. Each is skipped, visibly, if it is not installed:
//! `scripts/corpus` installs them, and runs them at length.

use std::env;
use std::path::PathBuf;

use testkit::{Driver, Scratch, Trial};

use crate::harness::{
    Way, assert_prints, assert_protected, cache, check_with, compile, lastcall, line_of, on,
    only_if, protect_with, source, tests, works,
};

pub fn trials() -> Vec<Trial> {
    let has_module = |name| {
        let find = format!("import importlib.util as it; assert it.find_spec('{name}')");
        works(&[&*python(), "-c", &find])
    };
    let [oclgrind, pocl, cuda] = ["oclgrind", "pocl", "cuda"].map(|name| [Driver::named(name)]);
    let groups = [
        (has_module("halide"), on(&oclgrind, &tests![halide_cleans_up_late])),
        (
            has_module("pyopencl"),
            on(
                &pocl,
                &tests![
                    pyopencl_leaves_work_in_flight,
                    pyopencl_is_owed_a_callback,
                    pyopencl_leaves_a_kernel_on_host_memory,
                    pyopencl_has_busy_daemon_threads,
                ],
            ),
        ),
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
        (java_headers().is_some(), on(&pocl, &tests![java_is_owed_a_callback])),
        (works(&["clinfo", "--version"]), on(&pocl, &tests![clinfo_gives_its_usual_output])),
        (
            has_module("torch"),
            on(&cuda, &tests![pytorch_gives_its_usual_output, pytorch_has_a_busy_daemon_thread]),
        ),
        (
            has_module("cupy"),
            on(&cuda, &tests![cupy_gives_its_usual_output, cupy_is_owed_a_callback]),
        ),
        (
            works(&["nvcc", "--version"]),
            on(&cuda, &tests![thrust_vector_is_global, python_extension_has_a_static]),
        ),
        (demo().exists(), on(&Driver::selected(), &tests![the_librarys_demo_has_no_finding])),
    ];
    groups.into_iter().flat_map(|(is_installed, trials)| only_if(is_installed, trials)).collect()
}

/// The one that the corpus installs, or else the system's.
fn python() -> String {
    let own = cache().join("corpus/python/bin/python3");
    if own.exists() { own.display().to_string() } else { "python3".into() }
}

/// A script, which calls `lastcall_protect` first if it is run in that way.
fn protectable(name: &str, argument: &str) -> [String; 4] {
    [python(), script("protected.py"), script(name), argument.into()]
}

fn java_headers() -> Option<PathBuf> {
    let compiler = env::split_paths(&env::var_os("PATH")?)
        .find_map(|it| it.join("javac").canonicalize().ok())?;
    Some(compiler.parent()?.with_file_name("include")).filter(|folder| folder.exists())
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

fn script(name: &str) -> String {
    source("real").join(name).to_str().unwrap().to_owned()
}

fn halide_cleans_up_late(driver: &Driver) {
    let scratch = Scratch::new();
    let folder = scratch.path().to_str().unwrap();
    let generated = Way::Alone.run(driver, &[&*python(), &script("halide_pipeline.py"), folder]);
    assert!(generated.success(), "{generated}");
    let (headers, library) = (generated.stdout.trim(), format!("{folder}/doubled.a"));
    let options = ["-std=c++17", "-I", folder, "-I", headers, &library, "-ldl", "-pthread"];
    let program = [compile("c++", "real/halide_main.cpp", "halide", &options)];

    let checked = check_with(lastcall(driver), &[], &program);
    checked.assert_found("late-call", "halide_opencl_cleanup");
    checked.assert_opens_with(&["late-call: cl", "halide_opencl_", "was then killed"]);
    assert_protected(driver, &program, "42\n");
}

fn pyopencl_leaves_work_in_flight(driver: &Driver) {
    let program = protectable("pyopencl_flush.py", "");
    // A kernel that is only being compiled may finish before Python has ended. One that waits cannot.
    let checked = check_with(lastcall(driver), &[], &protectable("pyopencl_flush.py", "waits"));
    checked.assert_opens_with(&["in-flight-at-exit: clEnqueueNDRangeKernel", "pyopencl_flush.py:"]);
    for way in Way::PROTECTED {
        let cache = Scratch::new();
        let mut command = way.command(driver, &program);
        command.envs(driver.cold_cache_env(cache.path())).env("PYOPENCL_NO_CACHE", "1");
        assert_prints(&mut command, "launched\n");
    }
}

fn pyopencl_is_owed_a_callback(driver: &Driver) {
    assert_protected(driver, &protectable("pyopencl_endings.py", "callback"), "launched\n");
}

fn pyopencl_leaves_a_kernel_on_host_memory(driver: &Driver) {
    assert_protected(driver, &protectable("pyopencl_endings.py", "host-memory"), "launched\n");
}

fn pyopencl_has_busy_daemon_threads(driver: &Driver) {
    assert_protected(driver, &protectable("pyopencl_endings.py", "daemon"), "launched\n");
}

fn pytest(options: &[&str]) -> Vec<String> {
    let words =
        [&python(), "-B", "-m", "pytest", "-pno:cacheprovider", &script("test_pyopencl_leak.py")];
    words.iter().chain(options).map(|word| word.to_string()).collect()
}

fn pytest_leaks_are_told_apart(driver: &Driver) {
    let checked = check_with(lastcall(driver), &[], &pytest(&[]));
    let line = line_of("real/test_pyopencl_leak.py", "cl.Buffer(");
    checked.assert_opens_with(&[
        "leak: OpenCL memory object",
        &format!("test_pyopencl_leak.py:{line})"),
        "::test_later[second]",
    ]);
    let test = |leak: &&serde_json::Value| leak["stacks"][0]["test"].to_string();
    let tests: Vec<_> = checked.findings("leak").iter().map(test).collect();
    assert!(tests.len() == 2 && tests[1].ends_with("::test_later[third]\""), "{checked}");
}

fn java_is_owed_a_callback(driver: &Driver) {
    let headers = java_headers().unwrap().display().to_string();
    let linux = format!("{headers}/linux");
    let options =
        ["-std=c++17", "-shared", "-fPIC", "-I", &headers, "-I", &linux, "-l:libOpenCL.so.1"];
    let library = compile("c++", "real/java_binding.cpp", "libjava_binding.so", &options);
    assert_protected(driver, &["java", &script("Host.java"), &library], "launched\n");
}

fn pytorch_has_a_busy_daemon_thread(driver: &Driver) {
    assert_protected(driver, &protectable("cuda_endings.py", "torch-daemon"), "launched\n");
}

fn cupy_is_owed_a_callback(driver: &Driver) {
    assert_protected(driver, &protectable("cuda_endings.py", "cupy-callback"), "launched\n");
}

fn thrust_vector_is_global(driver: &Driver) {
    let program = [compile("nvcc", "real/thrust_global.cu", "thrust_global", &["-arch=native"])];
    assert!(!Way::Alone.run(driver, &program).success());
    let line = format!("thrust_global.cu:{})", line_of("real/thrust_global.cu", "> field;"));
    let opening = ["late-call: cudaFree", "in the destructor of field", &line, "was then killed"];
    check_with(lastcall(driver), &[], &program).assert_opens_with(&opening);
    assert_protected(driver, &program, "launched\n");
}

fn python_extension_has_a_static(driver: &Driver) {
    let options = ["-arch=native", "-shared", "-Xcompiler=-fPIC"];
    let extension = compile("nvcc", "real/thrust_global.cu", "libthrust_global.so", &options);
    let program = protectable("cuda_endings.py", &extension);
    assert!(!Way::Alone.run(driver, &program).success());
    assert_protected(driver, &program, "launched\n");
}

/// Asserts that both commands leave the output alone, and that `check` breaks at most `true_rules`.
fn assert_unchanged(driver: &Driver, program: &[&str], true_rules: &[&str]) {
    let usual = Way::Alone.run(driver, program);
    assert!(usual.success() && !usual.stdout.is_empty(), "{usual}");
    let checked = check_with(lastcall(driver), &[], program);
    assert_eq!(checked.finished.stdout, usual.stdout);
    assert!(checked.json["calls"].as_u64() > Some(0), "{checked}");
    assert!(checked.rules().iter().all(|rule| true_rules.contains(rule)), "{checked}");
    let protected = protect_with(lastcall(driver), &[], program);
    assert!(protected.success() && protected.stdout == usual.stdout, "{protected}");
}

fn clinfo_gives_its_usual_output(driver: &Driver) {
    // The whole listing has the processor's clock and the free memory, which change.
    for part in ["CL_DEVICE_NAME", "CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE"] {
        assert_unchanged(driver, &["clinfo", "--raw", "--prop", part], &[]);
    }
}

fn pytorch_gives_its_usual_output(driver: &Driver) {
    assert_unchanged(driver, &[&python(), &script("torch_train.py")], &["leak"]);
}

fn cupy_gives_its_usual_output(driver: &Driver) {
    assert_unchanged(driver, &[&python(), &script("cupy_arrays.py")], &["leak"]);
}

fn assert_fails_only_for_a_planted_leak(driver: &Driver, framework: &str) {
    let check = |mode| {
        let program = [&python(), &script("frameworks.py"), framework, mode];
        check_with(lastcall(driver), &["--framework", framework], &program)
    };
    let sound = check("sound");
    sound.assert_clean();
    assert!(sound.json["suppressed"].as_u64() > Some(0), "{sound}");
    check("leak").assert_opens_with(&["leak: ", "piled-up", "frameworks.py:"]);
}

fn assert_has_no_finding(driver: &Driver, framework: &str, program: &str) {
    let words = [&python(), &script("frameworks.py"), program];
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
