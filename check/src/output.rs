//! A file that an option such as `--json` names.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

pub struct OutputFile {
    path: PathBuf,
    file: File,
}

impl OutputFile {
    pub fn create(pattern: &Path) -> Result<Self, String> {
        let path = expand(pattern, |name| std::env::var_os(name))?;
        let file = File::create(&path).map_err(|error| cannot_write(&path, &error))?;
        Ok(Self { path, file })
    }

    /// What the file holds stays until it is written, since a user may have edited it.
    pub fn create_or_keep(pattern: &Path) -> Result<Self, String> {
        let path = expand(pattern, |name| std::env::var_os(name))?;
        let file = File::options().write(true).create(true).truncate(false).open(&path);
        Ok(Self { file: file.map_err(|error| cannot_write(&path, &error))?, path })
    }

    /// Of several commands that were given the same file, the last one's document stays, whole.
    pub fn write(mut self, text: &str) -> Result<(), String> {
        // Neither works on a pipe or a terminal, where neither is needed.
        let _ = self.file.lock();
        let _ = self.file.set_len(0);
        self.file.write_all(text.as_bytes()).map_err(|error| cannot_write(&self.path, &error))
    }
}

/// Fails if two of the options' files are one, which would lose what it holds.
pub fn require_distinct(written: &[&PathBuf], read: &[PathBuf]) -> Result<(), String> {
    let real = |path: &PathBuf| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    for (index, &path) in written.iter().enumerate() {
        let mut others = written[..index].iter().copied().chain(read);
        // Several reports can share a terminal or a pipe.
        if (path.is_file() || !path.exists()) && others.any(|other| real(other) == real(path)) {
            return Err(format!(
                "{path:?} is named twice, and writing it would lose what it holds"
            ));
        }
    }
    Ok(())
}

fn cannot_write(path: &Path, error: &io::Error) -> String {
    format!("cannot write {path:?}: {error}")
}

/// Replaces `%p`, `%q{NAME}` and `%%`, as valgrind does. Any other `%` stays.
fn expand(
    pattern: &Path,
    variable: impl Fn(&OsStr) -> Option<OsString>,
) -> Result<PathBuf, String> {
    let mut rest = pattern.as_os_str().as_bytes();
    let mut path = Vec::new();
    loop {
        rest = match rest {
            [] => return Ok(OsString::from_vec(path).into()),
            [b'%', b'p', after @ ..] => {
                path.extend(std::process::id().to_string().bytes());
                after
            }
            [b'%', b'q', b'{', after @ ..] => {
                let end = after.iter().position(|&byte| byte == b'}');
                let end = end.ok_or_else(|| format!("{pattern:?} has `%q{{` without `}}`"))?;
                let name = OsStr::from_bytes(&after[..end]);
                let value = variable(name)
                    .ok_or_else(|| format!("{pattern:?} names {name:?}, which is not set"))?;
                path.extend(value.as_bytes());
                &after[end + 1..]
            }
            [byte @ b'%', b'%', after @ ..] | [byte, after @ ..] => {
                path.push(*byte);
                after
            }
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn expanded(pattern: &str) -> Result<PathBuf, String> {
        expand(pattern.as_ref(), |name| (name == "RANK").then(|| "3%p".into()))
    }

    #[test]
    fn only_the_three_forms_are_replaced() {
        let expected = format!("50%.{}.3%p.%p.%q%", std::process::id());
        assert_eq!(expanded("50%.%p.%q{RANK}.%%p.%q%"), Ok(expected.into()));
    }

    #[test]
    fn bad_variable_is_named() {
        assert!(expanded("%q{OTHER}").unwrap_err().contains("\"OTHER\", which is not set"));
        assert!(expanded("%q{RANK").unwrap_err().contains("without `}`"));
    }
}
