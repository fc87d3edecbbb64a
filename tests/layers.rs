//! The library's modules import only those below them.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

/// From the bottom up.
const LAYERS: &str = "backend track error plain dims grid source disk_cache handle promise waiters \
    shared owner reclaim runtime device discovery context queue memory region slice buffer view \
    event callback program kernel staged copy pinned transfer mapping export rect image args launch \
    recording interop managed lineage bridge testing lifetime_rules";

fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

/// The first name of each path that follows `prefix`, comments aside.
fn names_after(text: &str, prefix: &str) -> Vec<String> {
    let code: String = text.lines().filter_map(|line| line.split("//").next()).collect();
    let first_name = |path: &str| {
        path.trim().chars().take_while(|&c| c.is_alphanumeric() || c == '_').collect::<String>()
    };
    let paths = code.split(prefix).skip(1).flat_map(|rest| match rest.strip_prefix('{') {
        Some(list) => list.split('}').next().unwrap().split(',').collect(),
        None => vec![rest],
    });
    paths.map(first_name).filter(|name| !name.is_empty()).collect()
}

#[test]
fn imports_point_down() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let Ok(root) = fs::read_to_string(source.join("lib.rs")) else {
        return println!("skipped: the sources are not on this machine");
    };
    let mut ranks = HashMap::new();
    for (rank, layer) in LAYERS.split(' ').enumerate() {
        ranks.insert(layer.to_owned(), rank);
        let exports = names_after(&root, &format!("pub use self::{layer}::"));
        ranks.extend(exports.into_iter().map(|name| (name, rank)));
    }

    let mut upward = Vec::new();
    for file in files(&source).iter().filter(|file| !file.ends_with("lib.rs")) {
        let top = file.strip_prefix(&source).unwrap().iter().next().unwrap();
        let layer = top.to_str().unwrap().trim_end_matches(".rs");
        let own = *ranks.get(layer).unwrap_or_else(|| panic!("{layer} has no place in LAYERS"));
        for name in names_after(&fs::read_to_string(file).unwrap(), "crate::") {
            if ranks.get(&name).is_some_and(|&rank| rank > own) {
                upward.push(format!("{} imports {name}", file.display()));
            }
        }
    }
    assert!(upward.is_empty(), "{upward:#?}");
}
