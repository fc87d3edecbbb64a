//! The arguments of a launch.

use std::fmt;
use std::marker::PhantomData;

use smallvec::SmallVec;

use self::sealed::Described;
use crate::backend::INLINE_ARGS;
use crate::memory::region::Region;
use crate::track::Access;
use crate::{Buffer, Image, Plain, Sampler, Slice, SliceMut, View};

/// One argument of a kernel.
///
/// | Argument | The kernel gets |
/// |---|---|
/// | `&Buffer<T>`, `&View<T>`, [`Slice`], `&SliceMut<T>` | a pointer that it only reads through |
/// | `&mut Buffer<T>`, [`SliceMut`], `&mut SliceMut<T>` | a pointer that it may write through |
/// | [`Nullable`] | one of those, or a null pointer |
/// | `&Image<T>`, `&mut Image<T>`, `&Sampler` | see [`Image`] and [`Sampler`] |
/// | any [`Plain`] value | a copy |
/// | [`Local`] | memory that a group shares |
///
/// An empty buffer or range is a null pointer. On OpenCL some ranges are copied out for each launch,
/// and back if they are written: see [`Device::slice_alignment`](crate::Device::slice_alignment).
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be a kernel's argument",
    note = "borrow a buffer, view or image: `&data` if the kernel reads it, `&mut data` if it writes",
    note = "put an `Option` of a buffer in `lastcall::Nullable`",
    note = "a value must be `lastcall::Plain`, as numbers and `bytemuck::Pod` types are"
)]
pub trait Arg: sealed::Arg {}

/// All arguments of a kernel: a tuple of up to 16 [`Arg`]s, or an [`ArgList`] of any number.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is no list of a kernel's arguments",
    note = "write a tuple; one argument needs a comma, as in `(&mut data,)`"
)]
pub trait Args: sealed::Args {}

mod sealed {
    pub trait Arg {
        fn describe(&self) -> Described<'_>;
    }

    /// An argument that is a pointer.
    pub trait Pointer: Arg {}

    pub trait Args {
        /// Calls `visit` with each argument and its position, until that fails. For a tuple it
        /// is no loop, so all that depends on an argument's type is settled at compile time.
        fn visit<'a, Error>(
            &'a self,
            visit: impl FnMut(usize, Described<'a>) -> Result<(), Error>,
        ) -> Result<(), Error>;
        /// A list with an item for each argument.
        fn one_each<T>(&self, item: impl Fn() -> T) -> impl AsMut<[T]>;
    }

    #[derive(Clone, Copy)]
    #[allow(missing_debug_implementations, reason = "no other crate can name it")]
    pub struct Described<'a>(pub(crate) super::Kind<'a>);
}

