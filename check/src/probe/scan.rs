//! Finds the fronts among the loaded libraries, and redirects their functions to thunks.

use std::collections::BTreeSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, OnceLock};

use lastcall_protect::inject::{Image, Redirects};

use super::api;
use super::model::{Api, Front, Model, Name, Thread, functions, libraries};
use super::record::file;

/// A driver of Vulkan, EGL or GLX exports one of these. Its loader loads it when it is first used.
const GRAPHICS_DRIVER_EXPORTS: [&str; 3] =
    ["vk_icdGetInstanceProcAddr", "__egl_Main", "__glx_Main"];

/// The identities of the images that the last scan saw.
static KNOWN: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());
/// How many images the process had ever loaded by then.
static LOADS: AtomicU64 = AtomicU64::new(0);

static ON_EACH_IMAGE: OnceLock<fn(&Image<'_>, &mut Redirects)> = OnceLock::new();

/// Has `function` shown each library before anything binds to it. It may see one more than once.
pub fn on_each_image(function: fn(&Image<'_>, &mut Redirects)) {
    ON_EACH_IMAGE.get_or_init(|| function);
}

/// Tells an image from another that is later loaded at the same address.
fn identity(image: &Image<'_>) -> u64 {
    let mut hasher = DefaultHasher::new();
    (image.bias, image.path).hash(&mut hasher);
    hasher.finish()
}

/// Takes in the libraries that were loaded since the last scan, and forgets those that are gone.
/// The first error does not stop it.
pub fn scan(redirects: &mut Redirects) -> io::Result<()> {
    let loads = Image::find(|image| Some(image.loads)).unwrap_or(0);
    let new_loads = loads.saturating_sub(LOADS.swap(loads, Relaxed));
    if new_loads == 0 {
        return Ok(());
    }
    let mut present = Vec::new();
    Image::each(|image| present.push(identity(image)));
    libraries::keep_only(&present, functions::forget);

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
        ON_EACH_IMAGE.get().inspect(|function| function(image, redirects));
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
fn adopt(
    image: &Image<'_>,
    loaded_by: Option<&'static Api>,
    redirects: &mut Redirects,
) -> io::Result<()> {
    if GRAPHICS_DRIVER_EXPORTS.iter().any(|name| image.defines(name))
        && let Ok(ledger) = file::get_or_create()
    {
        ledger.has_graphics.store(1, Relaxed);
    }
    let add = |api, front| libraries::add(image.extent(), identity(image), api, front);
    let is_vendors = || libraries::vendor_of(image.extent().start).is_some();
    let front = api::MODELS.iter().find_map(|&model| Some((model, model.front(image)?)));
    match (front, loaded_by) {
        // An implementation behind the loader may export the whole API too, as Intel's does.
        (None | Some((_, Front::Embedded)), Some(api)) => add(api, Front::Vendor),
        (Some((_, Front::Embedded)), None) if is_vendors() => {}
        (Some((model, front)), _) => {
            redirect(image, model, redirects)?;
            add(model.api(), front);
        }
        (None, None) => {}
    }
    Ok(())
}

fn redirect(
    image: &Image<'_>,
    model: &'static dyn Model,
    redirects: &mut Redirects,
) -> io::Result<()> {
    let Some(symbols) = image.symbols() else { return Ok(()) };
    let mut changes = Vec::new();
    for symbol in symbols.all().filter(|symbol| !symbol.is_indirect) {
        let text = symbol.name.to_str().unwrap_or_default();
        let plain = text.strip_suffix("_ptsz").or(text.strip_suffix("_ptds"));
        let Some((text, width)) = model.api().widths.find(plain.unwrap_or(text)) else {
            continue;
        };
        let name = Name { per_thread_stream: plain.is_some(), ..Name::exported(text) };
        if let Some(thunk) = functions::wrap(model, name, width, symbol.address) {
            redirects.add(&symbol, thunk);
            changes.push((symbol, thunk));
        }
    }
    // SAFETY: each thunk hands its function all the arguments that the header gives it.
    unsafe { symbols.redirect(&changes) }
}
