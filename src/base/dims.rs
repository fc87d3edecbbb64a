//! Sizes and places in up to three dimensions.

/// Sizes in one, two or three dimensions: an integer, or a tuple or array of them.
pub trait Dims: sealed::Dims {}

pub(crate) use sealed::Extents;

mod sealed {
    pub trait Dims {
        fn extents(self) -> Extents;
    }

    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Extents {
        pub(super) dimensions: u32,
        /// `None` if one is no `usize`.
        pub(super) sizes: Option<[usize; 3]>,
    }
}

impl Extents {
    #[inline]
    pub(crate) fn of(dims: impl Dims) -> Self {
        dims.extents()
    }

    #[inline]
    pub(crate) fn dimensions(self) -> u32 {
        self.dimensions
    }

    /// A dimension that was not given is 1.
    #[inline]
    pub(crate) fn sizes(self) -> Result<[usize; 3], &'static str> {
        self.sizes.ok_or("a size is negative or too large")
    }

    /// A dimension that was not given is 0.
    pub(crate) fn place(self) -> Result<[usize; 3], &'static str> {
        let mut place = self.sizes.ok_or("a coordinate is negative or too large")?;
        place[self.dimensions as usize..].fill(0);
        Ok(place)
    }
}

#[inline]
fn extents<N: TryInto<usize>>(dimensions: u32, [x, y, z]: [N; 3]) -> Extents {
    let sizes = || Some([x.try_into().ok()?, y.try_into().ok()?, z.try_into().ok()?]);
    Extents { dimensions, sizes: sizes() }
}

macro_rules! dims {
    ($($n:ty),*) => {$(
        dims!(@one $n, 1, x => [x, 1, 1]);
        dims!(@one [$n; 1], 1, [x] => [x, 1, 1]);
        dims!(@one [$n; 2], 2, [x, y] => [x, y, 1]);
        dims!(@one [$n; 3], 3, sizes => sizes);
        dims!(@one ($n, $n), 2, (x, y) => [x, y, 1]);
        dims!(@one ($n, $n, $n), 3, (x, y, z) => [x, y, z]);
    )*};
    (@one $type:ty, $dimensions:literal, $pattern:pat => $sizes:expr) => {
        impl Dims for $type {}

        impl sealed::Dims for $type {
            #[inline]
            fn extents(self) -> Extents {
                let $pattern = self;
                extents($dimensions, $sizes)
            }
        }
    };
}
// `i32` is what a bare literal becomes.
dims!(usize, u32, u64, i32);
