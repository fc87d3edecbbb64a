//! Images, and the samplers that read them.

use std::marker::PhantomData;

use bytemuck::Pod;
use lastcall_shutdown::{Handle, NodeSpec};

use crate::backend::{Direction, ImageShape, Sampling};
use crate::base::dims::Extents;
use crate::base::handle::{self, common_methods};
use crate::device::reclaim;
use crate::memory::copy::rect::Fitted;
use crate::memory::copy::staged::bytes_of;
use crate::memory::copy::{filled_vec, same_len};
use crate::memory::node::{MemoryNode, Origin};
use crate::memory::region::Region;
use crate::track::Access;
use crate::{
    Context, Coordinates, Dims, Edge, Error, Feature, Filter, PixelFormat, Plain, Queue, Rect,
    Result, Slice, SliceMut,
};

const COPY: &str = "copy an image";

/// Pixels in one, two or three dimensions, laid out as the device likes. `T` is one pixel.
///
/// It is ordered between queues as a buffer is. As a kernel's [argument](crate::Arg) it is OpenCL's
/// `image2d_t` and so on, and CUDA's `cudaSurfaceObject_t`, or with a [`Sampler`] its
/// `cudaTextureObject_t`.
///
/// ```
/// use lastcall::{Channel, PixelFormat, Rect};
///
/// # let queue = lastcall::Runtime::new().default_device()?.open()?.new_queue()?;
/// # if !queue.context()?.device().supports(lastcall::Feature::Images) { return Ok(()) }
/// let mut image = queue.alloc_image::<[u8; 4]>((2, 2), PixelFormat::Rgba(Channel::U8))?;
/// queue.fill_image(&mut image, Rect::new((1, 0), (1, 2)), [9; 4])?;
/// assert_eq!(queue.download_image(&image, image.rect())?, [[0; 4], [9; 4], [0; 4], [9; 4]]);
/// # Ok::<(), lastcall::Error>(())
/// ```
pub struct Image<T: Plain> {
    pub(crate) handle: Handle<MemoryNode>,
    shape: ImageShape,
    pixel: PhantomData<T>,
}

impl<T: Plain> Image<T> {
    /// Its width, height and depth. A dimension that it lacks is 1.
    pub fn size(&self) -> [usize; 3] {
        self.shape.size
    }

    /// The layout of its pixels.
    pub fn format(&self) -> PixelFormat {
        self.shape.format
    }

    /// The rectangle that covers it all.
    pub fn rect(&self) -> Rect {
        Rect::sized(self.size())
    }

    pub(crate) fn region(&self, access: Access) -> Region<'_> {
        whole(&self.handle, access)
    }

    fn fit(&self, rect: Rect) -> Result<Fitted> {
        rect.fit(Some(self.size()))
            .map_err(|reason| Error::invalid(COPY, reason).about(&self.handle))
    }
}

common_methods!(Image<T: Plain>);

/// An image or a sampler has no ranges, so any length stands for all of it.
fn whole(handle: &Handle<MemoryNode>, access: Access) -> Region<'_> {
    Region { handle, offset: 0, bytes: 1, access }
}

/// How a kernel reads an [`Image`] between and beyond its pixels. Clones share it.
///
/// On OpenCL it fills a `sampler_t` parameter. On CUDA it fills none, and turns the `&Image` just
/// before it into a texture. So `(&image, &sampler)` serves both.
#[derive(Clone)]
pub struct Sampler {
    pub(crate) handle: Handle<MemoryNode>,
}

impl Sampler {
    pub(crate) fn region(&self) -> Region<'_> {
        whole(&self.handle, Access::Read)
    }
}

common_methods!(Sampler);

impl Context {
    /// The formats that its two-dimensional images can have. Without [`Feature::Images`] there are none.
    pub fn image_formats(&self) -> Result<Vec<PixelFormat>> {
        const ACTION: &str = "list the formats of images";
        let context = handle::enter(&self.handle, ACTION)?;
        if !context.shared.device.has(Feature::Images) {
            return Ok(Vec::new());
        }
        context.shared.call(ACTION, |driver| driver.image_formats())
    }

