//! The files that were recorded at each release, and the comparison of today's JSON with them.

use std::path::{Path, PathBuf};
use std::{env, fs};

use serde_json::Value;

pub const CRATE: &str = env!("CARGO_MANIFEST_DIR");

/// The folder of each release.
pub fn releases() -> Vec<PathBuf> {
    let entries = fs::read_dir(Path::new(CRATE).join("releases")).unwrap();
    entries.map(|entry| entry.unwrap().path()).collect()
}

/// The file of this name in each release that has one. One at least must.
pub fn files(name: &str) -> Vec<PathBuf> {
    let mut files: Vec<_> = releases().iter().map(|release| release.join(name)).collect();
    files.retain(|file| file.exists());
    assert!(!files.is_empty(), "no release has recorded {name}");
    files
}

/// Writes a file of the new release if `compat/record` is running, and otherwise does nothing.
pub fn record(name: &str, contents: &[u8]) {
    if let Some(version) = env::var_os("LASTCALL_TEST_RECORD") {
        fs::write(Path::new(CRATE).join("releases").join(version).join(name), contents).unwrap();
    }
}

/// Asserts that `today` has all that each release's document has. Of the fields that are named in
/// `varying`, only the type is compared.
#[track_caller]
pub fn assert_holds(name: &str, mut today: Value, varying: &[&str]) {
    mask(&mut today, varying, false);
    record(name, format!("{today:#}\n").as_bytes());
    for file in files(name) {
        let released = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
        if let Err(difference) = includes(&today, &released) {
            panic!("{}: {difference}\nToday's document is {today:#}", file.display());
        }
    }
}

fn mask(value: &mut Value, varying: &[&str], varies: bool) {
    match value {
        Value::Object(fields) => {
            for (name, field) in fields {
                mask(field, varying, varying.contains(&name.as_str()));
            }
        }
        Value::Array(items) => {
            for item in items {
                mask(item, varying, varies);
            }
        }
        Value::String(_) if varies => *value = "<text>".into(),
        Value::Number(_) if varies => *value = "<number>".into(),
        _ => {}
    }
}

fn includes(today: &Value, released: &Value) -> Result<(), String> {
    match (today, released) {
        (Value::Object(today), Value::Object(released)) => {
            for (name, released) in released {
                let today = today.get(name).ok_or_else(|| format!(".{name} is missing"))?;
                includes(today, released).map_err(|difference| format!(".{name}{difference}"))?;
            }
            Ok(())
        }
        (Value::Array(today), Value::Array(released)) => {
            let is_kept = |item| today.iter().any(|candidate| includes(candidate, item).is_ok());
            match released.iter().find(|item| !is_kept(item)) {
                Some(item) => Err(format!(" has nothing like {item}")),
                None => Ok(()),
            }
        }
        _ if today == released => Ok(()),
        _ => Err(format!(" was {released}, and is {today}")),
    }
}
