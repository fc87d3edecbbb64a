//! The options of a build, which OpenCL takes as one line and splits again.
//!
//! A word that is no option becomes a second input file of the compiler, and rusticl and Oclgrind
//! then crash. So the line is checked here.

use std::path::Path;

/// The options that take a value, either attached or as the next word.
const WITH_VALUE: [&str; 3] = ["-D", "-I", "-U"];

/// Returns the words of the line. `splits_at_quotes` is for a driver that ends a word at a quote.
pub(super) fn prepare(options: &[String], splits_at_quotes: bool) -> Result<Vec<String>, String> {
    let mut words: Vec<String> = Vec::new();
    for option in options {
        let follows_include = words.last().is_some_and(|word| word == "-I");
        let folder =
            if follows_include { Some(option.as_str()) } else { option.strip_prefix("-I") };
        match folder.map(str::trim_start) {
            Some(folder) if folder.contains(' ') && Path::new(folder).is_dir() => {
                words.push(format!("{}\"{folder}\"", if follows_include { "" } else { "-I" }));
            }
            _ => words.extend(split(option)?),
        }
    }
    check(&words)?;
    if splits_at_quotes {
        words = words.into_iter().map(quote_whole_value).collect();
    }
    Ok(words)
}

/// Splits at the white space that is neither in double quotes nor after a backslash.
fn split(option: &str) -> Result<Vec<String>, String> {
    let mut is_quoted = false;
    let mut previous = ' ';
    let ends_word = |next: char| {
        let is_escaped = std::mem::replace(&mut previous, next) == '\\';
        if next == '"' && !is_escaped {
            is_quoted = !is_quoted;
        }
        next.is_whitespace() && !is_quoted && !is_escaped
    };
    let words =
        option.split(ends_word).filter(|word| !word.is_empty()).map(str::to_owned).collect();
    if is_quoted {
        Err(format!("a quote in the option {option:?} is not closed"))
    } else {
        Ok(words)
    }
}

fn check(words: &[String]) -> Result<(), String> {
    let mut previous = "";
    for word in words {
        if !word.starts_with('-') && !may_take_next_word(previous) {
            return Err(format!(
                "{word:?} is no option; put a value that has spaces in double quotes, and see \
                 that a folder after -I exists"
            ));
        }
        previous = word;
    }
    if WITH_VALUE.contains(&previous) {
        return Err(format!("the option {previous:?} has no value"));
    }
    Ok(())
}

/// A vendor's own option may, for all that is known here.
fn may_take_next_word(word: &str) -> bool {
    if let Some(value) = WITH_VALUE.iter().find_map(|name| word.strip_prefix(name)) {
        return value.is_empty();
    }
    let is_vendors = word.starts_with("-cl-nv-") || word.starts_with("-cl-intel-");
    let is_standard = matches!(word, "-w" | "-Werror" | "-g") || word.starts_with("-cl-");
    word.starts_with('-') && !word.contains('=') && (is_vendors || !is_standard)
}

/// Turns `-DX="a b"` into `-D"X=a b"`, which falls into an option and its value.
fn quote_whole_value(word: String) -> String {
    if !word.contains('"') {
        return word;
    }
    let name = WITH_VALUE.into_iter().find(|name| word.starts_with(name)).unwrap_or_default();
    format!("{name}\"{}\"", word[name.len()..].replace('"', ""))
}