#[derive(Clone, Copy)]
pub(crate) enum Kind<'a> {
    /// A buffer or an image.
    Memory(Region<'a>),
    Null,
    Sampler(Region<'a>),
    /// Valid for `'a`. Not a slice, since some of the bytes may be padding.
    Value(*const u8, usize),
    Local(usize),
}

/// Memory that the threads of a group share: OpenCL's `local`, CUDA's dynamic `__shared__`.
///
/// On OpenCL it fills a `local` pointer parameter. On CUDA it fills no parameter, and all of a
/// launch's make up the `extern __shared__` array. So one argument list can serve both.
#[derive(Clone, Copy, Debug)]
pub struct Local<T> {
    len: usize,
    element: PhantomData<fn() -> T>,
}

impl<T> Local<T> {
    /// Room for `len` elements in each group.
    pub fn new(len: usize) -> Self {
        Self { len, element: PhantomData }
    }
}

/// A buffer or a range that may be absent, and is then a null pointer.
///
/// ```no_run
/// # use lastcall::*;
/// # fn run(queue: &Queue, kernel: &Kernel, data: &mut Buffer<f32>, bias: Option<Buffer<f32>>) -> Result<()> {
/// // SAFETY: the kernel takes two buffers, and checks the second for null.
/// unsafe { queue.launch(kernel, Grid::threads(64), (data, Nullable(bias.as_ref()))) }
/// # }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Nullable<A>(pub Option<A>);

macro_rules! arg {
    ($($(#[$attribute:meta])? [$($generics:tt)*] $type:ty, $this:ident => $kind:expr;)*) => {$(
        $(#[$attribute])?
        impl<$($generics)*> Arg for $type {}

        impl<$($generics)*> sealed::Arg for $type {
            #[inline]
            fn describe(&self) -> Described<'_> {
                let $this = self;
                Described($kind)
            }
        }
    )*};
}

macro_rules! pointers {
    ($($type:ty, $this:ident => $region:expr;)*) => {$(
        arg! { [T: Plain] $type, $this => Kind::Memory($region); }

        impl<T: Plain> sealed::Pointer for $type {}
    )*};
}

pointers! {
    &Buffer<T>, buffer => Slice::from(*buffer).region(Access::Read);
    &mut Buffer<T>, buffer => Slice::from(&**buffer).region(Access::Write);
    &View<T>, view => Slice::from(*view).region(Access::Read);
    Slice<'_, T>, slice => slice.region(Access::Read);
    SliceMut<'_, T>, slice => slice.region();
    &SliceMut<'_, T>, slice => slice.0.region(Access::Read);
    &mut SliceMut<'_, T>, slice => slice.region();
}

arg! {
    #[diagnostic::do_not_recommend]
    [T: Plain] T, value => Kind::Value(std::ptr::from_ref(value).cast(), size_of::<T>());
    [T] Local<T>, local => Kind::Local(local.len.saturating_mul(size_of::<T>()));
    [A: sealed::Pointer] Nullable<A>, it => it.0.as_ref().map_or(Kind::Null, |it| it.describe().0);
    [T: Plain] &Image<T>, image => Kind::Memory(image.region(Access::Read));
    [T: Plain] &mut Image<T>, image => Kind::Memory(image.region(Access::Write));
    [] &Sampler, sampler => Kind::Sampler(sampler.region());
}

macro_rules! tuples {
    () => {
        tuples!(@one);
    };
    ($first:ident $($rest:ident)*) => {
        tuples!(@one $first $($rest)*);
        tuples!($($rest)*);
    };
    (@one $($name:ident)*) => {
        impl<$($name: Arg),*> Args for ($($name,)*) {}

        impl<$($name: Arg),*> sealed::Args for ($($name,)*) {
            #[inline(always)]
            #[allow(non_snake_case, unused, reason = "the empty tuple")]
            fn visit<'a, Error>(
                &'a self,
                mut visit: impl FnMut(usize, Described<'a>) -> Result<(), Error>,
            ) -> Result<(), Error> {
                let (($($name,)*), mut position) = (self, 0);
                $(
                    visit(position, $name.describe())?;
                    position += 1;
                )*
                Ok(())
            }

            #[inline]
            fn one_each<T>(&self, item: impl Fn() -> T) -> impl AsMut<[T]> {
                [$(stringify!($name)),*].map(|_: &str| item())
            }
        }
    };
}
tuples!(A B C D E F G H I J K L M N O P);

/// Arguments that are put together at run time. A `&mut ArgList` can be launched many times.
///
/// ```no_run
/// # fn run(queue: &lastcall::Queue, kernel: &lastcall::Kernel) -> lastcall::Result<()> {
/// let mut data = queue.alloc_zeroed::<f32>(64)?;
/// let mut args = lastcall::ArgList::new();
/// args.push(&mut data).push(64u32);
/// // SAFETY: the kernel takes a buffer and its length.
/// unsafe { queue.launch(kernel, lastcall::Grid::threads(64), args) }
/// # }
/// ```
#[derive(Default)]
pub struct ArgList<'a> {
    args: Vec<Box<dyn sealed::Arg + 'a>>,
}

impl<'a> ArgList<'a> {
    /// An empty list.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds the next argument.
    pub fn push(&mut self, arg: impl Arg + 'a) -> &mut Self {
        self.args.push(Box::new(arg));
        self
    }
}

impl fmt::Debug for ArgList<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ArgList").field("len", &self.args.len()).finish()
    }
}

impl Args for ArgList<'_> {}

impl sealed::Args for ArgList<'_> {
    fn visit<'a, Error>(
        &'a self,
        mut visit: impl FnMut(usize, Described<'a>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        self.args.iter().enumerate().try_for_each(|(position, arg)| visit(position, arg.describe()))
    }

    fn one_each<T>(&self, item: impl Fn() -> T) -> impl AsMut<[T]> {
        self.args.iter().map(|_| item()).collect::<SmallVec<[_; INLINE_ARGS]>>()
    }
}

impl Args for &mut ArgList<'_> {}

impl sealed::Args for &mut ArgList<'_> {
    fn visit<'a, Error>(
        &'a self,
        visit: impl FnMut(usize, Described<'a>) -> Result<(), Error>,
    ) -> Result<(), Error> {
        ArgList::visit(self, visit)
    }

    fn one_each<T>(&self, item: impl Fn() -> T) -> impl AsMut<[T]> {
        ArgList::one_each(self, item)
    }
}
