//! What a program is built from.

use std::ffi::CString;
use std::path::{Component, Path, PathBuf};

use crate::backend::{Backend, BuildFailure, Code, Recipe, starts_as_ptx};

const SPIRV_MAGIC: u32 = 0x0723_0203;
/// Five words.
const SPIRV_HEADER_BYTES: usize = 20;

/// The code of a program, in one form for each backend that it should run on.
///
/// A context picks the form for its own backend. Giving a backend a second form replaces the
/// first. Text may have a byte-order mark and CRLF line ends.
///
/// ```
/// let source = lastcall::Source::new()
///     .cuda_c(r#"extern "C" __global__ void zero(int *p) { p[N] = 0; }"#)
///     .opencl_c("kernel void zero(global int *p) { p[N] = 0; }")
///     .option("-DN=3");
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Source {
    cuda: Half,
    opencl: Half,
    /// Their names and texts.
    headers: Vec<(String, String)>,
    pub(crate) cache: Option<PathBuf>,
}

#[derive(Clone, Debug, Default)]
struct Half {
    form: Option<Form>,
    options: Vec<String>,
    instances: Vec<String>,
}

#[derive(Clone, Debug)]
enum Form {
    C(String),
    Ptx(String),
    Binary(Vec<u8>),
    Spirv(Vec<u8>),
}

impl Source {
    /// A source with no code yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// CUDA C, which NVRTC compiles. Declare kernels `extern "C"` to find them by their names.
    ///
    /// CUDA's own headers, such as `cuda_fp16.h`, are on the include path if they are installed.
    pub fn cuda_c(mut self, text: impl Into<String>) -> Self {
        self.cuda.form = Some(Form::C(text.into()));
        self
    }

    /// PTX, which the CUDA driver compiles without NVRTC.
    pub fn ptx(mut self, text: impl Into<String>) -> Self {
        self.cuda.form = Some(Form::Ptx(text.into()));
        self
    }

    /// A cubin, a fatbin, or what [`Program::binary`](crate::Program::binary) returned on CUDA.
    ///
    /// # Safety
    ///
    /// Drivers trust what a binary says of itself, so it must be a compiler's own output. One
    /// that is only cut short, or is for another device, is refused with an error.
    pub unsafe fn cuda_binary(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.cuda.form = Some(Form::Binary(bytes.into()));
        self
    }

    /// OpenCL C.
    pub fn opencl_c(mut self, text: impl Into<String>) -> Self {
        self.opencl.form = Some(Form::C(text.into()));
        self
    }

    /// What [`Program::binary`](crate::Program::binary) returned on OpenCL, or a driver's bare
    /// binary.
    ///
    /// # Safety
    ///
    /// Drivers trust what a binary says of itself, so a bare one must be a driver's own whole
    /// output. An export that was cut short or damaged by accident is refused with an error.
    pub unsafe fn opencl_binary(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.opencl.form = Some(Form::Binary(bytes.into()));
        self
    }

    /// A SPIR-V module with OpenCL's kernels, for a device with [`Feature::Spirv`](crate::Feature::Spirv).
    ///
    /// # Safety
    ///
    /// Drivers trust what a module says of itself, so it must be a compiler's own whole output.
    pub unsafe fn spirv(mut self, bytes: impl Into<Vec<u8>>) -> Self {
        self.opencl.form = Some(Form::Spirv(bytes.into()));
        self
    }

    /// Adds a header that CUDA C and OpenCL C can include by a relative `name`, such as `math.h`.
    /// It replaces an earlier one of that name, and hides any file of that name. Where a file on disk
    /// or a macro includes it, OpenCL cannot promise that, and refuses the build if the two differ.
    pub fn header(mut self, name: impl Into<String>, text: impl Into<String>) -> Self {
        let name = name.into();
        self.headers.retain(|(earlier, _)| *earlier != name);
        self.headers.push((name, text.into()));
        self
    }

    /// Has the CUDA compiler emit what a C++ name stands for, such as `scale<float>` or `ns::scale`.
    /// [`Program::kernel`](crate::Program::kernel) then finds it by that same text.
    pub fn cuda_instance(mut self, name: impl Into<String>) -> Self {
        self.cuda.instances.push(name.into());
        self
    }

    /// Keeps what is compiled from this source in a folder, and loads it from there the next time.
    ///
    /// An entry serves only the same source, options, device, driver, compiler, compiler's headers
    /// and environment variables of the driver. Nothing is kept if the compiler may read anything
    /// else: a file of your own (use [`header`](Self::header)), `__has_include`, `__TIME__`, or an
    /// option that is not known to be harmless. [`Program::is_from_cache`](crate::Program::is_from_cache)
    /// tells what happened.
    ///
    /// Any number of processes may share the folder. An entry that is damaged, or that the driver
    /// refuses, is compiled again, and a folder that cannot be written only costs a warning. Nothing
    /// is ever deleted, and all may be at any time.
    ///
    /// The folder holds code that the device will run, so nobody else should be able to write it.
    pub fn cache_in(mut self, folder: impl Into<PathBuf>) -> Self {
        self.cache = Some(folder.into());
        self
    }

