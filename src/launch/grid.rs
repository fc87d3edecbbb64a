//! How many threads a launch runs, and in what groups.

use crate::backend::{DeviceInfo, Feature, KernelInfo, Shape};
use crate::base::dims::{Dims, Extents};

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
/// let second_half = Grid::exact(500).offset(500);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid {
    count: Extents,
    group: Group,
    offset: Option<Extents>,
    cluster: Option<Extents>,
    is_cooperative: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Group {
    /// The grid counts groups of this size. With the others it counts threads.
    Given(Extents),
    Any,
    Dividing,
}

impl Grid {
    /// At least this many threads, in groups of a size that suits the kernel.
    ///
    /// The count is rounded up to whole groups, so the kernel must check its bounds.
    #[inline]
    pub fn threads(count: impl Dims) -> Self {
        Self::new(Extents::of(count), Group::Any)
    }

    /// Exactly this many threads, as OpenCL's global size is, so the kernel need not check its bounds.
    ///
    /// The groups must divide the count, so one with only large prime factors runs slowly.
    #[inline]
    pub fn exact(count: impl Dims) -> Self {
        Self::new(Extents::of(count), Group::Dividing)
    }

    /// Exactly `count` groups (CUDA's blocks) of `size` threads.
    #[inline]
    pub fn groups(count: impl Dims, size: impl Dims) -> Self {
        Self::new(Extents::of(count), Group::Given(Extents::of(size)))
    }

    /// Makes the threads' global ids start at `offset`. It needs [`Feature::Offsets`], as on OpenCL.
    #[inline]
    #[must_use]
    pub fn offset(self, offset: impl Dims) -> Self {
        Self { offset: Some(Extents::of(offset)), ..self }
    }

    /// Runs all groups at once, so that they can wait for each other. It needs
    /// [`Feature::Cooperative`], and no more groups than [fit](crate::Kernel::occupancy).
    #[inline]
    #[must_use]
    pub fn cooperative(self) -> Self {
        Self { is_cooperative: true, ..self }
    }

    /// Runs the groups in clusters of this many, which must divide their count. It needs
    /// [`Feature::Clusters`].
    #[inline]
    #[must_use]
    pub fn clusters(self, size: impl Dims) -> Self {
        Self { cluster: Some(Extents::of(size)), ..self }
    }

    #[inline]
    fn new(count: Extents, group: Group) -> Self {
        Self { count, group, offset: None, cluster: None, is_cooperative: false }
    }

    /// Calls `require` with each feature that it needs.
    #[inline(always)]
    pub(crate) fn needs<E>(&self, require: impl Fn(Feature) -> Result<(), E>) -> Result<(), E> {
        if self.offset.is_some() {
            require(Feature::Offsets)?;
        }
        if self.is_cooperative {
            require(Feature::Cooperative)?;
        }
        if self.cluster.is_some() {
            require(Feature::Clusters)?;
        }
        Ok(())
    }

    /// Fits the grid to a kernel and a device. If it is empty, `shape` is left alone.
    #[inline(always)]
    pub(crate) fn fit(
        &self,
        kernel: &KernelInfo,
        device: &DeviceInfo,
        shape: &mut Shape,
    ) -> Result<(), String> {
        let count = self.count.sizes()?;
        let (groups, group) = match self.group {
            Group::Given(group) => (count, group.sizes()?),
            Group::Dividing => divide(count, kernel, device)?,
            Group::Any => {
                let group = kernel.required_group.unwrap_or_else(|| choose(count, kernel, device));
                (std::array::from_fn(|axis| groups_for(count[axis], group[axis])), group)
            }
        };
        if has_zero(groups) {
            return Ok(());
        }
        let threads = product(1, group).unwrap_or(usize::MAX);
        if has_zero(group)
            || threads > kernel.refuse_groups_above
            || exceeds(group, device.max_group)
        {
            return Err(describe_size(group, kernel, device));
        }
        if let Some(required) = kernel.required_group.filter(|&required| required != group) {
            return Err(describe_requirement(required, group));
        }
        if product(threads, groups).is_none() || exceeds(groups, device.max_groups) {
            return Err(describe_count(groups, device));
        }
        let used = match self.group {
            Group::Given(group) => group.dimensions(),
            _ if group[2] > 1 => 3,
            _ => 1 + u32::from(group[1] > 1),
        };
        shape.dimensions = self.count.dimensions().max(used);
        (shape.groups, shape.group) = (groups, group);
        shape.extras.is_cooperative = self.is_cooperative;
        if let Some(offset) = self.offset {
            shape.dimensions = shape.dimensions.max(offset.dimensions());
            shape.extras.offset = Some(fit_offset(offset, shape.groups, shape.group)?);
        }
        if let Some(cluster) = self.cluster {
            shape.extras.cluster = Some(fit_cluster(cluster, shape.groups)?);
        }
        Ok(())
    }
}

