//! Finds the function, file and line of an address, from its image's file or a separate debug file.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::ops::Range;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use object::{Object, ObjectSymbol, ObjectSymbolTable, SymbolIndex, SymbolKind};

use super::location::{Location, Owner};
use super::owner::{OwnCode, is_runtime_file};

#[derive(Default)]
pub struct Symbols {
    images: HashMap<PathBuf, Image>,
    /// What [`Self::locate`] has found, since most stacks share most of their frames.
    places: HashMap<(Option<Vec<u8>>, u64), Vec<Location>>,
    own_code: OwnCode,
}

struct Image {
    debug_info: Option<addr2line::Loader>,
    /// The image's own, and its debug file.
    files: Vec<Mmap>,
    /// In order of address.
    symbols: Vec<Symbol>,
}

/// A framework has a million of these, so a name is read only when it is needed.
struct Symbol {
    /// The size counts, so that stripped code is not named after a neighbour.
    range: Range<u64>,
    file: usize,
    is_dynamic: bool,
    index: SymbolIndex,
}

impl Symbols {
    pub fn new(own_code: OwnCode) -> Self {
        Self { own_code, ..Self::default() }
    }

    /// Fills in whose code the place is.
    pub fn with_owner(&self, place: Location) -> Location {
        Location { owner: self.own_code.owner(&place), ..place }
    }

    /// One location for each function that is inlined at this address, innermost first.
    pub fn locate(&mut self, image: Option<Vec<u8>>, offset: u64) -> Vec<Location> {
        let key = (image, offset);
        if let Some(found) = self.places.get(&key) {
            return found.clone();
        }
        let found = self.look_up(key.0.clone(), offset);
        self.places.insert(key, found.clone());
        found
    }

    fn look_up(&mut self, image: Option<Vec<u8>>, offset: u64) -> Vec<Location> {
        let Some(path) = image.map(|path| PathBuf::from(OsString::from_vec(path))) else {
            return vec![Location { offset, owner: Owner::Library, ..Location::default() }];
        };
        let bare = Location {
            library: Some(path.to_string_lossy().into()),
            offset,
            ..Location::default()
        };
        let image = self.images.entry(path).or_insert_with_key(|path| Image::load(path));

        let mut found = Vec::new();
        let mut frames = image.debug_info.as_ref().and_then(|info| info.find_frames(offset).ok());
        while let Some(frame) = frames.as_mut().and_then(|frames| frames.next().ok()?) {
            let place = frame.location.as_ref();
            found.push(Location {
                function: frame
                    .function
                    .as_ref()
                    .and_then(|name| Some(demangle(&name.raw_name().ok()?))),
                file: place.and_then(|place| place.file.map(Into::into)),
                line: place.and_then(|place| place.line),
                ..bare.clone()
            });
        }
        // The symbol table has the full name where line tables alone have a short one.
        let mut outermost = found.pop().unwrap_or(bare);
        outermost.function = image.symbol_at(offset).or(outermost.function);
        found.push(outermost);
        found.into_iter().map(|place| self.with_owner(place)).collect()
    }

    pub fn variable(&mut self, image: Vec<u8>, offset: u64) -> Option<String> {
        let path = PathBuf::from(OsString::from_vec(image));
        self.images.entry(path).or_insert_with_key(|path| Image::load(path)).symbol_at(offset)
    }
}

impl Image {
    fn load(path: &Path) -> Self {
        let separate = read(path, |file| debug_file(path, file)).flatten();
        let paths = [Some(path), separate.as_deref()].into_iter().flatten();
        let files: Vec<_> = paths.filter_map(map).collect();
        let mut symbols = Vec::new();
        for (number, bytes) in files.iter().enumerate() {
            if let Ok(file) = object::File::parse(&**bytes) {
                symbols.extend(self::symbols(&file, number));
            }
        }
        symbols.sort_by_key(|symbol| symbol.range.start);
        // The loader reads every name too, which is wasted on a file with no lines. So is the time
        // that it takes to unpack those of libc, which is in every stack and is hardly ever shown.
        let with_lines = Some(separate.as_deref().unwrap_or(path))
            .filter(|_| !is_runtime_file(&path.to_string_lossy()))
            .filter(|path| read(path, |file| file.has_debug_symbols()) == Some(true));
        let debug_info = with_lines.and_then(|path| addr2line::Loader::new(path).ok());
        Self { debug_info, files, symbols }
    }

    fn symbol_at(&self, offset: u64) -> Option<String> {
        let after = self.symbols.partition_point(|symbol| symbol.range.start <= offset);
        let symbol = self.symbols[..after].last().filter(|it| it.range.contains(&offset))?;
        let file = object::File::parse(&*self.files[symbol.file]).ok()?;
        let table =
            if symbol.is_dynamic { file.dynamic_symbol_table() } else { file.symbol_table() };
        Some(demangle(table?.symbol_by_index(symbol.index).ok()?.name().ok()?))
    }
}

/// A C name such as `w` is also a C++ type's mangled name.
fn demangle(name: &str) -> String {
    // A symbol's version is no part of its name.
    let name = name.split('@').next().unwrap_or(name);
    match name.starts_with("_Z") || name.starts_with("_R") {
        true => addr2line::demangle_auto(name.into(), None).into(),
        false => name.into(),
    }
}

fn map(path: &Path) -> Option<Mmap> {
    let file = path.is_file().then(|| File::open(path).ok())??;
    // SAFETY: a file that is rewritten meanwhile gives wrong names, as it does in any debugger.
    unsafe { Mmap::map(&file) }.ok()
}

fn read<T>(path: &Path, ask: impl FnOnce(&object::File<'_>) -> T) -> Option<T> {
    Some(ask(&object::File::parse(&*map(path)?).ok()?))
}

/// Looks where gdb does: by the build id, and by the name that the file gives.
fn debug_file(path: &Path, file: &object::File<'_>) -> Option<PathBuf> {
    let system = Path::new("/usr/lib/debug");
    let id = file.build_id().ok().flatten();
    let mut places = Vec::new();
    if let Some([first, rest @ ..]) = id {
        let rest: String = rest.iter().map(|byte| format!("{byte:02x}")).collect();
        places.push(system.join(format!(".build-id/{first:02x}/{rest}.debug")));
    }
    if let Ok(Some((name, _))) = file.gnu_debuglink() {
        let real = path.canonicalize().ok()?;
        let folder = real.parent()?;
        let folders =
            [folder.into(), folder.join(".debug"), system.join(folder.strip_prefix("/").ok()?)];
        places.extend(folders.map(|folder| folder.join(OsString::from_vec(name.into()))));
    }
    let is_of_this_build = |other: &object::File<'_>| other.build_id().ok().flatten() == id;
    places.into_iter().find(|place| place != path && read(place, is_of_this_build) == Some(true))
}

fn symbols(file: &object::File<'_>, number: usize) -> impl Iterator<Item = Symbol> {
    let all =
        file.symbols().map(|it| (it, false)).chain(file.dynamic_symbols().map(|it| (it, true)));
    all.filter(|(it, _)| matches!(it.kind(), SymbolKind::Text | SymbolKind::Data) && it.size() > 0)
        .filter_map(move |(it, is_dynamic)| {
            let range = it.address()..it.address().checked_add(it.size())?;
            Some(Symbol { range, file: number, is_dynamic, index: it.index() })
        })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_mangled_names_are_demangled() {
        assert_eq!(["w", "i", "_Z1wv"].map(super::demangle), ["w", "i", "w()"]);
    }
}
