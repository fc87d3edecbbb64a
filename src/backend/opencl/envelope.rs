//! The wrapping of an exported OpenCL binary.
//!
//! Drivers trust the sizes inside their binaries, and some crash on one that is cut short. Some
//! also know nothing of a binary's parameters, so that a launch could not check its arguments.
//!
//! So an export is [`MAGIC`], the format's digit, the length of the body, the body's 64-bit FNV-1a
//! hash, and the body. Numbers are 8 little-endian bytes. The body has these parts, with a NUL
//! between them: the device's name, the driver's version, the kernels' parameters (not in format
//! 1), and the driver's own binary.

use std::collections::BTreeMap;

use crate::backend::Param;

const MAGIC: &[u8; 15] = b"lastcall-opencl";
const HEADER_BYTES: usize = 32;

/// The parameters of each kernel, by its name.
pub(super) type KernelParams = BTreeMap<String, Vec<Param>>;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Contents<'a> {
    /// The device and the driver version that it was built for, unless it came unwrapped.
    pub(super) origin: Option<(&'a [u8], &'a [u8])>,
    pub(super) params: KernelParams,
    pub(super) binary: &'a [u8],
}

pub(super) fn wrap(
    device: &str,
    driver_version: &str,
    params: &KernelParams,
    binary: &[u8],
) -> Vec<u8> {
    let params = format_params(params);
    let body = [device.as_bytes(), driver_version.as_bytes(), params.as_bytes(), binary].join(&0);
    let length = (body.len() as u64).to_le_bytes();
    [&MAGIC[..], b"2", &length, &hash(&body).to_le_bytes(), &body].concat()
}

/// Takes the wrapping off. A binary that another tool exported has none, and passes unchecked.
pub(super) fn open(bytes: &[u8]) -> Result<Contents<'_>, String> {
    if bytes.is_empty() {
        return Err("the binary is empty".into());
    }
    if !bytes.starts_with(MAGIC) && !MAGIC.starts_with(bytes) {
        if has_damaged_magic(bytes) {
            return Err("the binary is damaged: its first bytes are wrong".into());
        }
        return Ok(Contents { origin: None, params: KernelParams::new(), binary: bytes });
    }
    let truncated = || format!("the binary is truncated: it has only {} bytes", bytes.len());
    let has_params = match bytes.get(MAGIC.len()).ok_or_else(truncated)? {
        b'1' => false,
        b'2' => true,
        _ => return Err("a newer lastcall exported the binary, or it is damaged".into()),
    };
    let (length, rest) = bytes[MAGIC.len() + 1..].split_first_chunk().ok_or_else(truncated)?;
    let (checksum, body) = rest.split_first_chunk().ok_or_else(truncated)?;
    let length = u64::from_le_bytes(*length);
    if (body.len() as u64) < length {
        return Err(truncated());
    }
    if body.len() as u64 > length || hash(body) != u64::from_le_bytes(*checksum) {
        return Err("the binary is damaged: its checksum is wrong".into());
    }
    parse_body(body, has_params).ok_or_else(|| "the binary is damaged: a part is malformed".into())
}

/// Whether these bytes were an export once. Drivers can abort on what is not their own binary.
fn has_damaged_magic(bytes: &[u8]) -> bool {
    let matching = bytes.iter().zip(MAGIC).filter(|(found, wanted)| found == wanted).count();
    let has_its_checksum = bytes
        .split_at_checked(HEADER_BYTES)
        .is_some_and(|(header, body)| header.ends_with(&hash(body).to_le_bytes()));
    matching > MAGIC.len() / 2 || has_its_checksum
}

fn parse_body(body: &[u8], has_params: bool) -> Option<Contents<'_>> {
    let mut parts = body.splitn(if has_params { 4 } else { 3 }, |&byte| byte == 0);
    let device = parts.next()?;
    let driver_version = parts.next()?;
    let params = if has_params { str::from_utf8(parts.next()?).ok()? } else { "" };
    Some(Contents {
        origin: Some((device, driver_version)),
        params: parse_params(params)?,
        binary: parts.next()?,
    })
}

/// A line for each kernel: its name, and a word for each parameter.
fn format_params(kernels: &KernelParams) -> String {
    let mut text = String::new();
    for (name, params) in kernels {
        text += name;
        for param in params {
            match param {
                Param::Memory => text += " buffer",
                Param::Local => text += " local",
                Param::Value(None) => text += " value",
                Param::Value(Some(bytes)) => text += &format!(" {bytes}"),
                Param::Unknown | Param::Bytes(_) => text += " unknown",
            }
        }
        text += "\n";
    }
    text
}

fn parse_params(text: &str) -> Option<KernelParams> {
    let parse = |word| match word {
        "buffer" => Some(Param::Memory),
        "local" => Some(Param::Local),
        "value" => Some(Param::Value(None)),
        "unknown" => Some(Param::Unknown),
        bytes => Some(Param::Value(Some(bytes.parse().ok()?))),
    };
    let mut kernels = KernelParams::new();
    for line in text.lines() {
        let mut words = line.split(' ');
        let name = words.next()?.to_owned();
        kernels.insert(name, words.map(parse).collect::<Option<_>>()?);
    }
    Some(kernels)
}

fn hash(bytes: &[u8]) -> u64 {
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, step)
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &[u8] =
        b"lastcall-opencl1\x0b\0\0\0\0\0\0\0\x41\xbe\x93\xfc\x48\xd3\xf6\x61cpu\x001.0\0a\0b";
    const FORMAT_2: &[u8] = b"lastcall-opencl2\x30\0\0\0\0\0\0\0\xac\x26\xd4\xae\x35\xdc\x64\xc4\
        cpu\x001.0\0idle\nk buffer local value 4 unknown\n\0a\0b";
    const ORIGIN: Option<(&[u8], &[u8])> = Some((b"cpu", b"1.0"));

    #[test]
    fn the_first_format_still_opens() {
        let params = KernelParams::new();
        assert_eq!(open(FORMAT_1), Ok(Contents { origin: ORIGIN, params, binary: b"a\0b" }));
    }

    #[test]
    fn the_second_format_is_written_and_opens() {
        use Param::{Local, Memory, Unknown, Value};
        let every_kind = vec![Memory, Local, Value(None), Value(Some(4)), Unknown];
        let params = KernelParams::from([("idle".into(), Vec::new()), ("k".into(), every_kind)]);
        assert_eq!(wrap("cpu", "1.0", &params, b"a\0b"), FORMAT_2);
        assert_eq!(open(FORMAT_2), Ok(Contents { origin: ORIGIN, params, binary: b"a\0b" }));
    }

    #[test]
    fn every_truncation_and_every_flipped_bit_is_caught() {
        for stored in [FORMAT_1, FORMAT_2] {
            for length in 1..stored.len() {
                assert!(open(&stored[..length]).unwrap_err().contains("truncated"), "{length}");
            }
            for bit in 0..stored.len() * 8 {
                let mut damaged = stored.to_vec();
                damaged[bit / 8] ^= 1 << (bit % 8);
                assert!(open(&damaged).is_err(), "{bit}");
            }
        }
    }

    #[test]
    fn an_export_whose_magic_is_overwritten_is_not_taken_for_a_bare_binary() {
        let mut damaged = FORMAT_2.to_vec();
        damaged[..16].fill(0);
        assert!(open(&damaged).unwrap_err().contains("damaged"));
        assert_eq!(open(b"\x7fELF").unwrap().binary, b"\x7fELF");
    }
}
