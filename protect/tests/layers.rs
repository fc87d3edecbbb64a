//! Each module of the crate imports only from those below it.

use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom up.
const LAYERS: [&str; 11] = [
    "error", "inject", "api", "tracker", "language", "fence", "observer", "exit", "hooks",
    "dispatch", "install",
];

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) => {
            Vec::from_iter(path.extension().is_some_and(|it| it == "rs").then(|| path.into()))
        }
    }
}

/// The top modules that the paths after each `root` begin with, in a group or alone.
fn named_modules<'a>(code: &'a str, root: &'a str) -> impl Iterator<Item = &'a str> {
    let is_separator = |character: char| !character.is_alphanumeric() && character != '_';
    code.split(root).skip(1).flat_map(move |path| {
        let length = match path.starts_with('{') {
            true => path.find(';'),
            false => path.find(is_separator),
        };
        path[..length.unwrap()].split(is_separator).filter(|word| LAYERS.contains(word))
    })
}

#[test]
fn imports_point_down() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let rank = |name: &str| LAYERS.iter().position(|&layer| layer == name);
    let mut imports = 0;
    for file in sources(&root).into_iter().filter(|file| !file.ends_with("src/lib.rs")) {
        let path = file.strip_prefix(&root).unwrap().with_extension("");
        let module: Vec<_> = path.iter().filter(|&part| part != "mod").collect();
        let own = rank(module[0].to_str().unwrap());
        assert!(own.is_some(), "{file:?} is in no layer");

        let text = fs::read_to_string(&file).unwrap();
        let code: String = text.lines().filter(|it| !it.trim().starts_with("//")).collect();
        let up_to_the_root = "super::".repeat(module.len());
        for name in named_modules(&code, "crate::").chain(named_modules(&code, &up_to_the_root)) {
            assert!(rank(name) <= own, "{file:?} imports from `{name}`, which is above it");
            imports += 1;
        }
    }
    assert!(imports > LAYERS.len());
}

/// The crate lives in other people's processes.
#[test]
fn crate_depends_only_on_the_core_and_libc() {
    let section = include_str!("../Cargo.toml").split("[dependencies]\n").nth(1).unwrap();
    let lines = section.lines().take_while(|line| !line.is_empty());
    let names: Vec<_> = lines.filter_map(|line| line.split(['.', ' ']).next()).collect();
    assert_eq!(names, ["lastcall-shutdown", "libc"]);
}
