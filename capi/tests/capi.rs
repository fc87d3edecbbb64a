//! Installs the library as a user would, and runs each case of the programs in `programs/`
//! against the shared and the static one.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{self, Command};
use std::sync::LazyLock;
use std::{env, fs};

use libtest_mimic::{Arguments, Completion, Failed, Trial};

const CRATE: &str = env!("CARGO_MANIFEST_DIR");
const PROGRAMS: [(&str, &str); 3] = [
    ("objects.c", include_str!("programs/objects.c")),
    ("threads.c", include_str!("programs/threads.c")),
    ("raii.cpp", include_str!("programs/raii.cpp")),
];
/// Each way of linking, as `docs/embedding.md` gives it.
const LINKS: [(&str, &str); 2] = [
    ("shared", "$(pkg-config --libs lastcall)"),
    ("static", "-l:liblastcall.a -Wl,--as-needed $(pkg-config --static --libs lastcall)"),
];

static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("capi-{}", process::id()))
});
static INSTALLED: LazyLock<Result<String, Failed>> = LazyLock::new(|| {
    fs::create_dir_all(&*PREFIX)?;
    shell(
        r#""$CRATE/install" --debug .
        cc -shared -fPIC "$CRATE/tests/programs/module.c" -o lib/module0.so
        for copy in 1 2 3 4; do cp lib/module0.so lib/module$copy.so; done"#,
    )?;
    for (source, _) in PROGRAMS {
        let compiler = if source.ends_with(".c") { "cc" } else { "c++ -std=c++17" };
        shell(&format!(
            r#"{compiler} -Wall -Wextra -Werror $(pkg-config --cflags lastcall) \
                -c "$CRATE/tests/programs/{source}" -o {source}.o"#
        ))?;
        for (link, libraries) in LINKS {
            shell(&format!(
                "{compiler} -s {source}.o {libraries} -pthread -ldl -o {source}.{link}"
            ))?;
        }
    }
    Ok(String::new())
});

