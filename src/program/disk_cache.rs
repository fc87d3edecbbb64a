//! Built programs in a folder that processes share.
//!
//! An entry is a list of fields, each after its length in 8 bytes, little-endian: all that the build
//! depended on, the compiler's log, the binary, and the symbol of each instance. A checksum of the
//! list comes first. It is written under another name and renamed, so it appears whole or not at all.

use std::ffi::CString;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, io, process};

/// The place of one build.
#[derive(PartialEq, Eq)]
pub(crate) struct Entry {
    pub(crate) path: PathBuf,
    key: Vec<u8>,
}

pub(crate) struct Stored {
    pub(crate) log: String,
    pub(crate) binary: Vec<u8>,
    pub(crate) symbols: Vec<CString>,
}

impl Entry {
    pub(crate) fn new(folder: &Path, key: Vec<u8>) -> Self {
        Self { path: folder.join(format!("{:016x}.bin", checksum(&key))), key }
    }

    /// `None` if it is missing, damaged, or of another build.
    pub(crate) fn load(&self) -> Option<Stored> {
        let bytes = fs::read(&self.path).ok()?;
        let (sum, list) = bytes.split_first_chunk()?;
        let fields = split(list).filter(|_| u64::from_le_bytes(*sum) == checksum(list))?;
        let [key, log, binary, ref symbols @ ..] = fields[..] else { return None };
        (key == self.key).then(|| Stored {
            log: String::from_utf8_lossy(log).into_owned(),
            binary: binary.into(),
            symbols: symbols.iter().flat_map(|&symbol| CString::new(symbol)).collect(),
        })
    }

    pub(crate) fn store(&self, stored: &Stored) -> io::Result<()> {
        static WRITTEN: AtomicU64 = AtomicU64::new(0);
        let fields = [&self.key, stored.log.as_bytes(), &stored.binary].into_iter();
        let list = join(fields.chain(stored.symbols.iter().map(|symbol| symbol.as_bytes())));

        // Processes in two containers can have one id. The checksum catches what they would mix.
        let number = WRITTEN.fetch_add(1, Ordering::Relaxed);
        let temporary = self.path.with_extension(format!("{}-{number}.tmp", process::id()));
        self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
        fs::write(&temporary, [&checksum(&list).to_le_bytes()[..], &list].concat())
            .and_then(|()| fs::rename(&temporary, &self.path))
            .inspect_err(|_| _ = fs::remove_file(&temporary))
    }
}

/// Another release of Rust may give another sum, which only costs a compilation.
fn checksum(bytes: &[u8]) -> u64 {
    let mut hasher = DefaultHasher::new();
    hasher.write(bytes);
    hasher.finish()
}

fn join<'a>(fields: impl IntoIterator<Item = &'a [u8]>) -> Vec<u8> {
    let mut list = Vec::new();
    for field in fields {
        list.extend((field.len() as u64).to_le_bytes());
        list.extend(field);
    }
    list
}

fn split(mut list: &[u8]) -> Option<Vec<&[u8]>> {
    let mut fields = Vec::new();
    while let Some((length, rest)) = list.split_first_chunk() {
        let (field, rest) = rest.split_at_checked(u64::from_le_bytes(*length).try_into().ok()?)?;
        fields.push(field);
        list = rest;
    }
    Some(fields)
}