#[cold]
fn describe_size(group: [usize; 3], kernel: &KernelInfo, device: &DeviceInfo) -> String {
    if has_zero(group) {
        return format!("a group of {group:?} has no thread");
    }
    format!(
        "a group of {group:?} is too large: the kernel allows {} threads, and the device {:?}",
        kernel.refuse_groups_above, device.max_group
    )
}

#[cold]
fn describe_requirement(required: [usize; 3], group: [usize; 3]) -> String {
    format!("the kernel requires a group of {required:?}, not {group:?}")
}

#[cold]
fn describe_count(groups: [usize; 3], device: &DeviceInfo) -> String {
    format!("{groups:?} groups are too many: the device allows {:?}", device.max_groups)
}

fn fit_offset(
    offset: Extents,
    groups: [usize; 3],
    group: [usize; 3],
) -> Result<[usize; 3], String> {
    let offset = offset.place()?;
    if (0..3).any(|axis| offset[axis].checked_add(groups[axis] * group[axis]).is_none()) {
        return Err(format!("the ids overflow after an offset of {offset:?}"));
    }
    Ok(offset)
}

fn fit_cluster(cluster: Extents, groups: [usize; 3]) -> Result<[u32; 3], String> {
    let cluster = cluster.sizes()?;
    if (0..3).any(|axis| !groups[axis].is_multiple_of(cluster[axis])) {
        return Err(format!("clusters of {cluster:?} do not divide {groups:?} groups"));
    }
    // None is larger than a count of groups, and those fit in 32 bits.
    Ok(cluster.map(|size| size as u32))
}

/// The groups, and their size, that make exactly `count` threads.
fn divide(
    count: [usize; 3],
    kernel: &KernelInfo,
    device: &DeviceInfo,
) -> Result<([usize; 3], [usize; 3]), String> {
    let group = kernel.required_group.unwrap_or_else(|| {
        let mut budget = kernel.max_group_threads.clamp(1, PREFERRED_GROUP);
        std::array::from_fn(|axis| {
            let most = budget.min(device.max_group[axis]).min(count[axis]);
            let size = (1..=most).rfind(|&size| count[axis].is_multiple_of(size)).unwrap_or(1);
            budget /= size;
            size
        })
    });
    if (0..3).any(|axis| !count[axis].is_multiple_of(group[axis])) {
        return Err(format!(
            "the kernel requires a group of {group:?}, which does not divide {count:?}"
        ));
    }
    Ok((std::array::from_fn(|axis| count[axis] / group[axis]), group))
}

/// A division takes as long as all the checks, and chosen sizes are powers of two.
#[inline(always)]
fn groups_for(threads: usize, size: usize) -> usize {
    match size.is_power_of_two() {
        true => (threads >> size.trailing_zeros()) + usize::from(threads & (size - 1) != 0),
        false => threads.div_ceil(size),
    }
}

#[inline(always)]
fn has_zero([x, y, z]: [usize; 3]) -> bool {
    x == 0 || y == 0 || z == 0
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