/// Runs a script in the prefix, and returns its output.
fn shell(script: &str) -> Result<String, Failed> {
    let output = Command::new("bash")
        .args(["-euo", "pipefail", "-c", script])
        .current_dir(&*PREFIX)
        .env("CRATE", CRATE)
        .env("CARGO_TARGET_DIR", Path::new(env!("CARGO_TARGET_TMPDIR")).join(".."))
        .env("PKG_CONFIG_PATH", PREFIX.join("lib/pkgconfig"))
        .env("LD_LIBRARY_PATH", PREFIX.join("lib"))
        .env("LASTCALL_DEADLINE", "100")
        .output()?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        return Err(format!("`{script}` ended with {}\n{stderr}", output.status).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

fn installed(script: &str) -> Result<String, Failed> {
    INSTALLED.clone()?;
    shell(script)
}

fn header_declares_exactly_the_exported_symbols() -> Result<(), Failed> {
    let header = installed("cc -E -P include/lastcall.h")?;
    let declared: BTreeSet<_> = header
        .split([' ', '*', '\n'])
        .filter_map(|word| Some(word.split_once('(')?.0))
        .filter(|name| name.starts_with("lastcall_") && !name.ends_with(')'))
        .collect();
    let symbols = installed("nm -D --defined-only lib/liblastcall.so")?;
    let exported: BTreeSet<_> =
        symbols.lines().filter_map(|line| line.rsplit(' ').next()).collect();
    assert_eq!(declared, exported);
    // Programs that were linked earlier need every one of these, for good.
    let promised: BTreeSet<_> = include_str!("released/symbols.txt").lines().collect();
    assert_eq!(Vec::from_iter(promised.difference(&exported)), [] as [&&str; 0]);
    Ok(())
}

/// With the release's own headers they stand for programs that were built then.
fn programs_of_the_release_run() -> Result<(), Failed> {
    for headers in [r#"-I "$CRATE/tests/released""#, "$(pkg-config --cflags lastcall)"] {
        for (compiler, source) in [("cc", "uses.c"), ("c++ -std=c++17", "uses.cpp")] {
            let script = format!(
                r#"{compiler} -Werror {headers} "$CRATE/tests/released/{source}" \
                    $(pkg-config --libs lastcall) -o released
                ./released"#
            );
            assert_eq!(installed(&script)?, "passed\n", "{script}");
        }
    }
    Ok(())
}

fn header_is_strict_c99_and_cpp11() -> Result<(), Failed> {
    let strict = "-pedantic-errors -Wall -Wextra -Werror -fsyntax-only";
    installed(&format!("cc -std=c99 {strict} include/lastcall.h"))?;
    installed(&format!("c++ -x c++ -std=c++11 {strict} include/lastcall.h")).map(drop)
}

fn programs_record_only_the_soname() -> Result<(), Failed> {
    assert_eq!(installed("pkg-config --modversion lastcall")?.trim(), env!("CARGO_PKG_VERSION"));
    assert!(installed("readelf -d objects.c.shared")?.contains("[liblastcall.so.0]"));
    assert!(!installed("readelf -d objects.c.static")?.contains("liblastcall"));
    Ok(())
}

fn protection_adds_less_than_a_megabyte() -> Result<(), Failed> {
    let script = r#""$CRATE/install" optimised >/dev/null
        export PKG_CONFIG_PATH=optimised/lib/pkgconfig
        echo 'int main(void) { return 0; }' >empty.c
        cc -O2 empty.c -o empty
        cc -O2 empty.c $(pkg-config --libs lastcall-protect) -o protected
        echo $(($(stat -c %s protected) - $(stat -c %s empty)))"#;
    let added: u64 = installed(script)?.trim().parse()?;
    assert!((100_000..1_000_000).contains(&added), "{added} bytes");
    Ok(())
}

/// A leak at exit would change the status of every host that is built with a sanitizer.
fn leak_checker_finds_nothing_at_exit() -> Result<Completion, Failed> {
    let script = "cc -fsanitize=leak threads.c.o $(pkg-config --libs lastcall) -o leak-checked
        ./leak-checked guard_runs_before_newer_handlers";
    match installed(script) {
        Err(error) if error.message().is_some_and(|text| text.contains("a fatal error")) => {
            Ok(Completion::ignored_with("LeakSanitizer cannot run where ptrace is forbidden"))
        }
        outcome => outcome.map(|_| Completion::Completed),
    }
}

fn install_stages_under_destdir() -> Result<(), Failed> {
    let script = r#"DESTDIR="$PWD/stage" "$CRATE/install" --debug "/my tools" >/dev/null
        PKG_CONFIG_PATH="stage/my tools/lib/pkgconfig" pkg-config --cflags lastcall"#;
    assert_eq!(installed(script)?.trim(), r"-I/my\ tools/include");
    assert!(installed(r#"! "$CRATE/install" 2>&1"#)?.contains("usage:"));
    Ok(())
}

fn main() {
    let mut trials = vec![
        Trial::test("header_matches_symbols", header_declares_exactly_the_exported_symbols),
        Trial::test("programs_of_the_release_run", programs_of_the_release_run),
        Trial::test("header_is_strict_c99_and_cpp11", header_is_strict_c99_and_cpp11),
        Trial::test("protection_adds_less_than_a_megabyte", protection_adds_less_than_a_megabyte),
        Trial::test("programs_record_only_the_soname", programs_record_only_the_soname),
        Trial::ignorable_test(
            "leak_checker_finds_nothing_at_exit",
            leak_checker_finds_nothing_at_exit,
        ),
        Trial::test("install_stages_under_destdir", install_stages_under_destdir),
    ];
    for (source, text) in PROGRAMS {
        let cases = text.lines().filter_map(|line| line.trim().strip_prefix("CASE("));
        for case in cases.map(|case| case.trim_end_matches(");")) {
            trials.extend(LINKS.map(|(link, _)| {
                Trial::test(format!("{link}::{case}"), move || {
                    let output = installed(&format!("timeout 300 ./{source}.{link} {case}"))?;
                    assert_eq!(output, "passed\n");
                    Ok(())
                })
            }));
        }
    }
    let conclusion = libtest_mimic::run(&Arguments::from_args(), trials);
    let _ = fs::remove_dir_all(&*PREFIX);
    conclusion.exit()
}
