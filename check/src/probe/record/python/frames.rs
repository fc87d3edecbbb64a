//! Reads the current thread's Python frames, without the interpreter's lock.
//!
//! Bindings release that lock around driver calls, and taking it back could deadlock with a lock of
//! theirs. But while a thread is in C, nothing changes its own frames or frees their code, until
//! Python ends. So they are read in place, by the layouts of the releases that are known.

use std::ffi::{CStr, c_int};
use std::hash::{Hash, Hasher};
use std::sync::OnceLock;

use super::abi::Python;

/// Offsets in bytes, from CPython's headers.
struct Layout {
    /// The pointers that lead from a thread's state to its innermost frame.
    innermost: &'static [usize],
    outer: usize,
    code: usize,
    position: Position,
    /// Of the byte that is 3 or more in a frame that stands for C code.
    owner: Option<usize>,
    file: usize,
    name: usize,
    /// Of the characters in an ASCII string, and in any other.
    characters: [usize; 2],
}

/// How a frame says which instruction it is at.
enum Position {
    Index { at: usize, bytes_each: c_int },
    Pointer { at: usize, instructions_in_code: usize },
}

fn layout(version: &str) -> Option<Layout> {
    let old = |position| Layout {
        innermost: &[24],
        outer: 24,
        code: 32,
        position,
        owner: None,
        file: 104,
        name: 112,
        characters: [48, 72],
    };
    let new = |innermost, instructions_in_code, owner| Layout {
        innermost,
        outer: 8,
        code: 0,
        position: Position::Pointer { at: 56, instructions_in_code },
        owner: Some(owner),
        file: 112,
        name: 128,
        characters: [40, 56],
    };
    if version.contains("free-threading") {
        return None;
    }
    Some(match version.strip_prefix("3.")?.split('.').next()? {
        "8" | "9" => old(Position::Index { at: 104, bytes_each: 1 }),
        "10" => old(Position::Index { at: 96, bytes_each: 2 }),
        "11" => Layout { outer: 48, code: 32, characters: [48, 72], ..new(&[56, 8], 184, 69) },
        "12" => new(&[56, 0], 192, 70),
        "13" => new(&[72], 200, 70),
        "14" => new(&[72], 208, 74),
        _ => return None,
    })
}

/// # Safety
///
/// `base` must be a structure that has a `T` at `offset`.
unsafe fn field<T>(base: usize, offset: usize) -> T {
    // SAFETY: the caller vouches for it.
    unsafe { ((base + offset) as *const T).read() }
}

/// The current thread's frames, innermost first.
#[derive(Clone)]
pub struct Frames {
    source: Option<(&'static Python, &'static Layout)>,
    /// The address of the next frame, or zero.
    next: usize,
}

impl Frames {
    pub const NONE: Self = Self { source: None, next: 0 };

    /// # Safety
    ///
    /// No other thread may end Python, and this one may run none, while they are in use.
    #[inline]
    pub(super) unsafe fn of_current_thread(python: &'static Python) -> Self {
        static LAYOUT: OnceLock<Option<Layout>> = OnceLock::new();
        let find = || {
            // SAFETY: the version is a static string.
            let version = unsafe { CStr::from_ptr((python.version)()) };
            layout(version.to_str().ok()?).filter(|_| !python.traces_references)
        };
        let Some(layout) = LAYOUT.get_or_init(find) else { return Self::NONE };
        // SAFETY: each offset is that of a pointer in the thread's state, or in what that leads to.
        let follow = |base, &offset| if base == 0 { 0 } else { unsafe { field(base, offset) } };
        let next = layout.innermost.iter().fold((python.thread_state)(), follow);
        Self { source: Some((python, layout)), next }
    }
}

impl Iterator for Frames {
    type Item = Frame;

    #[inline]
    fn next(&mut self) -> Option<Frame> {
        let (python, layout) = self.source?;
        while self.next != 0 {
            let frame = self.next;
            // SAFETY: this is a live frame, and unless it stands for C code it holds its code object.
            unsafe {
                self.next = field(frame, layout.outer);
                if layout.owner.is_some_and(|owner| field::<u8>(frame, owner) >= 3) {
                    continue;
                }
                // Newer releases keep tags in the low bits.
                let code = field::<usize>(frame, layout.code) & !7;
                let instruction = match layout.position {
                    Position::Index { at, bytes_each } => field::<c_int>(frame, at) * bytes_each,
                    Position::Pointer { at, instructions_in_code } => {
                        field::<usize>(frame, at).wrapping_sub(code + instructions_in_code) as c_int
                    }
                };
                let file = field(code, layout.file);
                let name = field(code, layout.name);
                return Some(Frame { python, layout, code, file, name, instruction });
            }
        }
        None
    }
}

/// A frame of the current thread, which keeps its code alive, as the code does its two strings.
pub struct Frame {
    python: &'static Python,
    layout: &'static Layout,
    code: usize,
    file: usize,
    name: usize,
    instruction: c_int,
}

/// These fields tell it from any other place in the program.
impl Hash for Frame {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        // The products do not wait for each other, as the steps of a hasher do.
        let words = [self.code, self.file, self.name].map(|word| word as u64);
        let factors = [0x9e37_79b9_7f4a_7c15, 0xc2b2_ae3d_27d4_eb4f, 0x1656_67b1_9e37_79f9];
        let products =
            words.into_iter().zip(factors).map(|(word, factor)| word.wrapping_mul(factor));
        state.write_u64(products.fold(self.instruction as u64, u64::wrapping_add));
    }
}

impl Frame {
    pub fn file(&self) -> impl Iterator<Item = u8> {
        self.utf8(self.file)
    }

    pub fn function(&self) -> impl Iterator<Item = u8> {
        self.utf8(self.name)
    }

    pub fn line(&self) -> u32 {
        // SAFETY: the code is alive, and finding the line only reads its table.
        unsafe { (self.python.line_at)(self.code, self.instruction) }.max(0) as u32
    }

    /// The bytes of one of the code's strings, without allocating.
    fn utf8(&self, string: usize) -> impl Iterator<Item = u8> {
        const LENGTH: usize = 16;
        const STATE: usize = 32;
        const IS_COMPACT: u8 = 1 << 5;
        const IS_ASCII: u8 = 1 << 6;
        // SAFETY: the string is alive, and these are fields of its header.
        let (state, length) = unsafe { (field::<u8>(string, STATE), field(string, LENGTH)) };
        let length: usize = if state & IS_COMPACT == 0 { 0 } else { length };
        let start = string + self.layout.characters[usize::from(state & IS_ASCII == 0)];
        (0..length).flat_map(move |index| {
            // SAFETY: a compact string has its characters after its header, as wide as its state says.
            let code_point = unsafe {
                match state >> 2 & 7 {
                    1 => field::<u8>(start, index).into(),
                    2 => field::<u16>(start, 2 * index).into(),
                    _ => field::<u32>(start, 4 * index),
                }
            };
            let character = char::from_u32(code_point).unwrap_or(char::REPLACEMENT_CHARACTER);
            let mut bytes = [0; 4];
            let length = character.encode_utf8(&mut bytes).len();
            bytes.into_iter().take(length)
        })
    }
}
