//! Reads the current thread's Python frames, without the interpreter's lock.
//!
//! Bindings release that lock around driver calls, and taking it back could deadlock with a lock of
//! theirs. But while a thread is in C, nothing changes its own frames or frees their code, until
//! Python ends. So they are read in place, by the layouts of the releases that are known.

use std::ffi::{CStr, c_char, c_int};
use std::{iter, mem};

use lastcall_protect::inject::Image;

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

pub struct Interpreter {
    layout: Layout,
    is_initialized: extern "C" fn() -> c_int,
    thread_state: extern "C" fn() -> usize,
    line_at: unsafe extern "C" fn(usize, c_int) -> c_int,
}

/// A frame of the current thread. Its fields tell it from any other place in the program.
#[derive(Hash)]
pub struct Frame {
    code: usize,
    file: usize,
    name: usize,
    instruction: c_int,
}

/// # Safety
///
/// `base` must be a structure that has a `T` at `offset`.
unsafe fn field<T>(base: usize, offset: usize) -> T {
    // SAFETY: the caller vouches for it.
    unsafe { ((base + offset) as *const T).read() }
}

impl Interpreter {
    pub fn find() -> Option<Self> {
        Image::find(|image| {
            // Builds that trace references have longer objects.
            if image.defines("PyModule_Create2TraceRefs") {
                return None;
            }
            // SAFETY: these are the types that Python's headers give the functions, and the version
            // is a static string.
            unsafe {
                type Version = extern "C" fn() -> *const c_char;
                let version = mem::transmute::<usize, Version>(image.function("Py_GetVersion")?);
                Some(Self {
                    layout: layout(CStr::from_ptr(version()).to_str().ok()?)?,
                    is_initialized: mem::transmute_copy(&image.function("Py_IsInitialized")?),
                    thread_state: mem::transmute_copy(
                        &image.function("PyGILState_GetThisThreadState")?,
                    ),
                    line_at: mem::transmute_copy(&image.function("PyCode_Addr2Line")?),
                })
            }
        })
    }

    /// The current thread's frames, innermost first.
    ///
    /// # Safety
    ///
    /// No other thread may end Python while they are in use.
    pub unsafe fn frames(&self) -> impl Iterator<Item = Frame> {
        let layout = &self.layout;
        let follow = |base: usize, offset: &usize| {
            // SAFETY: the offset is that of a pointer in the thread's state, or in a live frame.
            (base != 0).then(|| unsafe { field::<usize>(base, *offset) }).filter(|&it| it != 0)
        };
        let state = if (self.is_initialized)() == 0 { 0 } else { (self.thread_state)() };
        let innermost = layout.innermost.iter().try_fold(state, follow);
        let frames = iter::successors(innermost, move |&frame| follow(frame, &layout.outer));
        // SAFETY: each is a live frame, and unless it stands for C code it holds its code object.
        frames.filter_map(move |frame| unsafe {
            if layout.owner.is_some_and(|owner| field::<u8>(frame, owner) >= 3) {
                return None;
            }
            // Newer releases keep tags in the low bits.
            let code = field::<usize>(frame, layout.code) & !7;
            let instruction = match layout.position {
                Position::Index { at, bytes_each } => field::<c_int>(frame, at) * bytes_each,
                Position::Pointer { at, instructions_in_code } => {
                    field::<usize>(frame, at).wrapping_sub(code + instructions_in_code) as c_int
                }
            };
            Some(Frame {
                code,
                file: field(code, layout.file),
                name: field(code, layout.name),
                instruction,
            })
        })
    }

    /// The frame's file, function and line.
    ///
    /// # Safety
    ///
    /// As for [`Self::frames`], which has just given it.
    pub unsafe fn describe(&self, frame: &Frame) -> (String, String, u32) {
        // SAFETY: the frame keeps its code alive, and the code its two strings. Finding the line only
        // reads the code's table.
        unsafe {
            let line = (self.line_at)(frame.code, frame.instruction);
            (self.text(frame.file), self.text(frame.name), line.max(0) as u32)
        }
    }

    /// # Safety
    ///
    /// `string` must be a live `str`.
    unsafe fn text(&self, string: usize) -> String {
        const LENGTH: usize = 16;
        const STATE: usize = 32;
        const IS_COMPACT: u8 = 1 << 5;
        const IS_ASCII: u8 = 1 << 6;
        // SAFETY: a compact string has its characters after its header, each as wide as its state says.
        unsafe {
            let state = field::<u8>(string, STATE);
            let length = if state & IS_COMPACT == 0 { 0 } else { field(string, LENGTH) };
            let start = string + self.layout.characters[usize::from(state & IS_ASCII == 0)];
            let code_point = |index: usize| match state >> 2 & 7 {
                1 => field::<u8>(start, index).into(),
                2 => field::<u16>(start, 2 * index).into(),
                _ => field::<u32>(start, 4 * index),
            };
            let character = |index| char::from_u32(code_point(index));
            (0..length)
                .map(|index| character(index).unwrap_or(char::REPLACEMENT_CHARACTER))
                .collect()
        }
    }
}
