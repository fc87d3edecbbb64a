//! Makes and opens the file of a ledger.

use std::fs::{self, File, OpenOptions};
use std::io;
use std::mem::ManuallyDrop;
use std::path::Path;

use memmap2::MmapRaw;

use super::layout::Ledger;

/// A ledger in memory. It keeps no descriptor, which the program might close or count.
pub struct Mapping(MmapRaw);

impl Mapping {
    pub fn create(path: &Path) -> io::Result<Self> {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: the pointer is to a local.
        unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
        // A file that grows past this limit kills the program.
        if limit.rlim_cur < size_of::<Ledger>() as u64 {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let file = File::create_new(path)?;
        file.set_len(size_of::<Ledger>() as u64)?;
        let mapping = Self(MmapRaw::map_raw(&file)?);
        if !mapping.reserve_fixed_parts() {
            file.set_len(0)?;
            return Err(io::ErrorKind::StorageFull.into());
        }
        Ok(mapping)
    }

    /// Keeps the ledger mapped for as long as the process lives. This allocates nothing.
    pub fn keep(self) -> &'static Ledger {
        let ledger = ManuallyDrop::new(self).0.as_ptr().cast::<Ledger>();
        // SAFETY: as in `deref`, and the mapping is never dropped.
        unsafe { &*ledger }
    }

    /// Opens the ledgers in a folder, oldest first.
    pub fn open_all(
        folder: &Path,
    ) -> io::Result<impl DoubleEndedIterator<Item = io::Result<Self>>> {
        let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
        let mut paths = entries.collect::<io::Result<Vec<_>>>()?;
        paths.sort();
        Ok(paths.into_iter().filter_map(|path| Self::open(&path).transpose()))
    }

    /// Returns `None` for the file of a process that did not finish making its ledger.
    fn open(path: &Path) -> io::Result<Option<Self>> {
        let file = OpenOptions::new().read(true).write(true).open(path)?;
        if file.metadata()?.len() != size_of::<Ledger>() as u64 {
            return Ok(None);
        }
        let mapping = Self(MmapRaw::map_raw(&file)?);
        Ok(mapping.reserve_fixed_parts().then_some(mapping))
    }
}

impl std::ops::Deref for Mapping {
    type Target = Ledger;

    fn deref(&self) -> &Ledger {
        // SAFETY: the mapping is page-aligned and as long as a `Ledger`, which is all atomics: any
        // bytes are valid, and another process may change them.
        unsafe { &*self.0.as_ptr().cast() }
    }
}
