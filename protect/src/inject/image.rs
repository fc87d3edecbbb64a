//! The executable and the libraries that are mapped in the process, and how to write to them.

use std::ffi::{CStr, c_int, c_void};
use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{io, ptr, slice};

use libc::{Elf64_Phdr, PROT_READ, PROT_WRITE};

use super::arch;
use super::system::is_writable;

const PT_GNU_PROPERTY: u32 = 0x6474_e553;

/// Is set in a forked child that would wait for ever to look at the images.
pub(super) static IS_LOCKED_FOR_GOOD: AtomicBool = AtomicBool::new(false);

/// On aarch64 it is the kernel's choice: 4, 16 or 64 KiB.
fn page_size() -> usize {
    // SAFETY: the call has no precondition.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

pub(super) fn page_of(address: usize) -> usize {
    address & !(page_size() - 1)
}

/// One mapped ELF file. It exists only during [`Image::each`], which keeps the file mapped.
pub struct Image<'a> {
    /// What was added to each address in the file.
    pub bias: usize,
    /// Empty for the executable.
    pub path: &'a CStr,
    headers: &'a [Elf64_Phdr],
    /// How many images the process has ever loaded.
    pub loads: u64,
    /// How many it has ever unloaded.
    pub unloads: u64,
}

/// A new value for an aligned word of an image.
pub(super) struct Patch {
    pub address: usize,
    pub value: usize,
}

