//! Reads and redirects the functions that an image exports, and the slots that are bound to them.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};
use std::mem::offset_of;
use std::ops::Range;
use std::{io, slice};

use libc::{Elf64_Rela, Elf64_Sym};

use super::arch::ADDRESS_RELOCATIONS;
use super::image::{Image, Patch};

const DT_NEEDED: usize = 1;
const DT_PLTRELSZ: usize = 2;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_SONAME: usize = 14;
const DT_JMPREL: usize = 23;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;
const DT_RELACOUNT: usize = 0x6fff_fff9;
/// Marks a symbol that is kept only for programs that were linked against an older version.
const VERSYM_HIDDEN: u16 = 0x8000;
const TYPE_MASK: u8 = 0xf;
const STT_FUNC: u8 = 2;
const STT_GNU_IFUNC: u8 = 10;

/// The dynamic symbol table of an image.
pub struct Symbols<'a> {
    image: &'a Image<'a>,
    table: *const Elf64_Sym,
    strings: *const c_char,
    hash: Hash<'a>,
}

enum Hash<'a> {
    Gnu {
        first: usize,
        buckets: &'a [u32],
        chains: *const u32,
    },
    /// The old table, of which only the number of symbols is used.
    Count(usize),
}

/// A function that an image defines.
pub struct Symbol<'a> {
    pub name: &'a CStr,
    pub address: usize,
    /// Whether `address` is a resolver, which the dynamic linker calls to learn the function.
    pub is_indirect: bool,
    pub(crate) size: usize,
    index: usize,
}

impl<'a> Image<'a> {
    pub fn symbols(&'a self) -> Option<Symbols<'a>> {
        let hash = if let Some(table) = self.table::<[u32; 4]>(DT_GNU_HASH) {
            // SAFETY: the table is four counts, a Bloom filter of 64-bit words, buckets and chains.
            unsafe {
                let [buckets, first, filter, _] = *table;
                let start = table.add(1).cast::<u32>().add(2 * filter as usize);
                let buckets = slice::from_raw_parts(start, buckets as usize);
                Hash::Gnu { first: first as usize, buckets, chains: start.add(buckets.len()) }
            }
        } else {
            // SAFETY: the table starts with the number of buckets and the number of symbols.
            Hash::Count(unsafe { (*self.table::<[u32; 2]>(DT_HASH)?)[1] } as usize)
        };
        let table = self.table(DT_SYMTAB)?;
        Some(Symbols { image: self, table, strings: self.table(DT_STRTAB)?, hash })
    }

    /// The address of the plain function of this name, if the image defines one.
    pub fn function(&self, name: &str) -> Option<usize> {
        let symbols = self.symbols()?;
        symbols.find(name).filter(|symbol| !symbol.is_indirect).map(|symbol| symbol.address)
    }

    pub fn defines(&self, name: &str) -> bool {
        self.function(name).is_some()
    }

    /// The address that stands for this function in the image. That is also one that an executable of
    /// fixed position has made up for another image's function, which all images then use.
    pub(crate) fn address_of(&self, name: &str) -> Option<usize> {
        self.extent_of(name).map(|extent| extent.start)
    }

    /// The addresses that the function or variable of this name occupies.
    pub(super) fn extent_of(&self, name: &str) -> Option<Range<usize>> {
        let symbols = self.symbols()?;
        let mut entries = symbols.indices(name).map(|index| symbols.entry(index));
        let entry = entries.find(|entry| entry.st_value != 0)?;
        let start = self.bias.wrapping_add(entry.st_value as usize);
        Some(start..start + entry.st_size as usize)
    }

    fn names(&self, tag: usize) -> impl Iterator<Item = &[u8]> {
        let strings = self.table::<c_char>(DT_STRTAB);
        self.tag_places(tag).filter_map(move |place| {
            // SAFETY: the value of both tags is an offset in the table of strings.
            Some(unsafe { CStr::from_ptr(strings?.add(*(place as *const usize))) }.to_bytes())
        })
    }

    /// The name that the library was linked under, or else that of its file.
    pub fn name(&self) -> &[u8] {
        self.names(DT_SONAME).next().unwrap_or(self.file_name())
    }

    /// The names of the libraries that the image was linked against.
    pub(crate) fn needed(&self) -> impl Iterator<Item = &[u8]> {
        self.names(DT_NEEDED)
    }

    /// Whether [`Image::name`] starts so.
    pub fn has_soname(&self, prefix: &str) -> bool {
        self.name().starts_with(prefix.as_bytes())
    }

    fn relocations(&self, table: usize, size: usize) -> &[Elf64_Rela] {
        let count = self.tag_value(size).unwrap_or(0) / size_of::<Elf64_Rela>();
        match self.table::<Elf64_Rela>(table) {
            // SAFETY: the two tags give the place and the size of one mapped table.
            Some(first) if count != 0 && first.is_aligned() => unsafe {
                slice::from_raw_parts(first, count)
            },
            _ => &[],
        }
    }
}

impl<'a> Symbols<'a> {
    fn string(&self, offset: usize) -> &'a CStr {
        // SAFETY: callers take the offset from the image's own tables.
        unsafe { CStr::from_ptr(self.strings.add(offset)) }
    }

