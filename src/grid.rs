//! How many threads a launch runs, and in what groups.

use crate::backend::{DeviceInfo, KernelInfo, Shape};

/// The group size that [`Grid::threads`] aims for: it keeps every current GPU busy.
const PREFERRED_GROUP: usize = 256;
/// In more dimensions, how many of a group's threads lie side by side, for whole cache lines.
const PREFERRED_ROW: usize = 32;

/// The threads of a launch, in up to three dimensions. A grid with no thread launches nothing.
///
/// ```
/// use lastcall::Grid;
///
/// let line = Grid::threads(1_000_000);
/// let image = Grid::threads((1920, 1080));
/// let tiles = Grid::groups([120, 68], [16, 16]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    count: Extents,
    group: Option<Extents>,
}

impl Grid {
    /// At least this many threads, in groups of a size that suits the kernel.
    ///
    /// The count is rounded up to whole groups, so the kernel must check its bounds.
    #[inline]
    pub fn threads(count: impl Dims) -> Self {
        Self { count: count.extents(), group: None }
    }

    /// Exactly `count` groups (CUDA's blocks) of `size` threads.
    #[inline]
    pub fn groups(count: impl Dims, size: impl Dims) -> Self {
        Self { count: count.extents(), group: Some(size.extents()) }
    }

    /// Fits the grid to a kernel and a device. Returns `None` if it is empty.
    #[inline(always)]
    pub(crate) fn fit(
        &self,
        kernel: &KernelInfo,
        device: &DeviceInfo,
    ) -> Result<Option<Shape>, String> {
        let sizes =
            |extents: Extents| extents.sizes.ok_or("a size of the grid is negative or too large");
        let count = sizes(self.count)?;
        let (groups, group) = match self.group {
            Some(group) => (count, sizes(group)?),
            None => {
                let group = kernel.required_group.unwrap_or_else(|| choose(count, kernel, device));
                (std::array::from_fn(|axis| count[axis].div_ceil(group[axis])), group)
            }
        };
        if groups.contains(&0) {
            return Ok(None);
        }
        if group.contains(&0) {
            return Err(format!("a group of {group:?} has no thread"));
        }
        let threads = product(1, group).unwrap_or(usize::MAX);
        if threads > kernel.max_group_threads || exceeds(group, device.max_group) {
            return Err(format!(
                "a group of {group:?} is too large: the kernel allows {} threads, and the device {:?}",
                kernel.max_group_threads, device.max_group
            ));
        }
        if let Some(required) = kernel.required_group.filter(|&required| required != group) {
            return Err(format!("the kernel requires a group of {required:?}, not {group:?}"));
        }
        if product(threads, groups).is_none() || exceeds(groups, device.max_groups) {
            let most = device.max_groups;
            return Err(format!("{groups:?} groups are too many: the device allows {most:?}"));
        }
        let used = if group[2] > 1 { 3 } else { 1 + u32::from(group[1] > 1) };
        let given = self.count.dimensions.max(self.group.map_or(1, |it| it.dimensions));
        Ok(Some(Shape { dimensions: given.max(used), groups, group }))
    }
}

#[inline(always)]
fn product(first: usize, [x, y, z]: [usize; 3]) -> Option<usize> {
    first.checked_mul(x)?.checked_mul(y)?.checked_mul(z)
}

#[inline(always)]
fn exceeds([x, y, z]: [usize; 3], limits: [usize; 3]) -> bool {
    x > limits[0] || y > limits[1] || z > limits[2]
}

/// Sizes are powers of two, since some drivers compile a kernel anew for each that they meet.
#[inline]
fn choose(count: [usize; 3], kernel: &KernelInfo, device: &DeviceInfo) -> [usize; 3] {
    let floor = |limit: usize| 1 << limit.max(1).ilog2();
    let mut budget = floor(kernel.max_group_threads.min(PREFERRED_GROUP));
    let wanted: [usize; 3] = std::array::from_fn(|axis| {
        count[axis].min(budget).next_power_of_two().min(floor(device.max_group[axis]))
    });
    // The first axis is served first up to a row, then the others, and then it gets the rest.
    let row = wanted[0].min(PREFERRED_ROW);
    budget >>= row.ilog2();
    let y = wanted[1].min(budget);
    budget >>= y.ilog2();
    let z = wanted[2].min(budget);
    budget >>= z.ilog2();
    [wanted[0].min(row * budget), y, z]
}

/// Sizes in one, two or three dimensions: an integer, or a tuple or array of them.
pub trait Dims: sealed::Dims {}

use sealed::Extents;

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
