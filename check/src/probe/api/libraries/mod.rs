//! Finds the fronts among the loaded libraries, redirects their functions, and remembers which
//! images are the vendor's.

mod extent;

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, AtomicUsize};

use self::extent::Extent;
use super::{Api, ApiSet, Front, Name, Thread, functions};
use lastcall_protect::inject::{Image, Redirects};

/// The APIs whose libraries are not to be touched.
pub(crate) static LEFT_ALONE: ApiSet = ApiSet::new();

/// The fronts and the vendor's images. Any thread reads them without a lock, and [`scan`] writes.
/// PoCL loads a library for each kernel. Those that find no room have no exit handler to miss.
static ROWS: [Row; 512] = [const { Row::free() }; _];
static ROWS_USED: AtomicUsize = AtomicUsize::new(0);

/// The identities of the images that the last scan saw.
static KNOWN: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());
/// How many images the process had ever loaded by then.
static LOADS: AtomicU64 = AtomicU64::new(0);

struct Row {
    /// Empty in a free row.
    extent: Extent,
    identity: AtomicU64,
    api: AtomicU8,
    is_embedded: AtomicBool,
    is_pinned: AtomicBool,
}

impl Row {
    const fn free() -> Self {
        Self {
            extent: Extent::empty(),
            identity: AtomicU64::new(0),
            api: AtomicU8::new(0),
            is_embedded: AtomicBool::new(false),
            is_pinned: AtomicBool::new(false),
        }
    }

    fn used() -> impl Iterator<Item = &'static Self> {
        ROWS[..ROWS_USED.load(Acquire)].iter().filter(|row| !row.extent.get().is_empty())
    }

    fn holding(address: usize) -> Option<&'static Self> {
        Self::used().find(|row| row.extent.get().contains(&address))
    }

    fn add(image: &Image<'_>, api: Api, is_embedded: bool) {
        let extent = image.extent();
        if Self::holding(extent.start).is_none()
            && let Some(index) = ROWS.iter().position(|row| row.extent.get().is_empty())
        {
            let row = &ROWS[index];
            row.identity.store(identity(image), Relaxed);
            row.api.store(api as u8, Relaxed);
            row.is_embedded.store(is_embedded, Relaxed);
            row.is_pinned.store(false, Relaxed);
            row.extent.fill(extent);
            ROWS_USED.fetch_max(index + 1, Release);
        }
    }

    fn api(&self) -> Api {
        Api::ALL[usize::from(self.api.load(Relaxed))]
    }
}

/// Tells an image from another that is later loaded at the same address.
fn identity(image: &Image<'_>) -> u64 {
    let mut hasher = DefaultHasher::new();
    (image.bias, image.path).hash(&mut hasher);
    hasher.finish()
}

/// The API whose vendor's image holds `address`.
pub(crate) fn vendor_of(address: usize) -> Option<Api> {
    Row::holding(address).filter(|row| !row.is_embedded.load(Relaxed)).map(Row::api)
}

/// The API whose vendor owns a handler that the image at `address` is registering now. An embedded
/// front's handlers are the program's, but for those that it registers during a driver call.
pub(crate) fn owner_of_handler(address: usize) -> Option<Api> {
    let row = Row::holding(address)?;
    let is_inside = || Thread::with(|thread| thread.inside.get().is_some());
    (!row.is_embedded.load(Relaxed) || is_inside()).then(|| row.api())
}

/// Keeps the library that holds `function` loaded for good, since the drain calls it at exit.
pub(crate) fn pin(function: usize) {
    if Row::holding(function).is_some_and(|row| !row.is_pinned.swap(true, Relaxed)) {
        lastcall_shutdown::pin_image(function);
    }
}

pub(super) fn is_pinned(function: usize) -> bool {
    Row::holding(function).is_some_and(|row| row.is_pinned.load(Relaxed))
}

/// Takes in the libraries that were loaded since the last scan, and forgets those that are gone.
/// The first error does not stop it.
pub(crate) fn scan(redirects: &mut Redirects) -> io::Result<()> {
    let loads = Image::find(|image| Some(image.loads)).unwrap_or(0);
    let new_loads = loads.saturating_sub(LOADS.swap(loads, Relaxed));
    if new_loads == 0 {
        return Ok(());
    }
    let mut present = Vec::new();
    Image::each(|image| present.push(identity(image)));
    for row in Row::used().filter(|row| !present.contains(&row.identity.load(Relaxed))) {
        functions::forget(&row.extent.get());
        row.extent.clear();
    }

    // Scans run under the dynamic linker's lock, so this one is taken only in a child that was
    // forked during a scan. There no library counts as loaded by a driver.
    let mut known = KNOWN.try_lock().ok();
    let calling = Thread::with(Thread::vendor_api);
    // New images are at the end of the list. Loads that failed make this too many, never too few.
    let mut old = present.len().saturating_sub(new_loads as usize);
    let mut outcome = Ok(());
    Image::each(|image| {
        if old > 0 {
            old -= 1;
            return;
        }
        let is_new = known.as_ref().is_some_and(|known| !known.contains(&identity(image)));
        if let Err(error) = adopt(image, calling.filter(|_| is_new), redirects) {
            let message = format!("{:?} cannot be changed: {error}", image.path);
            outcome = Err(io::Error::new(error.kind(), message));
        }
    });
    if let Some(known) = &mut known {
        **known = present.into_iter().collect();
    }
    outcome
}

/// `loaded_by` is the API whose driver is loading `image`. Adopting an image twice changes nothing.
fn adopt(image: &Image<'_>, loaded_by: Option<Api>, redirects: &mut Redirects) -> io::Result<()> {
    let front = Api::ALL.into_iter().find_map(|api| Some((api, api.model().front(image)?)));
    match (front, loaded_by) {
        (Some((api, _)), _) if LEFT_ALONE.has(api) => Ok(()),
        // An implementation behind the loader may export the whole API too, as Intel's does.
        (None | Some((_, Front::Embedded)), Some(api)) => {
            Row::add(image, api, false);
            Ok(())
        }
        (Some((_, Front::Embedded)), None) if vendor_of(image.extent().start).is_some() => Ok(()),
        (Some((api, front)), _) => {
            redirect(image, api, redirects)?;
            Row::add(image, api, front == Front::Embedded);
            Ok(())
        }
        (None, None) => Ok(()),
    }
}

fn redirect(image: &Image<'_>, api: Api, redirects: &mut Redirects) -> io::Result<()> {
    let Some(symbols) = image.symbols() else { return Ok(()) };
    let mut changes = Vec::new();
    for symbol in symbols.all().filter(|symbol| !symbol.is_indirect) {
        let text = symbol.name.to_str().unwrap_or_default();
        let plain = text.strip_suffix("_ptsz").or(text.strip_suffix("_ptds"));
        let Some((text, width)) = api.model().widths().find(plain.unwrap_or(text)) else {
            continue;
        };
        let name = Name { per_thread_stream: plain.is_some(), ..Name::exported(text) };
        if let Some(thunk) = functions::wrap(api, name, width, symbol.address) {
            redirects.add(&symbol, thunk);
            changes.push((symbol, thunk));
        }
    }
    // SAFETY: each thunk hands its function all the arguments that the header gives it.
    unsafe { symbols.redirect(&changes) }
}
