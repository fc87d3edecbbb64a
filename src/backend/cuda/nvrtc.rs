//! Compiling CUDA C with NVRTC.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr;
use std::sync::{Arc, Mutex, PoisonError};

use super::library::{file_of, open, symbol, text};
use super::toolkit;
use super::traits::Traits;
use crate::backend::compiler::{Compiler, stamp, variables};
use crate::backend::{BuildFailure, Recipe, Result};

type Program = *mut c_void;
type Strings = *const *const c_char;
/// An image, and the symbol of each instance.
type Output = (Vec<u8>, Vec<CString>);
type GetSize = unsafe extern "C" fn(Program, *mut usize) -> c_int;
type GetBytes = unsafe extern "C" fn(Program, *mut u8) -> c_int;

struct Nvrtc {
    create: unsafe extern "C" fn(
        *mut Program,
        *const c_char,
        *const c_char,
        c_int,
        Strings,
        Strings,
    ) -> c_int,
    compile: unsafe extern "C" fn(Program, c_int, Strings) -> c_int,
    add_name: unsafe extern "C" fn(Program, *const c_char) -> c_int,
    lowered_name: unsafe extern "C" fn(Program, *const c_char, *mut *const c_char) -> c_int,
    destroy: unsafe extern "C" fn(*mut Program) -> c_int,
    error_name: unsafe extern "C" fn(c_int) -> *const c_char,
    log: (GetSize, GetBytes),
    cubin: (GetSize, GetBytes),
    ptx: (GetSize, GetBytes),
    architectures: Vec<c_int>,
    compiler: Compiler,
}

pub(super) struct Compiled {
    pub(super) image: Vec<u8>,
    pub(super) log: String,
    pub(super) options: Vec<String>,
    pub(super) symbols: Vec<CString>,
}

pub(super) fn compile(
    traits: &Traits,
    source: &CStr,
    recipe: &Recipe,
) -> Result<Compiled, BuildFailure> {
    let given = &recipe.options;
    let nvrtc = Nvrtc::for_device(traits).map_err(|reason| BuildFailure::early(reason, given))?;
    let mut options = given.to_vec();
    if !given.iter().any(|option| option.starts_with("-arch") || option.starts_with("--gpu-arch")) {
        options.extend(nvrtc.target(traits.architecture));
    }
    // These come last, so that the user's own folders are searched first.
    options.extend(
        nvrtc.compiler.include_folders.iter().map(|folder| format!("-I{}", folder.display())),
    );
    let (output, log) = nvrtc.run(source, recipe, &options);
    match output {
        Ok((image, symbols)) => Ok(Compiled { image, log, options, symbols }),
        Err(reason) => Err(BuildFailure::Rejected { reason, log, options }),
    }
}

pub(super) fn describe(traits: &Traits) -> Option<Compiler> {
    Nvrtc::for_device(traits).ok().map(|nvrtc| nvrtc.compiler.clone())
}

impl Nvrtc {
    /// The best NVRTC that can compile for the device. That of CUDA 13 cannot for those before sm_75.
    fn for_device(traits: &Traits) -> Result<Arc<Self>, String> {
        static CHOSEN: Mutex<Vec<(c_int, Arc<Nvrtc>)>> = Mutex::new(Vec::new());
        let chosen = || CHOSEN.lock().unwrap_or_else(PoisonError::into_inner);
        let device = traits.architecture;
        if let Some((_, nvrtc)) = chosen().iter().find(|(known, _)| *known == device) {
            return Ok(nvrtc.clone());
        }
        let mut problems = Vec::new();
        for path in toolkit::nvrtc_candidates(traits.cuda_version / 1000) {
            match Self::load(&path) {
                Ok(nvrtc) if nvrtc.target(device).is_some() => {
                    let nvrtc = Arc::new(nvrtc);
                    chosen().push((device, nvrtc.clone()));
                    return Ok(nvrtc);
                }
                Ok(_) => problems.push(format!(
                    "{} cannot compile for sm_{device}, which needs that of an older CUDA",
                    path.display()
                )),
                Err(problem) => problems.push(problem),
            }
        }
        Err(format!(
            "CUDA C needs NVRTC, and none could be used ({}); install it with the CUDA toolkit, \
             conda or pip, or name its library in LASTCALL_NVRTC",
            problems.join("; ")
        ))
    }

    fn load(path: &Path) -> Result<Self, String> {
        let library = open(&[path])?;
        Self::find(library, path).map_err(|name| format!("{} lacks {name}", path.display()))
    }

