//! Has the C compiler say which functions an API's headers declare.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use testkit::{Scratch, run};

const WORD: usize = 8;

pub struct Declaration {
    pub result: String,
    /// Their types, without `const`.
    pub parameters: Vec<String>,
    /// On x86-64, and on aarch64.
    widths: [usize; 2],
}

impl Declaration {
    pub fn width(&self) -> usize {
        self.widths[usize::from(cfg!(target_arch = "aarch64"))]
    }

    /// As `widths.txt` has them.
    pub fn listed_widths(&self) -> String {
        match self.widths {
            [both, other] if both == other => both.to_string(),
            [on_x86_64, on_aarch64] => format!("{on_x86_64} {on_aarch64}"),
        }
    }
}

/// What the two ABIs do differently with an argument.
struct Abi {
    registers: usize,
    /// A structure of more than two words is passed by its address, and not copied to the stack.
    passes_addresses: bool,
    /// A register that a structure did not fit in still takes a later argument.
    fills_gaps: bool,
}

const ABIS: [Abi; 2] = [
    Abi { registers: 6, passes_addresses: false, fills_gaps: true },
    Abi { registers: 8, passes_addresses: true, fills_gaps: false },
];

fn succeed(command: &mut Command) -> String {
    let finished = run(command, Duration::from_secs(120));
    assert!(finished.success(), "{command:?}: {finished}");
    finished.stdout
}

/// The functions whose names start with `prefix`, after the preprocessor has seen `source`.
pub fn read(source: &str, include: &Path, prefix: &str) -> BTreeMap<String, Declaration> {
    let scratch = Scratch::new();
    let folder = scratch.path();
    // The interoperation headers want these only for a few types, which `source` gives.
    for stub in ["GL/gl.h", "EGL/egl.h", "EGL/eglext.h"].map(|name| folder.join(name)) {
        fs::create_dir_all(stub.parent().unwrap()).unwrap();
        fs::write(stub, "").unwrap();
    }
    let compile = |text: &str, options: &[&str]| {
        fs::write(folder.join("main.c"), text).unwrap();
        let mut gcc = Command::new("gcc");
        succeed(
            gcc.current_dir(folder).args(["-w", "-I.", "main.c", "-I"]).arg(include).args(options),
        );
    };

    compile(source, &["-fsyntax-only", "-aux-info", "prototypes"]);
    let prototypes = fs::read_to_string(folder.join("prototypes")).unwrap();
    let is_call = |name: &str| {
        name.strip_prefix(prefix).is_some_and(|rest| rest.starts_with(char::is_uppercase))
    };
    let mut functions: BTreeMap<_, _> =
        prototypes.lines().filter_map(parse).filter(|(name, _)| is_call(name)).collect();

    let parameters = functions.values().flat_map(|function| &function.parameters);
    let types: BTreeSet<_> = parameters.filter(|name| !name.contains('*')).cloned().collect();
    let print = |name| format!("printf(\"%zu\\n\", sizeof({name}));");
    let body: String = types.iter().map(print).collect();
    compile(
        &format!("{source}\n#include <stdio.h>\nint main(void) {{ {body} }}"),
        &["-o", "sizes"],
    );
    let sizes = succeed(&mut Command::new(folder.join("sizes")));
    let sizes: BTreeMap<_, usize> =
        types.into_iter().zip(sizes.lines().map(|size| size.parse().unwrap())).collect();
    for function in functions.values_mut() {
        function.widths = ABIS.map(|abi| width(&function.parameters, &sizes, &abi));
    }
    functions
}

/// Reads a line such as `/* file:1:NC */ extern void *name (int, void (*) (int, int));`.
fn parse(line: &str) -> Option<(String, Declaration)> {
    let (head, list) = line.split_once("*/ extern ")?.1.split_once(" (")?;
    let (result, name) = head.split_at(head.rfind([' ', '*'])? + 1);
    let mut depth = 0;
    let is_separator = |character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        character == ',' && depth == 0
    };
    let parameters = list.strip_suffix(");")?.split(is_separator);
    let parameters = parameters.map(|name| name.replace("const ", "").trim().to_owned());
    let parameters = parameters.filter(|name| name != "void").collect();
    Some((name.into(), Declaration { result: result.trim().into(), parameters, widths: [0; 2] }))
}

fn width(parameters: &[String], sizes: &BTreeMap<String, usize>, abi: &Abi) -> usize {
    let is_float = |name: &&String| ["float", "double"].contains(&name.as_str());
    assert!(parameters.iter().filter(is_float).count() <= 2, "a thunk hands on only two floats");
    let mut registers = 0;
    let mut stack = 0;
    for name in parameters.iter().filter(|name| !is_float(name)) {
        let words = sizes.get(name).map_or(1, |size| size.div_ceil(WORD));
        let words = if words > 2 && abi.passes_addresses { 1 } else { words };
        if words <= 2 && registers + words <= abi.registers && (abi.fills_gaps || stack == 0) {
            registers += words;
        } else {
            stack += words;
        }
    }
    if stack == 0 { registers } else { abi.registers + stack }
}
