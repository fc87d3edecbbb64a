//! Imports point only down between the layers, and form no cycle within one.
#![cfg(not(loom))]

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

/// From the bottom up.
const LAYERS: [&str; 9] =
    ["sys", "report", "resource", "settings", "exec", "gate", "graph", "teardown", "guard"];

type Module = Vec<String>;

/// Each module's code, without its comments and the paths in its macros.
fn read_modules(folder: &Path, parent: &Module, modules: &mut BTreeMap<Module, String>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let mut module = parent.clone();
        let name = path.file_stem().unwrap().to_str().unwrap();
        module.extend((name != "mod").then(|| name.to_owned()));
        if path.is_dir() {
            read_modules(&path, &module, modules);
        } else if name != "lib" {
            let text = fs::read_to_string(&path).unwrap().replace("$crate::", "");
            let code = text.lines().filter(|line| !line.trim().starts_with("//"));
            modules.insert(module, code.collect());
        }
    }
}

/// The first names of the paths that follow `prefix`, alone or in a group.
fn names_after<'a>(code: &'a str, prefix: &'a str) -> impl Iterator<Item = &'a str> {
    let is_separator = |c: char| !c.is_alphanumeric() && c != '_';
    code.split(prefix).skip(1).flat_map(move |rest| {
        let paths = match rest.strip_prefix('{') {
            Some(group) => group[..group.find(';').unwrap()].split(',').collect(),
            None => vec![rest],
        };
        paths.into_iter().filter_map(move |path| path.trim().split(is_separator).next())
    })
}

/// The modules that each module imports from.
fn imports() -> BTreeMap<Module, BTreeSet<Module>> {
    let mut modules = BTreeMap::new();
    read_modules(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), &Vec::new(), &mut modules);
    let imports_of = |module: &Module, code: &str| {
        assert!(!code.contains("super::super"), "{module:?} must name other layers from `crate`");
        let starts = [("crate::", 0), ("super::", module.len() - 1), ("self::", module.len())];
        let mut found = BTreeSet::new();
        for (prefix, depth) in starts {
            for name in names_after(code, prefix) {
                let inner = [&module[..depth], &[name.to_owned()]].concat();
                found.insert(if modules.contains_key(&inner) {
                    inner
                } else {
                    module[..depth].into()
                });
            }
        }
        found.remove(module);
        found
    };
    modules.iter().map(|(module, code)| (module.clone(), imports_of(module, code))).collect()
}

#[test]
fn imports_point_down() {
    let rank = |module: &Module| {
        let rank = LAYERS.iter().position(|&layer| module.first().is_some_and(|top| top == layer));
        rank.unwrap_or_else(|| panic!("{module:?} is in no layer"))
    };
    let imports = imports();
    for (module, imported) in &imports {
        for other in imported {
            assert!(rank(other) <= rank(module), "{module:?} imports from {other:?}, above it");
        }
    }
    assert!(imports.values().flatten().count() > imports.len(), "no imports were recognized");
}

#[test]
fn no_files_import_each_other() {
    let mut left = imports();
    loop {
        let is_leaf =
            |imported: &BTreeSet<Module>| imported.iter().all(|it| !left.contains_key(it));
        let Some((leaf, _)) = left.iter().find(|(_, imported)| is_leaf(imported)) else { break };
        left.remove(&leaf.clone());
    }
    assert!(left.is_empty(), "these are in a cycle, or import from one: {:?}", left.keys());
}