    /// Fails with the name of the first function that is missing.
    fn find(library: &'static libloading::Library, path: &Path) -> Result<Self, String> {
        type GetInts = unsafe extern "C" fn(*mut c_int) -> c_int;
        type GetVersion = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;
        // SAFETY: the signatures are those of nvrtc.h, and the list is as long as NVRTC says.
        unsafe {
            let get_version: GetVersion = symbol(library, "nvrtcVersion")?;
            let mut major = 0;
            let mut minor = 0;
            get_version(&mut major, &mut minor);
            let file = file_of(get_version as *const c_void).unwrap_or_else(|| path.to_owned());
            // NVRTC opens its builtins by name alone, and the one in the 13.0 wheel does not look
            // in its own folder. If they are elsewhere, it finds them or says so in its log.
            let builtins = toolkit::builtins(&file, major, minor);
            let _ = open(&[&builtins]);
            let identity = (major, minor, stamp(&file), stamp(&builtins), variables());

            let mut count = 0;
            symbol::<GetInts>(library, "nvrtcGetNumSupportedArchs")?(&mut count);
            let mut architectures = vec![0; usize::try_from(count).unwrap_or(0)];
            if !architectures.is_empty() {
                symbol::<GetInts>(library, "nvrtcGetSupportedArchs")?(architectures.as_mut_ptr());
            }
            let getter = |name: &str| {
                Ok::<_, String>((symbol(library, &format!("{name}Size"))?, symbol(library, name)?))
            };
            Ok(Self {
                create: symbol(library, "nvrtcCreateProgram")?,
                compile: symbol(library, "nvrtcCompileProgram")?,
                add_name: symbol(library, "nvrtcAddNameExpression")?,
                lowered_name: symbol(library, "nvrtcGetLoweredName")?,
                destroy: symbol(library, "nvrtcDestroyProgram")?,
                error_name: symbol(library, "nvrtcGetErrorString")?,
                log: getter("nvrtcGetProgramLog")?,
                cubin: getter("nvrtcGetCUBIN")?,
                ptx: getter("nvrtcGetPTX")?,
                architectures,
                compiler: Compiler {
                    identity: format!("{identity:?}"),
                    include_folders: toolkit::include_folders(&file),
                },
            })
        }
    }

    /// Machine code if this NVRTC knows the device, and else the newest PTX that it can run.
    fn target(&self, device: c_int) -> Option<String> {
        let best = self.architectures.iter().copied().filter(|&known| known <= device).max()?;
        Some(format!("--gpu-architecture={}_{best}", if best == device { "sm" } else { "compute" }))
    }

    /// Returns the output or the reason that there is none, and the log.
    fn run(
        &self,
        source: &CStr,
        recipe: &Recipe,
        options: &[String],
    ) -> (Result<Output, String>, String) {
        let headers = recipe.headers.iter().map(|(name, text)| (name.as_ptr(), text.as_ptr()));
        let (names, texts): (Vec<_>, Vec<_>) = headers.unzip();
        let mut program = ptr::null_mut();
        let (source, name) = (source.as_ptr(), c"kernel.cu".as_ptr());
        // SAFETY: the strings outlive the calls, and the program is used only between its
        // creation and its destruction.
        unsafe {
            let (count, texts, names) = (count(&names), texts.as_ptr(), names.as_ptr());
            let created = (self.create)(&mut program, source, name, count, texts, names);
            if let Err(reason) = self.check(created) {
                return (Err(reason), String::new());
            }
            let output = self.output(program, &recipe.instances, options);
            let log = text(&self.fetch(program, self.log).unwrap_or_default());
            (self.destroy)(&mut program);
            (output, log)
        }
    }

    /// # Safety
    ///
    /// `program` must be alive, and not compiled yet.
    unsafe fn output(
        &self,
        program: Program,
        instances: &[CString],
        options: &[String],
    ) -> Result<Output, String> {
        // `Source` has refused options with a NUL.
        let options: Vec<_> = options.iter().flat_map(|text| CString::new(text.as_str())).collect();
        let options: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
        // SAFETY: the caller vouches for the program, the strings outlive the calls, and a
        // symbol is a C string that lasts as long as the program.
        unsafe {
            for instance in instances {
                self.check((self.add_name)(program, instance.as_ptr()))?;
            }
            self.check((self.compile)(program, count(&options), options.as_ptr()))?;
            let mut symbols = Vec::new();
            for instance in instances {
                let mut symbol = c"".as_ptr();
                self.check((self.lowered_name)(program, instance.as_ptr(), &mut symbol))?;
                symbols.push(CStr::from_ptr(symbol).to_owned());
            }
            match self.fetch(program, self.cubin) {
                Ok(cubin) if !cubin.is_empty() => Ok((cubin, symbols)),
                _ => Ok((self.fetch(program, self.ptx)?, symbols)),
            }
        }
    }

    /// # Safety
    ///
    /// `program` must be alive.
    unsafe fn fetch(&self, program: Program, get: (GetSize, GetBytes)) -> Result<Vec<u8>, String> {
        let mut size = 0;
        // SAFETY: the caller vouches for the program, and the pointer is valid to write.
        self.check(unsafe { get.0(program, &mut size) })?;
        let mut bytes = vec![0; size];
        if size > 0 {
            // SAFETY: the vector has the size that NVRTC asked for.
            self.check(unsafe { get.1(program, bytes.as_mut_ptr()) })?;
        }
        Ok(bytes)
    }

    fn check(&self, code: c_int) -> Result<(), String> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: NVRTC returns a static string for every code.
        let name = unsafe {
            let name = (self.error_name)(code);
            (!name.is_null()).then(|| CStr::from_ptr(name))
        };
        Err(format!("NVRTC returned {} ({code})", name.unwrap_or(c"an error").to_string_lossy()))
    }
}

fn count(strings: &[*const c_char]) -> c_int {
    c_int::try_from(strings.len()).unwrap_or(c_int::MAX)
}
