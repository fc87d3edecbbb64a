//! Holds a crate to its layers: imports point only down, and form no cycle.
//!
//! An import counts as one from the file that defines the name, however it is re-exported.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// A path from the crate's root. The root's own is empty.
type Module = Vec<String>;
type Graph = BTreeMap<Module, BTreeSet<Module>>;

/// Panics unless the crate in the folder `package` keeps these rules:
///
/// - `layers` names every folder of its `src/`, from the bottom up, and none imports from a later
///   one. A loose file may be named too. `lib.rs` and `main.rs` are above them all.
/// - No files import each other in a cycle, and neither do the folders within a folder.
#[track_caller]
pub fn check_layers(package: &str, layers: &[&str]) {
    let faults = faults(&Path::new(package).join("src"), layers);
    assert!(faults.is_empty(), "the layers are broken:\n{}", faults.join("\n"));
}

fn faults(source: &Path, layers: &[&str]) -> Vec<String> {
    let mut files = Files::default();
    files.read_folder(source, &[]);
    let imports = files.imports();
    let rank = |module: &Module| match module.first() {
        Some(top) => layers.iter().position(|layer| layer == top),
        None => Some(layers.len()),
    };

    let mut faults = BTreeSet::new();
    if imports.values().all(BTreeSet::is_empty) {
        faults.insert("no import was recognized".to_owned());
    }
    for layer in layers {
        if !imports.keys().any(|module| module.first().is_some_and(|top| top == layer)) {
            faults.insert(format!("the layer {layer} does not exist"));
        }
    }
    let mut between_siblings = Graph::new();
    for (module, imported) in &imports {
        if module.len() > 1 && rank(module).is_none() {
            faults.insert(format!("the folder {} is in no layer", module[0]));
        }
        for other in imported {
            if rank(module).is_some_and(|own| rank(other) > Some(own)) {
                faults.insert(format!("{} imports from {}, above it", show(module), show(other)));
            }
            if let Some(fork) = module.iter().zip(other).position(|(ours, theirs)| ours != theirs) {
                let siblings = between_siblings.entry(module[..=fork].to_vec()).or_default();
                siblings.insert(other[..=fork].to_vec());
            }
        }
    }
    for graph in [&imports, &between_siblings] {
        faults.extend(graph.keys().filter_map(|start| cycle_from(graph, start)));
    }
    faults.into_iter().collect()
}

fn show(module: &Module) -> String {
    if module.is_empty() { "the crate's root".to_owned() } else { module.join("/") }
}

/// The shortest cycle whose first member by name is `start`, so that each is told once.
fn cycle_from(graph: &Graph, start: &Module) -> Option<String> {
    let mut seen = BTreeSet::new();
    let mut trails = std::collections::VecDeque::from([(start, show(start))]);
    while let Some((last, trail)) = trails.pop_front() {
        for next in graph.get(last).into_iter().flatten() {
            let longer = format!("{trail} -> {}", show(next));
            if next == start {
                return Some(format!("a cycle: {longer}"));
            }
            if next > start && seen.insert(next) {
                trails.push_back((next, longer));
            }
        }
    }
    None
}

#[derive(Default)]
struct Files(BTreeMap<Module, File>);

#[derive(Default)]
struct File {
    /// Every path that it names, from the crate's root. Re-exports are left out.
    paths: Vec<Module>,
    /// What each of its `use` items calls a path. A glob is called `*`.
    aliases: Vec<(String, Module)>,
    /// The words outside all brackets, among which are the names that it defines.
    words: BTreeSet<String>,
}

impl Files {
    fn read_folder(&mut self, folder: &Path, parent: &[String]) {
        let entries = fs::read_dir(folder);
        let entries = entries.unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
        for path in entries.map(|entry| entry.expect("a readable folder").path()) {
            let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
            let is_root = parent.is_empty() && (name == "lib" || name == "main");
            let mut module = parent.to_vec();
            if name != "mod" && !is_root {
                module.push(name);
            }
            if path.is_dir() {
                self.read_folder(&path, &module);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                let text = fs::read_to_string(&path).expect("a readable source file");
                let tokens: TokenStream = text.parse().expect("Rust source");
                let file = self.0.entry(module.clone()).or_default();
                file.words.extend(tokens.clone().into_iter().filter_map(|token| word(&token)));
                file.scan(tokens, &module);
            }
        }
    }

