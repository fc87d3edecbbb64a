//! Making a source's own headers win over the files of their names.
//!
//! Compilers differ in whether they look first among the headers that they are given, in the
//! working directory, or in the folders of `-I`. So each header moves into a folder that no user
//! has, and each `#include` of it is rewritten. One whose name comes from a macro cannot be,
//! nor one in a file on disk. It finds a header of the old name that leads to the new, and is
//! refused if a file with another text may hide that.

use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::fs;
use std::path::{Path, PathBuf};

use crate::backend::includes::includes;

const FOLDER: &str = "lastcall-headers";

/// Names and texts.
type Headers = Vec<(CString, CString)>;

/// Returns the source and the headers to compile. `options` are the words of the options.
pub(super) fn prepare(
    source: &CStr,
    headers: &Headers,
    options: &[String],
) -> Result<(CString, Headers), String> {
    let names: Vec<_> = headers.iter().map(|(name, _)| name.to_string_lossy()).collect();
    let mut are_all_rewritten = true;
    let mut files = Vec::new();
    let mut rewrite = |own_name: &str, text: &CStr| {
        let mut text = text.to_string_lossy().into_owned();
        let found = includes(&text);
        are_all_rewritten &= found.are_all;
        for place in found.names.into_iter().rev() {
            // It may be part of a string, which must stay as it is.
            if text[..place.start - 1].rsplit('\n').next().is_some_and(|line| line.contains('"')) {
                are_all_rewritten = false;
                continue;
            }
            let wanted = Path::new(text[place.clone()].trim_start_matches("./"));
            let beside = Path::new(own_name).with_file_name(wanted);
            let find = |path: &Path| names.iter().find(|name| Path::new(&***name) == path);
            let is_quoted = text[place.end..].starts_with('"');
            if let Some(name) = find(&beside).filter(|_| is_quoted).or_else(|| find(wanted)) {
                // Some compilers find their headers only in quotes.
                text.replace_range(place.start - 1..=place.end, &format!("\"{FOLDER}/{name}\""));
            } else {
                files.push(wanted.to_owned());
            }
        }
        c_string(text)
    };

    let source = rewrite("source", source);
    let mut all = Vec::new();
    for (name, (old_name, text)) in names.iter().zip(headers) {
        all.push((c_string(format!("{FOLDER}/{name}")), rewrite(name, text)));
        all.push((old_name.clone(), c_string(format!("#include \"{FOLDER}/{name}\"\n"))));
    }
    // Any word may be the folder of an `-I` before it.
    let words = options.iter().map(|word| word.trim_start_matches("-I").trim_matches('"'));
    let mut folders =
        words.chain(["."]).filter(|folder| !folder.is_empty()).map(PathBuf::from).collect();
    let is_own = |name: &Path| names.iter().any(|own| name.ends_with(&**own));
    if may_include(files, &mut folders, is_own) || !are_all_rewritten {
        for (name, (_, text)) in names.iter().zip(headers) {
            let text = text.to_string_lossy();
            let is_same = |other: String| other.trim().lines().eq(text.trim().lines());
            let differs = |file: &PathBuf| file.is_file() && !is_same(read(file));
            if let Some(file) = folders.iter().map(|folder| folder.join(&**name)).find(differs) {
                return Err(format!(
                    "the file {file:?} has the name of a header, and the compiler may take it for \
                     an `#include` that is in a file or has no plain name; rename one of the two"
                ));
            }
        }
    }
    Ok((source, all))
}

/// Whether these files, or those that they include, may include a name that `is_own`. Their own
/// folders join those in which the compiler looks.
fn may_include(
    mut names: Vec<PathBuf>,
    folders: &mut Vec<PathBuf>,
    is_own: impl Fn(&Path) -> bool,
) -> bool {
    let (mut seen, mut may) = (HashSet::new(), false);
    while let Some(name) = names.pop() {
        may |= is_own(&name);
        let files = folders.iter().filter_map(|folder| folder.join(&name).canonicalize().ok());
        for file in Vec::from_iter(files.filter(|file| file.is_file() && seen.insert(file.clone())))
        {
            let text = read(&file);
            let found = includes(&text);
            may |= !found.are_all;
            names.extend(found.names.into_iter().map(|name| text[name].into()));
            folders.extend(file.parent().map(Path::to_owned).filter(|it| !folders.contains(it)));
        }
    }
    may
}

fn read(file: &Path) -> String {
    let bytes = fs::read(file).unwrap_or_default();
    String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned()
}

/// The text is made of C strings, so it has no NUL.
fn c_string(text: String) -> CString {
    CString::new(text).unwrap_or_default()
}
