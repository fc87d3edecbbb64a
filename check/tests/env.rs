//! `lastcall env`, and the library that it names, installed as in the archive.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use testkit::{Finished, Scratch};

const CRATE: &str = env!("CARGO_MANIFEST_DIR");
const LIBRARY: &str = "lib/liblastcall_preload.so";

/// It also has `program`, which aborts at exit unless it is protected.
static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("env");
    let script = r#""$CRATE/../capi/install" --debug .
        install -D "$COMMAND" bin/lastcall
        cc -shared -fPIC "$FRAGILE/driver.c" -o lib/libcuda.so.1
        cc "$FRAGILE/program.c" "$PWD/lib/libcuda.so.1" -pthread -ldl -o bin/program"#;
    fs::create_dir_all(&prefix).unwrap();
    let finished = shell_in(&prefix, &prefix, script);
    assert!(finished.success(), "{finished}");
    prefix
});

fn shell_in(folder: &Path, prefix: &Path, script: &str) -> Finished {
    let mut sh = Command::new("sh");
    sh.args(["-euc", &format!("PATH=\"$PREFIX/bin:$PATH\"\n{script}")]).current_dir(folder);
    sh.env("PREFIX", prefix).env("CRATE", CRATE).env("COMMAND", env!("CARGO_BIN_EXE_lastcall"));
    sh.env("FRAGILE", format!("{CRATE}/tests/programs/fragile"));
    sh.env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join(".."));
    sh.env_remove("LD_PRELOAD").env_remove("ASAN_OPTIONS");
    testkit::run(&mut sh, Duration::from_secs(900))
}

/// Runs a script in an empty folder, with the command on its path.
fn shell(script: &str) -> Finished {
    shell_in(Scratch::new().path(), &PREFIX, script)
}

#[track_caller]
fn assert_prints(script: &str, expected: &str) {
    let finished = shell(script);
    assert!(finished.success() && finished.stderr.is_empty(), "{script}: {finished}");
    assert_eq!(finished.stdout, expected, "{script}");
}

#[test]
fn program_that_crashes_alone_is_cured() {
    assert_eq!(shell("program returns || echo $?").stdout, "134\n");
    for ending in ["returns", "has_a_worker", "exits_on_four_threads"] {
        assert_prints(&format!(r#"eval "$(lastcall env)"; sh -c 'program {ending}'"#), "done\n");
    }
    assert_prints(r#"eval "$(lastcall env)"; program exits_twice || echo $?"#, "done\n5\n");
}

/// A preloaded library's constructor comes after those of the program's own libraries.
#[test]
fn driver_that_a_constructor_started_is_kept() {
    let script = r#"echo 'int cuInit(int); __attribute__((constructor)) void start(void) { cuInit(1); }' |
            cc -shared -fPIC -xc - -xnone "$PREFIX/lib/libcuda.so.1" -o early.so
        cc "$FRAGILE/program.c" -Wl,--no-as-needed ./early.so "$PREFIX/lib/libcuda.so.1" -pthread -ldl
        eval "$(lastcall env)"
        ./a.out returns"#;
    assert_prints(script, "done\n");
}

#[test]
fn lines_keep_what_was_there_and_can_be_evaluated_twice() {
    let script = r#"lines=$(lastcall env)
        LD_PRELOAD=libm.so.6 ASAN_OPTIONS=detect_leaks=0
        eval "$lines"; eval "$lines"; eval $(lastcall env)
        printenv LD_PRELOAD ASAN_OPTIONS"#;
    let library = PREFIX.canonicalize().unwrap().join(LIBRARY);
    let expected =
        format!("{}:libm.so.6\nverify_asan_link_order=0:detect_leaks=0\n", library.display());
    assert_prints(script, &expected);
}

#[test]
fn odd_path_is_quoted_or_refused() {
    let from = |folder: &str| {
        format!(
            r#"folder="$PWD/{folder}"; mkdir -p "$folder/bin" "$folder/lib"
            cp "$COMMAND" "$folder/bin"; cp "$PREFIX/{LIBRARY}" "$folder/lib"
            lines=$("$folder/bin/lastcall" env); eval "$lines"; eval "$lines"
            test "$LD_PRELOAD" = "$folder/{LIBRARY}"; program returns"#
        )
    };
    assert_prints(&from(r#"it's\"\`*[é];"#), "done\n");
    for folder in ["my tools", "a:b", r"\$LIB"] {
        let finished = shell(&from(folder));
        assert!(finished.stderr.contains("which LD_PRELOAD cannot take"), "{finished}");
    }
}

#[test]
fn missing_library_is_named() {
    let finished = shell(r#"mkdir bin; cp "$COMMAND" bin; bin/lastcall env || echo $?"#);
    assert_eq!(finished.stdout, "2\n");
    assert!(finished.stderr.contains(LIBRARY), "{finished}");
}

#[test]
fn run_still_cures_and_check_still_finds_the_cause() {
    assert_prints(r#"eval "$(lastcall env)"; lastcall run -- program returns"#, "done\n");
    let finished = shell(r#"eval "$(lastcall env)"; lastcall check -- program returns"#);
    assert!(finished.stderr.contains("late-call"), "{finished}");
}

#[test]
fn program_with_no_gpu_is_unchanged() {
    let script = r#"cat >plain.cpp <<END
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <dlfcn.h>
#include <pthread.h>
struct Says { ~Says() { puts("unwound"); } };
int main() {
    printf("errno %d, dlerror %d\n", errno, dlerror() != nullptr);
    Says says;
    // The unwinder passes through the frames of the library.
    atexit([] { pthread_exit(nullptr); });
    void (*volatile leave)(int) = exit;
    leave(0);
}
END
        c++ plain.cpp -pthread -ldl
        ./a.out >alone
        (eval "$(lastcall env)"; LASTCALL_KEEP=libnone ./a.out) | diff alone -
        readelf -d "$PREFIX/lib/liblastcall_preload.so" | grep -c libgcc_s || true"#;
    assert_prints(script, "0\n");
}

#[test]
fn address_sanitizer_still_starts() {
    let script = r#"echo 'int main(void) { return 0; }' | cc -fsanitize=address -xc -
        export ASAN_OPTIONS=detect_leaks=0
        eval "$(lastcall env)"; ./a.out"#;
    assert_prints(script, "");
}
