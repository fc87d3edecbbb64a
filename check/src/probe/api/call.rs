//! One call of the program's on its way to the driver.
//!
//! The pointers in a call are followed only as far as the driver itself would. The methods that do
//! so rest on the [`Signature`] being right, and on the program's call being valid C.

use std::ffi::{CStr, c_char};
use std::slice;

use super::functions::Function;
use super::{Api, Arg, Effect, Kind, Name, Signature};
use crate::probe::thunk::Arguments;

pub struct Call<'a> {
    /// The number of the function's thunk.
    pub number: u16,
    pub signature: &'static Signature,
    pub args: &'a mut Arguments,
    /// Whether the call comes too late to matter, and is to succeed without the driver.
    pub is_moot: bool,
    pub(crate) function: &'static Function,
}

impl Call<'_> {
    #[inline]
    pub fn name(&self) -> Name {
        self.function.name
    }

    #[inline]
    pub fn api(&self) -> Api {
        self.signature.api
    }

    #[inline]
    pub fn return_address(&self) -> usize {
        self.args.caller.return_address
    }

    /// Hands the call to the driver, and keeps track of nothing.
    #[inline]
    pub fn pass_on(&self) -> usize {
        // SAFETY: these are the arguments that the caller meant for this function.
        unsafe { self.args.pass_to(self.function.real()) }
    }

    /// Answers with `code` in the driver's place.
    pub fn answer(&self, code: i32) -> usize {
        if !self.signature.returns_pointer {
            return code as u32 as usize;
        }
        if let Some(status) = self.find(Arg::Status).filter(|&status| status != 0) {
            // SAFETY: this is the call's `errcode_ret`.
            unsafe { (status as *mut i32).write(code) };
        }
        0
    }

    #[inline]
    pub fn succeeded(&self, result: usize) -> bool {
        if self.signature.returns_pointer { result != 0 } else { result as u32 == 0 }
    }

    #[inline]
    pub fn position(&self, role: Arg) -> Option<usize> {
        self.signature.args.iter().position(|&arg| arg == role)
    }

    #[inline]
    pub fn find(&self, role: Arg) -> Option<usize> {
        self.position(role).map(|index| self.args[index])
    }

    /// The word that argument `index` points to, unless that is null.
    #[inline]
    pub fn pointee(&self, index: usize) -> Option<usize> {
        let pointer = self.args[index] as *const usize;
        // SAFETY: the driver reads the same word, or has just written it.
        (!pointer.is_null()).then(|| unsafe { pointer.read_unaligned() })
    }

    /// The handle that a successful call has written to its [`Arg::Out`], unless that is null.
    #[inline]
    pub fn made(&self) -> Option<usize> {
        self.pointee(self.position(Arg::Out)?).filter(|&handle| handle != 0)
    }

    /// The array in argument `index`, which has `length` handles.
    #[inline]
    pub fn array(&self, index: usize, length: usize) -> &[usize] {
        let first = self.args[index] as *const usize;
        if first.is_null() || !first.is_aligned() {
            return &[];
        }
        // SAFETY: the driver reads or writes the same array.
        unsafe { slice::from_raw_parts(first, length) }
    }

    /// The name that a successful lookup was given.
    pub(super) fn looked_up_name(&self) -> Option<&str> {
        let name = self.find(Arg::Name).filter(|&name| name != 0)?;
        // SAFETY: the driver has just found a function by this string.
        unsafe { CStr::from_ptr(name as *const c_char) }.to_str().ok()
    }

    /// Every handle that the call is given, except null ones.
    #[inline]
    pub fn handles(&self) -> impl Iterator<Item = (Kind, usize)> {
        let of_argument = |(index, arg): (usize, &Arg)| match *arg {
            Arg::Handle(kind) | Arg::Work(kind) => Some((kind, slice::from_ref(&self.args[index]))),
            Arg::Handles(kind) => {
                Some((kind, self.array(index, self.args[index - 1] as u32 as usize)))
            }
            _ => None,
        };
        let lists = self.signature.args.iter().enumerate().filter_map(of_argument);
        lists
            .flat_map(|(kind, list)| list.iter().map(move |&handle| (kind, handle)))
            .filter(|&(_, handle)| handle != 0)
    }

    /// The status that the call gave, if it is an error. "Not ready" is an answer, and no error.
    pub fn error(&self, result: usize) -> Option<i32> {
        let code = match self.signature.returns_pointer {
            // These return nothing.
            _ if self.name().text.starts_with("clSVMFree") => 0,
            true if result != 0 || self.signature.effect.is_lookup() => 0,
            true => match self.find(Arg::Status).filter(|&status| status != 0) {
                // SAFETY: this is the call's `errcode_ret`.
                Some(status) => unsafe { *(status as *const i32) },
                None => return Some(0),
            },
            false => result as i32,
        };
        (code != 0 && Some(code) != self.api().model().not_ready_code()).then_some(code)
    }

    /// Whether OpenCL forbids this call in a callback.
    pub fn blocks(&self) -> bool {
        match self.signature.effect {
            Effect::Wait | Effect::Create(Kind::ClContext | Kind::ClQueue) => true,
            _ => {
                self.find(Arg::Blocking).is_some_and(|flag| flag as u32 != 0)
                    || self.find(Arg::Notify) == Some(0)
            }
        }
    }
}