impl Image<'_> {
    /// Visits the images in the order of loading, the executable first.
    pub fn each(mut visit: impl FnMut(&Image<'_>)) {
        Self::find(|image| {
            visit(image);
            None::<()>
        });
    }

    /// The first answer that `ask` gives for an image.
    ///
    /// glibc holds a lock of the whole process meanwhile, so no two copies of this crate change the
    /// protection of a page at once. `ask` must not load or unload a library.
    pub fn find<T>(mut ask: impl FnMut(&Image<'_>) -> Option<T>) -> Option<T> {
        type Visit<'a> = &'a mut dyn FnMut(&Image<'_>) -> bool;
        unsafe extern "C" fn step(
            info: *mut libc::dl_phdr_info,
            _: usize,
            visit: *mut c_void,
        ) -> c_int {
            // SAFETY: the dynamic linker describes a mapped image, with a name and program headers,
            // and passes on the pointer that it was given below.
            let is_done = unsafe {
                let info = &*info;
                (*visit.cast::<Visit>())(&Image {
                    bias: info.dlpi_addr as usize,
                    path: CStr::from_ptr(info.dlpi_name),
                    headers: slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()),
                    loads: info.dlpi_adds,
                    unloads: info.dlpi_subs,
                })
            };
            is_done.into()
        }
        if IS_LOCKED_FOR_GOOD.load(Relaxed) {
            return None;
        }
        let mut found = None;
        let mut visit: Visit = &mut |image| {
            found = ask(image);
            found.is_some()
        };
        // SAFETY: `visit` outlives the walk, and has the type that `step` expects.
        unsafe { libc::dl_iterate_phdr(Some(step), (&raw mut visit).cast()) };
        found
    }

    /// What `ask` says of the image that holds `address`.
    pub fn holding<T>(address: usize, ask: impl Fn(&Image<'_>) -> T) -> Option<T> {
        Self::find(|image| image.extent().contains(&address).then(|| ask(image)))
    }

    /// The addresses of the image that holds this code.
    pub fn own_extent() -> Range<usize> {
        Self::holding(Self::own_extent as *const () as usize, |image| image.extent())
            .unwrap_or_default()
    }

    /// The addresses that the image occupies, and that no other does.
    ///
    /// Of the dynamic linker that is only the code. The kernel maps it and reserves no gaps, so
    /// libraries and the heap can land between its segments.
    pub fn extent(&self) -> Range<usize> {
        let has_gaps = self.has_soname("ld-linux");
        let segments = self.segments(libc::PT_LOAD);
        let ranges = segments.filter(|(_, flags)| !has_gaps || flags & libc::PF_X != 0);
        let ranges = ranges.map(|(range, _)| range);
        ranges.reduce(|first, last| first.start..last.end).unwrap_or_default()
    }

    /// The last part of the path.
    pub fn file_name(&self) -> &[u8] {
        self.path.to_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    /// The alignment of the image's thread-locals, or zero if it has none.
    pub(crate) fn thread_local_alignment(&self) -> u64 {
        let segment = self.headers.iter().find(|header| header.p_type == libc::PT_TLS);
        segment.map_or(0, |header| header.p_align)
    }

    /// The addresses and flags of the segments of one type, in ascending order.
    pub(super) fn segments(&self, kind: u32) -> impl Iterator<Item = (Range<usize>, u32)> {
        self.headers.iter().filter(move |header| header.p_type == kind).map(|header| {
            let start = self.bias.wrapping_add(header.p_vaddr as usize);
            (start..start + header.p_memsz as usize, header.p_flags)
        })
    }

    /// Where the dynamic section keeps each value of `tag`.
    pub(super) fn tag_places(&self, tag: usize) -> impl Iterator<Item = usize> {
        let section = self.segments(libc::PT_DYNAMIC).next().unwrap_or_default().0;
        // SAFETY: the section is mapped, and is a list of tags and values up to a zero tag.
        let tag_at = |entry: usize| unsafe { *(entry as *const usize) };
        let entries = section.step_by(2 * size_of::<usize>());
        entries
            .take_while(move |&entry| tag_at(entry) != 0)
            .filter(move |&entry| tag_at(entry) == tag)
            .map(|entry| entry + size_of::<usize>())
    }

    pub(super) fn tag_place(&self, tag: usize) -> Option<usize> {
        self.tag_places(tag).next()
    }

    pub(super) fn tag_value(&self, tag: usize) -> Option<usize> {
        // SAFETY: the place is a word of the dynamic section.
        self.tag_place(tag).map(|place| unsafe { *(place as *const usize) })
    }

    /// The table that `tag` points to. glibc has added the bias, unless the section is read-only.
    pub(super) fn table<T>(&self, tag: usize) -> Option<*const T> {
        let value = self.tag_value(tag)?;
        let is_mapped = self.segments(libc::PT_LOAD).any(|(range, _)| range.contains(&value));
        let bias = if is_mapped { 0 } else { self.bias };
        Some(value.wrapping_add(bias) as *const T)
    }

    /// The note that says which features of the processor the image is made for.
    fn properties(&self) -> &[u32] {
        match self.segments(PT_GNU_PROPERTY).next() {
            // SAFETY: the note is mapped, and aligned.
            Some((note, _)) if !note.is_empty() && note.start.is_multiple_of(8) => unsafe {
                slice::from_raw_parts(note.start as *const u32, note.len() / 4)
            },
            _ => &[],
        }
    }

    /// The protection that the dynamic linker leaves a page with.
    pub(super) fn protection(&self, page: usize) -> Option<c_int> {
        let mut read_only = self.segments(libc::PT_GNU_RELRO);
        if read_only.any(|(range, _)| (page_of(range.start)..page_of(range.end)).contains(&page)) {
            return Some(PROT_READ);
        }
        let (_, flags) = self
            .segments(libc::PT_LOAD)
            .filter(|(range, _)| (page_of(range.start)..range.end).contains(&page))
            .last()?;
        let code = arch::code_protection(self.properties());
        let bit = |flag, protection| if flags & flag != 0 { protection } else { 0 };
        Some(PROT_READ | bit(libc::PF_W, PROT_WRITE) | bit(libc::PF_X, code))
    }

    /// Writes the patches in order, each in one piece, and gives every page its protection back.
    ///
    /// # Safety
    ///
    /// Whoever reads the words must be able to use the old values and the new. If one lies in data
    /// that is read-only after relocation, the image must have been relocated.
    pub(super) unsafe fn write(&self, patches: &[Patch]) -> io::Result<()> {
        for run in patches.chunk_by(|a, b| page_of(a.address) == page_of(b.address)) {
            let page = page_of(run[0].address);
            let original = self.protection(page).ok_or(io::ErrorKind::InvalidData)?;
            // Another tool may have made it so, and count on that.
            let was_writable = is_writable(run[0].address);
            let protect = |protection| {
                if was_writable {
                    return Ok(());
                }
                // SAFETY: the page is the image's private mapping. It loses no permission that it
                // had, since old linkers put code in the same page as the symbol table.
                match unsafe {
                    libc::mprotect(ptr::without_provenance_mut(page), page_size(), protection)
                } {
                    0 => Ok(()),
                    _ => Err(io::Error::last_os_error()),
                }
            };
            protect(original | PROT_WRITE)?;
            for patch in run {
                // SAFETY: the word is aligned, and writable now.
                unsafe { AtomicUsize::from_ptr(patch.address as *mut usize) }
                    .store(patch.value, Release);
            }
            protect(original)?;
        }
        Ok(())
    }
}