    /// Adds an option that both compilers know, such as `-DN=3` or `-Ifolder`.
    pub fn option(self, option: impl Into<String>) -> Self {
        let option = option.into();
        self.cuda_option(option.clone()).opencl_option(option)
    }

    /// Adds one option for NVRTC. The device's architecture is added unless one is given.
    pub fn cuda_option(mut self, option: impl Into<String>) -> Self {
        self.cuda.options.push(option.into());
        self
    }

    /// Adds an option for the OpenCL compiler, which gets them all joined by spaces.
    ///
    /// A value that has spaces needs double quotes, as in `-DT="unsigned int"`. A folder after
    /// `-I` gets them by itself.
    pub fn opencl_option(mut self, option: impl Into<String>) -> Self {
        self.opencl.options.push(option.into());
        self
    }

    /// What one backend builds.
    pub(crate) fn prepare(&self, backend: Backend) -> Result<Recipe, BuildFailure> {
        let (half, if_missing) = match backend {
            Backend::Cuda => (
                &self.cuda,
                "the source has no CUDA code: give it `cuda_c`, `ptx` or `cuda_binary`",
            ),
            Backend::OpenCl => (
                &self.opencl,
                "the source has no OpenCL code: give it `opencl_c` or `opencl_binary`",
            ),
        };
        let recipe = half.prepare(if_missing, &self.headers);
        recipe.map_err(|reason| BuildFailure::early(reason, &half.options))
    }
}

impl Half {
    fn prepare(&self, if_missing: &str, headers: &[(String, String)]) -> Result<Recipe, String> {
        if let Some(option) = self.options.iter().find(|option| option.contains('\0')) {
            return Err(format!("the option {option:?} has a NUL in it"));
        }
        let code = match self.form.as_ref().ok_or(if_missing)? {
            Form::C(text) => Code::Text(clean(text)?),
            // The driver refuses PTX with anything but ASCII, even in a comment.
            Form::Ptx(text) => {
                let text = clean(text)?.into_bytes();
                if !starts_as_ptx(&text) {
                    let reason = "the text is not PTX: that starts with `.version`, or a comment";
                    return Err(reason.into());
                }
                let ascii = text.into_iter();
                Code::Binary(ascii.map(|byte| if byte.is_ascii() { byte } else { b'?' }).collect())
            }
            Form::Binary(bytes) => Code::Binary(bytes.clone()),
            Form::Spirv(bytes) => {
                let is_whole = bytes.len() > SPIRV_HEADER_BYTES && bytes.len().is_multiple_of(4);
                if !is_whole || !bytes.starts_with(&SPIRV_MAGIC.to_ne_bytes()) {
                    return Err("the bytes are no whole SPIR-V module".into());
                }
                Code::Spirv(bytes.clone())
            }
        };
        let options = self.options.iter().map(|option| option.trim().to_owned());
        Ok(Recipe {
            code,
            options: options.filter(|option| !option.is_empty()).collect(),
            headers: headers.iter().map(header).collect::<Result<_, _>>()?,
            instances: self.instances.iter().map(|name| c_name(name)).collect::<Result<_, _>>()?,
        })
    }
}

fn header((name, text): &(String, String)) -> Result<(CString, CString), String> {
    // PoCL writes each header to a file of its name, in a folder of its own.
    let stays_inside =
        Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
    if name.is_empty() || !stays_inside {
        return Err(format!("a header's name must be a relative path without `..`, not {name:?}"));
    }
    Ok((c_name(name)?, clean(text).map_err(|reason| format!("the header {name:?}: {reason}"))?))
}

fn c_name(name: &str) -> Result<CString, String> {
    CString::new(name).map_err(|_| format!("the name {name:?} has a NUL in it"))
}

/// Undoes what editors add, and the NUL that ends a text which came from C.
fn clean(text: &str) -> Result<CString, String> {
    // A source that was joined from several files has a byte-order mark at the start of each.
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\0');
    let text = text.replace("\r\n", "\n").replace('\r', "\n").replace("\n\u{feff}", "\n") + "\n";
    CString::new(text).map_err(|error| {
        let at = error.nul_position();
        let line = error.into_vec()[..at].iter().filter(|&&byte| byte == b'\n').count() + 1;
        format!("line {line} of the source has a NUL in it; is the file UTF-16?")
    })
}