    fn imports(&self) -> Graph {
        let of = |(module, file): (&Module, &File)| {
            let homes = file.paths.iter().filter_map(|path| self.home(path, module, 0));
            (module.clone(), homes.filter(|home| home != module).collect())
        };
        self.0.iter().map(of).collect()
    }

    /// The file that defines what `path` names, or `None` if it is another crate's.
    fn home(&self, path: &[String], user: &[String], hops: u32) -> Option<Module> {
        let depth = (0..=path.len()).rfind(|&depth| self.0.contains_key(&path[..depth]))?;
        let (module, rest) = path.split_at(depth);
        let file = &self.0[module];
        let Some(name) = rest.first() else { return Some(module.to_vec()) };
        // A file's own `use` items are counted where they stand. Globs may go round in a circle.
        if module == user || hops > 8 {
            return None;
        }
        if let Some((_, target)) = file.aliases.iter().find(|(alias, _)| alias == name) {
            return self.home(&[target, &rest[1..]].concat(), module, hops + 1);
        }
        if file.words.contains(name) {
            return Some(module.to_vec());
        }
        let globs = file.aliases.iter().filter(|(alias, _)| alias == "*");
        let mut homes =
            globs.filter_map(|(_, glob)| self.home(&[glob, rest].concat(), user, hops + 1));
        homes.find(|home| self.0[home].words.contains(name)).or(Some(module.to_vec()))
    }
}

impl File {
    fn scan(&mut self, tokens: TokenStream, module: &[String]) {
        let tokens = Vec::from_iter(tokens);
        let mut at = 0;
        while at < tokens.len() {
            let before = |back: usize| at.checked_sub(back).map(|index| &tokens[index]);
            let follows = |back: usize, text: &str| before(back).is_some_and(|it| is(it, text));
            if let TokenTree::Group(group) = &tokens[at] {
                let mut inner = module.to_vec();
                inner.extend(before(1).filter(|_| follows(2, "mod")).and_then(word));
                if !(follows(1, "pub") && group.delimiter() == Delimiter::Parenthesis) {
                    self.scan(group.stream(), &inner);
                }
                at += 1;
                continue;
            }
            let is_use = follows(1, "use");
            let is_export = is_use && (follows(2, "pub") || follows(3, "pub"));
            // A macro's `$crate::` paths are those of whoever calls it.
            let in_macro = follows(1, "$");
            let mut found = Vec::new();
            let length = read_paths(&tokens[at..], Vec::new(), &mut found);
            for (alias, path) in found.into_iter().filter(|(_, path)| path.len() > 1 && !in_macro) {
                let path = from_root(module, path);
                if is_use {
                    self.aliases.push((alias, path.clone()));
                }
                if !is_export {
                    self.paths.push(path);
                }
            }
            at += length.max(1);
        }
    }
}

/// Reads a path, or a tree of them as in a `use`, into `found` with the name that each ends in.
/// Returns how many tokens it took.
fn read_paths(tokens: &[TokenTree], mut path: Module, found: &mut Vec<(String, Module)>) -> usize {
    match tokens {
        [first, one, two, rest @ ..] if word(first).is_some() && is(one, ":") && is(two, ":") => {
            path.extend(word(first));
            3 + read_paths(rest, path, found)
        }
        [TokenTree::Group(group), ..] => {
            let members = Vec::from_iter(group.stream());
            for member in members.split(|token| is(token, ",")) {
                read_paths(member, path.clone(), found);
            }
            1
        }
        [last, rest @ ..] => {
            path.extend(word(last).filter(|word| word != "self"));
            let alias = match rest {
                _ if is(last, "*") => "*".to_owned(),
                [keyword, alias, ..] if is(keyword, "as") => alias.to_string(),
                _ => path.last().cloned().unwrap_or_default(),
            };
            if is(last, "*") || is(last, "self") {
                path.push("self".to_owned());
            }
            found.push((alias, path));
            1
        }
        [] => 0,
    }
}

/// Any other first name is taken as a child of `module`. If there is no such file, the path is
/// found to be the file's own, and counts for nothing.
fn from_root(module: &[String], path: Module) -> Module {
    let mut whole = module.to_vec();
    for name in path {
        match name.as_str() {
            "crate" => whole.clear(),
            "super" => drop(whole.pop()),
            "self" => {}
            _ => whole.push(name),
        }
    }
    whole
}

fn word(token: &TokenTree) -> Option<String> {
    matches!(token, TokenTree::Ident(_)).then(|| token.to_string())
}

fn is(token: &TokenTree, text: &str) -> bool {
    !matches!(token, TokenTree::Group(_)) && token.to_string() == text
}