    /// Makes a sampler.
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`] without [`Feature::Images`], and [`Error::InvalidArgument`] if the edge
    /// needs other coordinates.
    #[track_caller]
    pub fn new_sampler(
        &self,
        filter: Filter,
        edge: Edge,
        coordinates: Coordinates,
    ) -> Result<Sampler> {
        const ACTION: &str = "make a sampler";
        let context = handle::enter(&self.handle, ACTION)?;
        let shared = &context.shared;
        shared.require(Feature::Images, ACTION)?;
        if matches!(edge, Edge::Repeat | Edge::Mirror) && coordinates != Coordinates::Normalized {
            return Err(Error::invalid(
                ACTION,
                format!("`Edge::{edge:?}` needs normalized coordinates"),
            ));
        }
        let sampling = Sampling { filter, edge, coordinates };
        let raw = shared.call(ACTION, |driver| driver.new_sampler(sampling))?;
        let (spec, origin) = (NodeSpec::new("sampler"), Origin::Sampler(sampling, raw));
        Ok(Sampler { handle: MemoryNode::insert_special(shared, spec, origin, ACTION)? })
    }
}

impl Queue {
    /// Allocates an image whose bytes are zero. It has as many dimensions as `size`.
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`] without [`Feature::Images`] or the format. [`Error::InvalidArgument`]
    /// if `T` has not the size of a pixel, or the image is empty or too large for the device.
    #[track_caller]
    pub fn alloc_image<T: Plain + Pod>(
        &self,
        size: impl Dims,
        format: PixelFormat,
    ) -> Result<Image<T>> {
        const ACTION: &str = "allocate an image";
        let queue = self.enter_uncaptured(ACTION)?;
        let shared = &queue.shared;
        shared.require(Feature::Images, ACTION)?;
        let (shape, bytes) = describe::<T>(Extents::of(size), format)
            .map_err(|reason| Error::invalid(ACTION, reason))?;
        shared.check_allocation(bytes, ACTION)?;
        let spec = NodeSpec::new("image").bytes(bytes as u64);
        reclaim::with_retry(shared, ACTION, bytes, false, |_| {
            let origin = Origin::Image(shared.call(ACTION, |driver| driver.new_image(shape))?);
            let handle = MemoryNode::insert_special(shared, spec.clone(), origin, ACTION)?;
            let mut image = Image { handle, shape, pixel: PhantomData };
            self.fill_image(&mut image, Rect::sized(shape.size), T::zeroed())?;
            Ok(image)
        })
    }

    /// Copies a buffer or a range, which has the pixels without gaps, to a rectangle of an image.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidArgument`] if the rectangle is out of bounds, or has another number of pixels.
    pub fn copy_to_image<'a, T: Plain>(
        &self,
        from: impl Into<Slice<'a, T>>,
        to: &mut Image<T>,
        rect: Rect,
    ) -> Result<()> {
        let (from, rect) = (from.into(), to.fit(rect)?);
        same_len(from.len(), rect.len(), COPY).map_err(|error| error.about(&to.handle))?;
        self.copy_pixels(from.region(Access::Read), to.region(Access::Write), rect)
    }

    /// Copies the other way from [`copy_to_image`](Self::copy_to_image).
    pub fn copy_from_image<'a, T: Plain>(
        &self,
        from: &Image<T>,
        rect: Rect,
        to: impl Into<SliceMut<'a, T>>,
    ) -> Result<()> {
        let (to, rect) = (to.into(), from.fit(rect)?);
        to.0.expect_source(rect.len(), COPY)?;
        self.copy_pixels(to.region(), from.region(Access::Read), rect)
    }

    /// Copies `pixels`, which have no gaps, to a rectangle of an image. It waits no more than
    /// [`write_nowait`](Self::write_nowait).
    #[track_caller]
    pub fn write_image<T: Plain>(&self, to: &mut Image<T>, rect: Rect, pixels: &[T]) -> Result<()> {
        let rect = to.fit(rect)?;
        same_len(pixels.len(), rect.len(), COPY).map_err(|error| error.about(&to.handle))?;
        let queue = self.enter_uncaptured(COPY)?;
        let target = to.region(Access::Write).enter(&queue, COPY)?;
        let Origin::Image(image) = &target.memory.origin else { return Ok(()) };
        // The size of a pixel divides that of a chunk, so no piece ends within one.
        let in_pixels = |[x, y, z]: [usize; 3]| [x / size_of::<T>(), y, z];
        queue.write_box(&target, rect.bytes::<T>(), COPY, bytes_of(pixels), |host, piece| {
            let origin =
                std::array::from_fn(|axis| rect.origin[axis] + in_pixels(piece.origin)[axis]);
            // SAFETY: the piece is within the rectangle, and that within the image.
            unsafe { image.copy_host(&queue.raw, host, origin, in_pixels(piece.size)) }
        })
    }

    /// Sets every pixel in a rectangle of an image.
    #[track_caller]
    pub fn fill_image<T: Plain>(&self, to: &mut Image<T>, rect: Rect, pixel: T) -> Result<()> {
        let _queue = self.enter(COPY)?;
        let pixels = self.alloc_with(to.fit(rect)?.len(), |pixels| self.fill(pixels, pixel))?;
        self.copy_to_image(&pixels, to, rect)
    }

    /// Returns the pixels in a rectangle of an image. It blocks as [`read`](Self::read) does.
    #[track_caller]
    pub fn download_image<T: Plain>(&self, from: &Image<T>, rect: Rect) -> Result<Vec<T>> {
        let rect = from.fit(rect)?;
        let queue = self.enter_uncaptured(COPY)?;
        let source = from.region(Access::Read).enter(&queue, COPY)?;
        let (Origin::Image(image), 1..) = (&source.memory.origin, rect.len()) else {
            return Ok(Vec::new());
        };
        // SAFETY: the rectangle is within the image, and the copy fills the vector before this returns.
        unsafe {
            filled_vec(rect.len(), |host| {
                queue.run_copy(COPY, source.usage(), |_, queue| {
                    image.copy_host(queue, host, rect.origin, rect.size)
                })
            })
        }
    }

    /// Copies to whichever of the two is written. `pixels` must be as long as the rectangle.
    fn copy_pixels(&self, pixels: Region<'_>, image: Region<'_>, rect: Fitted) -> Result<()> {
        let queue = self.enter(COPY)?;
        let (buffer, target) = (pixels.enter(&queue, COPY)?, image.enter(&queue, COPY)?);
        let (Some(start), Origin::Image(raw)) = (buffer.start(), &target.memory.origin) else {
            return Ok(());
        };
        let direction = match image.access {
            Access::Write => Direction::In,
            Access::Read => Direction::Out,
        };
        // SAFETY: the rectangle is within the image, and the region has its pixels and is not empty.
        let copied = queue.submit(COPY, &[buffer.usage(), target.usage()], |_, queue| unsafe {
            raw.copy(queue, direction, start, rect.origin, rect.size)
        });
        copied.map_err(|error| error.about(image.handle))
    }
}

/// The shape of an image, and its size in bytes.
fn describe<T>(extents: Extents, format: PixelFormat) -> Result<(ImageShape, usize), String> {
    let (size, given, wanted) = (extents.sizes()?, size_of::<T>(), format.bytes());
    if given != wanted {
        return Err(format!("a pixel of {format:?} has {wanted} byte(s), and the type {given}"));
    }
    match size.into_iter().try_fold(wanted, usize::checked_mul) {
        Some(bytes @ 1..) => {
            Ok((ImageShape { format, dimensions: extents.dimensions(), size }, bytes))
        }
        _ => Err(format!("no image has the size {size:?}")),
    }
}
