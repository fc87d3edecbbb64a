//! The layout of a module's image.

use std::ffi::CStr;

use crate::backend::starts_as_ptx;

const ELF: &[u8] = b"\x7fELF\x02\x01";
const FATBIN: &[u8] = b"\x50\xed\x55\xba";
/// The type of an ELF section that takes no room in the file.
const NO_BITS: u64 = 8;
/// CUDA's own sections of that sort (shared, local and global memory) have types from here on.
const PROCESSOR_SPECIFIC: u64 = 0x7000_0000;
/// Where an ELF header keeps a table's start, and the size of its entries.
const SEGMENTS: (u64, u64) = (0x20, 0x36);
const SECTIONS: (u64, u64) = (0x28, 0x3a);

/// Says what is wrong with a cubin, a fatbin or PTX text, as far as can be told from outside.
/// The driver is not told an image's length, and would read past the end of a truncated one.
pub(super) fn check(image: &[u8]) -> Result<(), String> {
    let starts_as = |magic: &[u8]| magic.starts_with(image) || image.starts_with(magic);
    let needed = if image.is_empty() {
        return Err("the binary is empty".into());
    } else if starts_as(ELF) {
        elf_length(image)
    } else if starts_as(FATBIN) {
        field(image, 6, 2).zip(field(image, 8, 8)).and_then(|(head, rest)| head.checked_add(rest))
    } else {
        let text = image.strip_suffix(b"\0").unwrap_or(image);
        let is_text = !text.contains(&0) && starts_as_ptx(text);
        let is_ptx = is_text && text.windows(8).any(|word| word == b".version");
        return if is_ptx { Ok(()) } else { Err("it is neither a cubin, a fatbin nor PTX".into()) };
    };
    match needed {
        Some(needed) if needed <= image.len() as u64 => Ok(()),
        _ => Err(format!("the binary is truncated: it does not fit in its {} bytes", image.len())),
    }
}

/// The end of the last thing that the headers point to. `None` if they are cut off themselves.
fn elf_length(image: &[u8]) -> Option<u64> {
    let ((_, segments_end), (sections, sections_end)) =
        (table(image, SEGMENTS)?, table(image, SECTIONS)?);
    let mut end = segments_end.max(sections_end).max(0x40);
    if end > image.len() as u64 {
        return None;
    }
    for section in sections {
        let kind = field(image, section + 4, 4)?;
        if kind != NO_BITS && kind < PROCESSOR_SPECIFIC {
            let (offset, size) =
                (field(image, section + 0x18, 8)?, field(image, section + 0x20, 8)?);
            end = end.max(offset.checked_add(size)?);
        }
    }
    Some(end)
}

/// The contents of a cubin's section.
pub(super) fn section<'a>(image: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let contents = |header: u64| {
        let at = |offset| usize::try_from(field(image, header.checked_add(offset)?, 8)?).ok();
        image.get(at(0x18)?..)?.get(..at(0x20)?)
    };
    let (mut headers, _) = table(image, SECTIONS).filter(|_| image.starts_with(ELF))?;
    let names = contents(headers.clone().nth(field(image, 0x3e, 2)? as usize)?)?;
    let name_of =
        |header| CStr::from_bytes_until_nul(names.get(field(image, header, 4)? as usize..)?).ok();
    let is_wanted = |found: &CStr| found.to_bytes() == name.as_bytes();
    contents(headers.find(|&header| name_of(header).is_some_and(is_wanted))?)
}

/// Where each entry of a table starts, and where the table ends.
fn table(
    image: &[u8],
    (start_at, size_at): (u64, u64),
) -> Option<(impl Iterator<Item = u64> + Clone, u64)> {
    let (start, size) = (field(image, start_at, 8)?, field(image, size_at, 2)?);
    let count = field(image, size_at + 2, 2)?;
    let end = start.checked_add(size * count)?;
    Some(((0..count).map(move |index| start + index * size), end))
}

pub(super) fn field(image: &[u8], at: u64, length: usize) -> Option<u64> {
    let bytes = image.get(usize::try_from(at).ok()?..)?.get(..length)?;
    Some(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
}
