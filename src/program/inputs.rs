//! All that a build reads, as the key of the disk cache.
//!
//! Two builds with one key give the same program. Where that cannot be known, as when a source names
//! a file of the user's, there is no key. Every doubt is settled that way, which costs only time.

use std::ffi::CString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Component, Path};

use crate::backend::compiler::{Compiler, stamp, variables};
use crate::backend::includes::{includes, join_lines};
use crate::backend::{Code, DeviceInfo, Recipe};

/// The options that start with one of these, less their dashes, make no compiler read a file.
const PLAIN_OPTIONS: &str = "D O U W arch cl- def device- diag- disable-warnings dopt ewp \
    extensible-whole-program extra-device-vectorization fmad ftz generate-line-info gpu-arch \
    lineinfo maxrregcount minimal prec- rdc relocatable-device-code restrict std undefine-macro \
    use_fast_math";
/// A source with one of these can see the clock, or files that it does not `#include`.
const PROBES: [&str; 6] =
    ["__has_include", "__has_embed", "__DATE__", "__TIME", ".incbin", ".include"];
/// No toolkit has folders this deep, unless a link leads back up.
const DEEPEST: usize = 16;

/// `None` if nothing is compiled, or what the compiler reads cannot be known.
pub(super) fn key(recipe: &Recipe, device: &DeviceInfo, compiler: &Compiler) -> Option<Vec<u8>> {
    let Recipe { code, options, headers, instances } = recipe;
    let variables = variables();
    let mut settings = options.iter().chain(variables.iter().map(|(_, value)| value));
    if !settings.all(|setting| is_plain(setting)) {
        return None;
    }
    let mut surroundings = DefaultHasher::new();
    (&compiler.identity, &variables).hash(&mut surroundings);
    let code = match code {
        Code::Text(text) => {
            if needs_toolkit(text, recipe, compiler)? {
                for folder in &compiler.include_folders {
                    stamp_all(folder, Path::new(""), &mut surroundings)?;
                }
            }
            text.as_bytes()
        }
        Code::Spirv(bytes) => bytes,
        Code::Binary(_) => return None,
    };
    let DeviceInfo { backend, name, driver_version, compute_capability, .. } = device;
    let rest = format!(
        "{backend} {name:?} {driver_version:?} {compute_capability:?} {options:?} {headers:?} \
         {instances:?} {:x}\0",
        surroundings.finish()
    );
    Some([rest.as_bytes(), code].concat())
}

/// Whether an option, or a variable that may hold options, leads to no file.
fn is_plain(setting: &str) -> bool {
    let is_plain = |word: &str| match word.trim_start_matches('-') {
        name if name == word => !word.starts_with('@'),
        "g" | "G" | "w" => true,
        // These pass options on to the preprocessor and its like.
        name if name.starts_with('W') && name.contains(',') => false,
        name => PLAIN_OPTIONS.split(' ').any(|plain| name.starts_with(plain)),
    };
    setting.split_whitespace().all(|word| is_plain(word.trim_start_matches(['"', '\''])))
        && !PROBES.iter().any(|probe| setting.contains(probe))
}

/// Whether the source includes a header that came with the compiler. `None` if it may include any
/// file that is neither such a one nor among its own headers.
fn needs_toolkit(text: &CString, recipe: &Recipe, compiler: &Compiler) -> Option<bool> {
    let mut is_needed = false;
    for text in recipe.headers.iter().map(|(_, text)| text).chain([text]) {
        let text = text.to_string_lossy();
        let joined = join_lines(&text);
        if PROBES.iter().any(|probe| joined.contains(probe)) {
            return None;
        }
        let found = includes(&text);
        found.are_all.then_some(())?;
        for name in found.names.into_iter().map(|name| &text[name]) {
            if recipe.headers.iter().any(|(own, _)| own.as_bytes() == name.as_bytes()) {
                continue;
            }
            let path = Path::new(name);
            let stays_inside = path.components().all(|part| matches!(part, Component::Normal(_)));
            let is_there = compiler.include_folders.iter().any(|it| it.join(path).is_file());
            (stays_inside && is_there && !path.exists()).then_some(())?;
            is_needed = true;
        }
    }
    Some(is_needed)
}

/// Adds each file under `root`, and what the working directory has under its name: a compiler looks
/// there too. Headers include each other through macros, so which of them are read is not known.
fn stamp_all(root: &Path, folder: &Path, hasher: &mut DefaultHasher) -> Option<()> {
    if folder.components().count() > DEEPEST {
        return None;
    }
    let entries = root.join(folder).read_dir().ok()?;
    let names = entries.map(|entry| Some(folder.join(entry.ok()?.file_name())));
    let mut names: Vec<_> = names.collect::<Option<_>>()?;
    names.sort();
    for name in names {
        let path = root.join(&name);
        match stamp(&path) {
            None if path.is_dir() => stamp_all(root, &name, hasher)?,
            own => (&name, own, stamp(&name)).hash(hasher),
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_options_are_plain() {
        for plain in ["-DN=3 -D M -w", "--std=c++17", "-cl-fast-relaxed-math", "-Werror", "1"] {
            assert!(is_plain(plain), "{plain}");
        }
        for other in ["-I.", "-w -include a.h", "@a", "--pch", "-Wp,-I.", "-DT=__TIME__", "-"] {
            assert!(!is_plain(other), "{other}");
        }
    }
}
