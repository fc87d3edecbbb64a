//! One call of the program's on its way to the driver.
//!
//! The pointers in a call are followed only as far as the driver itself would. The methods that do
//! so rest on the [`Signature`] being right, and on the program's call being valid C.

use std::ffi::{CStr, c_char};
use std::slice;

use super::api::Api;
use super::kind::Kind;
use super::objects::Made;
use super::signature::{Arg, Effect, Returns, Signature};
use crate::ledger::Site;
use crate::probe::thunk::Arguments;

/// What `check` wants to be told again if a command or callback is found unfinished.
pub type Note = Site;

pub struct Call<'a> {
    /// The number of the function's thunk.
    pub number: u16,
    pub signature: &'static Signature,
    pub args: &'a mut Arguments,
    /// The address of the driver's function.
    pub real: usize,
}

impl Call<'_> {
    /// The function's name as the vendor's manual has it.
    #[inline]
    pub fn name(&self) -> &'static str {
        self.signature.base_name
    }

    #[inline]
    pub fn api(&self) -> &'static Api {
        self.signature.api
    }

    #[inline]
    pub fn effect(&self) -> Effect {
        self.signature.effect
    }

    /// Hands the call to the driver, and keeps track of nothing.
    #[inline]
    pub fn pass_on(&self) -> usize {
        // SAFETY: these are the arguments that the caller meant for this function.
        unsafe { self.args.pass_to(self.real) }
    }

    /// Answers with `code` in the driver's place.
    pub fn answer(&self, code: i32) -> usize {
        if self.signature.returns != Returns::Pointer {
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
        match self.signature.returns {
            Returns::Status => result as u32 == 0,
            Returns::Pointer => result != 0,
            Returns::Nothing => true,
        }
    }

    /// The status that the call gave, if it is an error. "Not ready" is an answer, and no error.
    pub fn error(&self, result: usize) -> Option<i32> {
        let code = match self.signature.returns {
            _ if self.succeeded(result) => return None,
            Returns::Pointer if matches!(self.effect(), Effect::Lookup { .. }) => return None,
            Returns::Pointer => match self.find(Arg::Status).filter(|&status| status != 0) {
                // SAFETY: this is the call's `errcode_ret`.
                Some(status) => unsafe { *(status as *const i32) },
                None => 0,
            },
            _ => result as i32,
        };
        (Some(code) != self.api().not_ready_code).then_some(code)
    }

    /// The place of the parameter of this name, which the function's row must have.
    #[inline]
    pub fn index_of(&self, name: &str) -> usize {
        let index = self.signature.parameters.iter().position(|&(it, _)| it == name);
        index.unwrap_or_else(|| panic!("the row of {} has no `{name}`", self.name()))
    }

    /// The argument for the parameter of this name.
    #[inline]
    pub fn arg(&self, name: &str) -> usize {
        self.args[self.index_of(name)]
    }

    /// The place of the first parameter with this role.
    #[inline]
    pub fn position(&self, role: Arg) -> Option<usize> {
        self.signature.parameters.iter().position(|&(_, it)| it == role)
    }

    /// The first argument with this role.
    #[inline]
    pub fn find(&self, role: Arg) -> Option<usize> {
        self.position(role).map(|index| self.args[index])
    }

    /// The queue or stream that the call adds work to.
    #[inline]
    pub fn queue(&self) -> Option<usize> {
        self.signature.queue.map(|index| self.args[index])
    }

    /// The word that the argument of this name points to, unless that is null.
    #[inline]
    pub fn pointee(&self, name: &str) -> Option<usize> {
        read(self.arg(name))
    }

    /// The handle that a successful call has written to the argument with this role, unless it is null.
    #[inline]
    pub fn written(&self, role: Arg) -> Option<usize> {
        read(self.find(role)?).filter(|&handle| handle != 0)
    }

    /// The handle of the object that a successful call has made.
    #[inline]
    pub fn made(&self, result: usize) -> Option<usize> {
        match self.signature.returns {
            Returns::Pointer => Some(result),
            _ => self.written(Arg::Out),
        }
    }

    /// Describes an object that the call has made, as one that has no parent.
    pub fn object(&self, kind: &'static Kind, handle: usize) -> Made {
        let bytes = self.find(Arg::Bytes).unwrap_or(0);
        Made { kind, handle, bytes, parent: None, source: self.handles().next() }
    }

    /// The first `length` words of the array that the argument of this name points to.
    #[inline]
    pub fn array(&self, name: &str, length: usize) -> &[usize] {
        self.array_at(self.index_of(name), length)
    }

    fn array_at(&self, index: usize, length: usize) -> &[usize] {
        let first = self.args[index] as *const usize;
        if first.is_null() || !first.is_aligned() {
            return &[];
        }
        // SAFETY: the driver reads or writes the same array.
        unsafe { slice::from_raw_parts(first, length) }
    }

    /// The name that a successful lookup was given.
    pub fn looked_up_name(&self) -> Option<&str> {
        let name = self.find(Arg::Symbol).filter(|&name| name != 0)?;
        // SAFETY: the driver has just found a function by this string.
        unsafe { CStr::from_ptr(name as *const c_char) }.to_str().ok()
    }

    /// Every handle that the call is given, except null ones.
    #[inline]
    pub fn handles(&self) -> impl Iterator<Item = (&'static Kind, usize)> {
        let of_argument = |&(index, role): &(usize, Arg)| match role {
            Arg::Handle(kind) | Arg::Work(kind) => Some((kind, slice::from_ref(&self.args[index]))),
            Arg::Handles(kind) => {
                Some((kind, self.array_at(index, self.args[index - 1] as u32 as usize)))
            }
            _ => None,
        };
        let lists = self.signature.objects.iter().filter_map(of_argument);
        lists
            .flat_map(|(kind, list)| list.iter().map(move |&handle| (kind, handle)))
            .filter(|&(_, handle)| handle != 0)
    }

    /// Every argument that is an address in an allocation.
    #[inline]
    pub fn addresses(&self) -> impl Iterator<Item = usize> {
        let addresses =
            self.signature.objects.iter().filter(|(_, role)| matches!(role, Arg::Address(_)));
        addresses.map(|&(index, _)| self.args[index])
    }
}

fn read(argument: usize) -> Option<usize> {
    let pointer = argument as *const usize;
    // SAFETY: the driver reads the same word, or has just written it.
    (!pointer.is_null()).then(|| unsafe { pointer.read_unaligned() })
}