    fn entry(&self, index: usize) -> Elf64_Sym {
        // SAFETY: callers take the index from the image's hash table or relocations.
        unsafe { *self.table.add(index) }
    }

    /// The symbols of the GNU hash chain that starts at `start`, which is zero for an empty one.
    fn chain(&self, start: u32) -> Range<usize> {
        let start = start as usize;
        match self.hash {
            Hash::Gnu { first, chains, .. } if start != 0 => {
                let mut last = start;
                // SAFETY: there is a word for each symbol from `first`; an odd one ends its chain.
                while unsafe { *chains.add(last - first) } & 1 == 0 {
                    last += 1;
                }
                start..last + 1
            }
            _ => 0..0,
        }
    }

    fn function(&self, index: usize) -> Option<Symbol<'a>> {
        let entry = self.entry(index);
        let kind = entry.st_info & TYPE_MASK;
        (entry.st_shndx != 0 && matches!(kind, STT_FUNC | STT_GNU_IFUNC)).then(|| Symbol {
            name: self.string(entry.st_name as usize),
            address: self.image.bias.wrapping_add(entry.st_value as usize),
            is_indirect: kind == STT_GNU_IFUNC,
            size: entry.st_size as usize,
            index,
        })
    }

    pub fn all(&self) -> impl Iterator<Item = Symbol<'a>> {
        let count = match self.hash {
            Hash::Gnu { buckets, .. } => self.chain(buckets.iter().copied().max().unwrap_or(0)).end,
            Hash::Count(count) => count,
        };
        (0..count).filter_map(|index| self.function(index))
    }

    /// The symbols of this name.
    fn indices(&self, name: &str) -> impl Iterator<Item = usize> {
        let candidates = match self.hash {
            Hash::Gnu { buckets, .. } => {
                let step = |hash: u32, byte| hash.wrapping_mul(33).wrapping_add(u32::from(byte));
                let bucket = (name.bytes().fold(5381, step) as usize).checked_rem(buckets.len());
                bucket.map_or(0..0, |bucket| self.chain(buckets[bucket]))
            }
            Hash::Count(count) => 0..count,
        };
        candidates.filter(move |&index| {
            self.string(self.entry(index).st_name as usize).to_bytes() == name.as_bytes()
        })
    }

    /// Every version of the function of this name.
    pub fn versions(&self, name: &str) -> impl Iterator<Item = Symbol<'a>> {
        self.indices(name).filter_map(|index| self.function(index))
    }

    /// The current version of the function of this name.
    pub fn find(&self, name: &str) -> Option<Symbol<'a>> {
        let versions = self.image.table::<u16>(DT_VERSYM);
        self.versions(name).find(|symbol| {
            // SAFETY: the table has an entry for each symbol.
            versions.is_none_or(|table| unsafe { *table.add(symbol.index) } & VERSYM_HIDDEN == 0)
        })
    }

    fn address_patch(&self, symbol: &Symbol<'_>, target: usize) -> Patch {
        let entry = self.table.wrapping_add(symbol.index) as usize;
        let address = entry + offset_of!(Elf64_Sym, st_value);
        Patch { address, value: target.wrapping_sub(self.image.bias) }
    }

    /// Gives each symbol another address.
    ///
    /// # Safety
    ///
    /// Each target must be able to stand in for its symbol, for as long as the process lives.
    pub unsafe fn redirect(&self, changes: &[(Symbol<'_>, usize)]) -> io::Result<()> {
        let patch = |(symbol, target): &(Symbol<'_>, usize)| self.address_patch(symbol, *target);
        // SAFETY: either address will do, and a symbol table is not relocated.
        unsafe { self.image.write(&changes.iter().map(patch).collect::<Vec<_>>()) }
    }

    /// Makes `symbol` an indirect function with this resolver.
    ///
    /// # Safety
    ///
    /// The resolver must return a stand-in for the symbol. Unless it is indirect already, two words
    /// change, so no other thread may be binding it.
    pub unsafe fn make_indirect(&self, symbol: &Symbol<'_>, resolver: usize) -> io::Result<()> {
        let mut entry = self.entry(symbol.index);
        entry.st_info = entry.st_info & !TYPE_MASK | STT_GNU_IFUNC;
        let address = self.table.wrapping_add(symbol.index) as usize;
        // SAFETY: an entry's first word holds its name and its type.
        let first_word = Patch { address, value: unsafe { *(&raw const entry).cast::<usize>() } };
        // SAFETY: the caller keeps readers away.
        unsafe { self.image.write(&[self.address_patch(symbol, resolver), first_word]) }
    }
}

/// The functions that were redirected, by their real address. One address can have several names.
#[derive(Default)]
pub struct Redirects(BTreeMap<usize, Vec<(Vec<u8>, usize)>>);

impl Redirects {
    pub fn add(&mut self, symbol: &Symbol<'_>, target: usize) {
        self.0.entry(symbol.address).or_default().push((symbol.name.to_bytes().into(), target));
    }

    /// Points every slot that holds one of these functions at its stand-in.
    ///
    /// # Safety
    ///
    /// No other thread may be loading a library, and each target must be able to stand in for its
    /// function.
    pub unsafe fn rebind_all(&self) -> io::Result<()> {
        // SAFETY: on this thread, code runs only once all images are relocated.
        Image::find(|image| unsafe { self.rebind(image) }.err()).map_or(Ok(()), Err)
    }

    /// Does so in one image.
    ///
    /// # Safety
    ///
    /// The image must have been relocated, and each target be able to stand in for its function.
    unsafe fn rebind(&self, image: &Image<'_>) -> io::Result<()> {
        let Some(symbols) = image.symbols() else { return Ok(()) };
        // Most relocations name no symbol, and linkers put those first.
        let unnamed = image.tag_value(DT_RELACOUNT).unwrap_or(0);
        let data = image.relocations(DT_RELA, DT_RELASZ).get(unnamed..).unwrap_or_default();
        let calls = image.relocations(DT_JMPREL, DT_PLTRELSZ);
        let mut patches = Vec::new();
        for relocation in data.iter().chain(calls) {
            let address = image.bias.wrapping_add(relocation.r_offset as usize);
            if !ADDRESS_RELOCATIONS.contains(&(relocation.r_info as u32))
                || !address.is_multiple_of(size_of::<usize>())
            {
                continue;
            }
            // SAFETY: the dynamic linker has written a word there, which the program may change.
            let bound = unsafe { (address as *const usize).read_volatile() };
            for (name, target) in self.0.get(&bound).into_iter().flatten() {
                let entry = symbols.entry((relocation.r_info >> 32) as usize);
                if symbols.string(entry.st_name as usize).to_bytes() == name {
                    patches.push(Patch { address, value: *target });
                }
            }
        }
        // SAFETY: the caller vouches for the image and the targets.
        unsafe { image.write(&patches) }
    }
}
