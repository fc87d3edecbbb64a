//! Making a source's own headers win over the files of their names.
//!
//! Compilers differ in whether they look first among the headers that they are given, in the
//! working directory, or in the folders of `-I`. So each header moves into a folder that no user
//! has, and each `#include` of it is rewritten. One whose name comes from a macro cannot be. It
//! finds a header of the old name that leads to the new, and is refused if a file may hide that.

use std::ffi::{CStr, CString};
use std::path::Path;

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
    if !are_all_rewritten {
        // Any word may be the folder of an `-I` before it.
        let words = options.iter().map(|word| word.trim_start_matches("-I").trim_matches('"'));
        for folder in words.chain(["."]).filter(|folder| !folder.is_empty()) {
            let mut files = names.iter().map(|name| Path::new(folder).join(&**name));
            if let Some(file) = files.find(|file| file.is_file()) {
                return Err(format!(
                    "the file {file:?} has the name of a header, and the compiler may take it for \
                     an `#include` whose name is not written out; rename one of the two"
                ));
            }
        }
    }
    Ok((source, all))
}

/// The text is made of C strings, so it has no NUL.
fn c_string(text: String) -> CString {
    CString::new(text).unwrap_or_default()
}
