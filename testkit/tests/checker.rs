//! The layer checker finds each kind of broken import.

use std::fs;
use std::panic::catch_unwind;

use testkit::{Scratch, check_layers};

const SOUND: [(&str, &str); 6] = [
    ("lib.rs", "pub use self::high::Top; pub use other_crate::Thing; struct Root;"),
    ("low/mod.rs", "pub use self::a::A; pub use self::b::*;"),
    ("low/a.rs", "use crate::Thing; pub struct A; // crate::Top\nconst S: &str = \"crate::Top\";"),
    ("low/b.rs", "use super::A; pub struct B; mod tests { use super::*; }"),
    ("high/mod.rs", "use crate::low::{self, B}; pub struct Top;"),
    ("high/one/x.rs", "use crate::high::two::y::Y;"),
];

/// What the checker says of the sound crate with this code added to one file.
fn verdict(file: &str, code: &str) -> String {
    let scratch = Scratch::new();
    for (name, text) in SOUND.into_iter().chain([("high/two/y.rs", ""), (file, code)]) {
        let path = scratch.path().join("src").join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, fs::read_to_string(&path).unwrap_or_default() + "\n" + text).unwrap();
    }
    let checked = catch_unwind(|| check_layers(scratch.path().to_str().unwrap(), &["low", "high"]));
    checked.map_or_else(|panic| *panic.downcast().unwrap(), |()| String::new())
}

#[test]
fn each_broken_import_is_named() {
    assert_eq!(verdict("loose.rs", "use crate::low::A;"), "");
    for (file, code, said) in [
        ("low/a.rs", "use crate::{Top as T};", "low/a imports from high, above it"),
        ("low/a.rs", "fn f() { g!(super::super::high::Top) }", "low/a imports from high, above"),
        ("low/a.rs", "use crate::Root;", "low/a imports from the crate's root, above it"),
        ("low/a.rs", "mod m { use super::super::B; }", "a cycle: low/a -> low/b -> low/a"),
        ("high/two/z.rs", "use crate::high::one::x;", "a cycle: high/one -> high/two -> high/one"),
        ("new/c.rs", "", "the folder new is in no layer"),
    ] {
        let verdict = verdict(file, code);
        assert!(verdict.contains(said), "{code}: {verdict}");
    }
}

#[test]
#[should_panic = "nowhere"]
fn missing_sources_are_a_failure() {
    check_layers("nowhere", &[]);
}
