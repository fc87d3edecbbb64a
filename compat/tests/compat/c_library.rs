//! The C library: each release's headers and programs against today's headers and library.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use testkit::{Scratch, Trial};

use crate::{recorded, succeed};

/// Where today's library is installed, as a user would do it.
static PREFIX: LazyLock<PathBuf> = LazyLock::new(|| {
    let prefix = Path::new(env!("CARGO_TARGET_TMPDIR")).join("compat-prefix");
    let mut install = Command::new(Path::new(recorded::CRATE).join("../capi/install"));
    succeed(install.arg("--debug").arg(&prefix).env("CARGO", env!("CARGO")));
    prefix
});

type Test = (&'static str, fn(&Release));

pub fn trials() -> Vec<Trial> {
    let tests: [Test; 4] = [
        ("functions_are_exported_with_their_prototypes", functions_keep_their_prototypes),
        ("constants_and_layouts_are_unchanged", constants_and_layouts_are_unchanged),
        ("programs_built_with_its_headers_run", |release| programs_run(release, OLD_HEADERS)),
        ("programs_built_with_todays_headers_run", |release| programs_run(release, NEW_HEADERS)),
    ];
    let mut trials = Vec::new();
    for folder in recorded::releases() {
        for (name, test) in tests {
            let folder = folder.clone();
            let name = format!("c::{}::{name}", folder.file_name().unwrap().display());
            trials.push(Trial::test(name, move || {
                test(&Release { folder, scratch: Scratch::new() });
                Ok(())
            }));
        }
    }
    trials
}

const OLD_HEADERS: &str = r#"-I "$RELEASE""#;
const NEW_HEADERS: &str = "$(pkg-config --cflags lastcall)";

struct Release {
    folder: PathBuf,
    scratch: Scratch,
}

impl Release {
    /// Runs a script in the scratch folder, and returns its output.
    #[track_caller]
    fn shell(&self, script: &str) -> String {
        let mut bash = Command::new("bash");
        bash.args(["-euo", "pipefail", "-c", script]).current_dir(self.scratch.path());
        bash.env("RELEASE", &self.folder).env("PREFIX", &*PREFIX);
        bash.env("PKG_CONFIG_PATH", PREFIX.join("lib/pkgconfig"));
        succeed(bash.env("LD_LIBRARY_PATH", PREFIX.join("lib"))).stdout
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.scratch.path().join(name), text).unwrap();
    }

    /// The released header without its comments and directives.
    fn declarations(&self) -> String {
        self.shell(r#"grep -v '^#include' "$RELEASE/lastcall.h" | cc -E -P -x c -"#)
    }
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_').filter(|word| !word.is_empty())
}

/// C refuses a second declaration that differs from the first, and that goes for typedefs too.
fn functions_keep_their_prototypes(release: &Release) {
    let mut uses = String::new();
    let mut repeated = String::new();
    let mut depth = 0;
    for statement in release.declarations().split(';') {
        if depth == 0 && !statement.contains(['{', '}']) && !statement.trim().is_empty() {
            repeated += &format!("{statement};");
            if !statement.contains("typedef") {
                let name = words(statement.split('(').next().unwrap()).last().unwrap();
                uses += &format!("(void (*)(void)){name},\n");
            }
        }
        depth = depth + statement.matches('{').count() - statement.matches('}').count();
    }
    assert!(uses.contains("lastcall_last_error") && uses.contains("lastcall_read_report"));
    let uses = format!("void (*functions[])(void) = {{\n{uses}}};\nint main(void) {{}}");
    release.write("all.c", &format!("#include <lastcall.h>\n{uses}\n{repeated}\n"));
    release.shell(&format!("cc -std=c11 {NEW_HEADERS} all.c $(pkg-config --libs lastcall)"));
    assert!(release.shell("readelf -d a.out").contains("[liblastcall.so.0]"));
}

/// A struct may grow at its end, since each begins with its size.
fn constants_and_layouts_are_unchanged(release: &Release) {
    let header = fs::read_to_string(release.folder.join("lastcall.h")).unwrap();
    let declarations = release.declarations();
    let macros = header.lines().filter_map(|line| line.strip_prefix("#define ")?.split_once(' '));
    let mut constants: BTreeSet<_> = macros.map(|(name, _)| name).collect();
    constants.extend(words(&declarations).filter(|word| word.starts_with("LASTCALL_")));
    let mut body = String::new();
    for name in constants {
        body += &format!("std::cout << \"{name} \" << {name} << '\\n';\n");
    }
    for definition in declarations.split("typedef struct ").skip(1) {
        let (name, fields) = definition.split_once('}').unwrap().0.split_once(" {").unwrap();
        // A pointer to a function has its name in the first parentheses.
        for field in fields.split(';').filter_map(|field| words(field.split(')').next()?).last()) {
            body += &format!(
                "std::cout << \"{name}.{field} \" << offsetof({name}, {field}) << ' '
                 << typeid(decltype({name}::{field})).name() << '\\n';\n"
            );
        }
    }
    let includes = "#include <lastcall.h>\n#include <iostream>\n#include <typeinfo>";
    release.write("layout.cpp", &format!("{includes}\nint main() {{\n{body}}}\n"));
    let layout = |headers| release.shell(&format!("c++ {headers} layout.cpp && ./a.out"));
    let released = layout(OLD_HEADERS);
    assert!(released.contains("LASTCALL_PENDING") && released.contains("lastcall_object.drain"));
    for (released, today) in released.lines().zip(layout(NEW_HEADERS).lines()) {
        assert_eq!(released, today);
    }
}

fn programs_run(release: &Release, headers: &str) {
    let shared = "$(pkg-config --libs lastcall)";
    let archive = "-l:liblastcall.a -Wl,--as-needed $(pkg-config --static --libs lastcall)";
    let builds = [
        ("cc", "uses.c", shared),
        ("cc", "uses.c", archive),
        ("c++ -std=c++17", "uses.cpp", shared),
    ];
    for (compiler, source, libraries) in builds {
        let build = format!(r#"{compiler} -Werror {headers} "$RELEASE/{source}" {libraries}"#);
        assert_eq!(release.shell(&format!("{build} && ./a.out")), "passed\n", "{build}");
    }
}
