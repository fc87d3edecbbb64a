//! What the compiler says of the mistakes that a new user makes first.

use std::fs;
use std::process::Command;

use testkit::Scratch;

/// The compiler's errors for a launch with these arguments.
fn errors(args: &str) -> String {
    let deps = std::env::current_exe().unwrap().parent().unwrap().to_owned();
    let builds = fs::read_dir(&deps).unwrap().map(|entry| entry.unwrap().path()).filter(|path| {
        let name = path.file_name().unwrap().to_string_lossy();
        name.starts_with("liblastcall-") && name.ends_with(".rlib")
    });
    let library = builds.max_by_key(|path| path.metadata().unwrap().modified().unwrap());
    let library = library.expect("the library's build, beside this test");

    let scratch = Scratch::new();
    let source = scratch.path().join("mistake.rs");
    let program = format!(
        "use lastcall::*;
        pub fn f(queue: Queue, kernel: Kernel, mut data: Buffer<f32>) {{
            let _ = unsafe {{ queue.launch(&kernel, Grid::threads(1), {args}) }};
        }}"
    );
    fs::write(&source, program).unwrap();
    let mut rustc = Command::new("rustc");
    rustc.args(["--edition=2024", "--crate-type=lib", "--emit=metadata", "-Awarnings"]);
    rustc.arg("-L").arg(deps).arg(format!("--extern=lastcall={}", library.display()));
    let output = rustc.arg("--out-dir").arg(scratch.path()).arg(source).output().expect("rustc");
    String::from_utf8_lossy(&output.stderr).into_owned()
}

#[test]
fn mistaken_arguments_are_explained() {
    assert_eq!(errors("(&mut data,)"), "");
    for (args, advice) in [
        ("(data, 1u32)", "`&data` if the kernel reads it"),
        ("(Some(&data),)", "`lastcall::Nullable`"),
        ("&mut data", "one argument needs a comma"),
    ] {
        let errors = errors(args);
        assert!(errors.contains(advice) && !errors.contains("Pod` is not"), "{errors}");
    }
}
