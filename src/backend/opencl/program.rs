//! Building OpenCL programs. "Live" is meant as in the `driver` module.

use std::ffi::{CStr, CString};
use std::ptr::{self, null_mut};

use opencl3::program::*;

use super::driver::OpenClDriver;
use super::envelope::KernelParams;
use super::kernel::Kernel;
use super::signals::preserving_handlers;
use super::sys::{self, Object, call, cl, create, info};
use super::{envelope, headers, options};
use crate::backend::{
    BuildFailure, Code, DriverError, Function, Module, RawMemory, Recipe, Result,
};

pub(super) fn build(
    driver: &OpenClDriver,
    recipe: &Recipe,
) -> Result<Box<dyn Module>, BuildFailure> {
    let mut options = options::prepare(&recipe.options, driver.traits.splits_options_at_quotes)
        .map_err(|reason| BuildFailure::early(reason, &recipe.options))?;
    // It lets a launch check its arguments. PoCL heeds it for a binary too.
    options.push("-cl-kernel-arg-info".into());
    let mut headers = Vec::new();
    let (raw, exported_params) = match &recipe.code {
        Code::Text(text) if !recipe.headers.is_empty() => {
            let source;
            (source, headers) = headers::prepare(text, &recipe.headers, &options)
                .map_err(|reason| BuildFailure::early(reason, &options))?;
            (from_text(driver, &source)?, KernelParams::new())
        }
        Code::Text(text) => (from_text(driver, text)?, KernelParams::new()),
        Code::Binary(bytes) => from_binary(driver, bytes, &options)?,
        Code::Spirv(words) => (from_spirv(driver, words, &options)?, KernelParams::new()),
    };
    let mut program = Program { driver: driver.clone(), raw, log: String::new(), exported_params };

    // `Source` has refused options with a NUL.
    let line = CString::new(options.join(" ")).unwrap_or_default();
    let is_text = matches!(recipe.code, Code::Text(_));
    let built = if headers.is_empty() {
        program.build(&line)
    } else {
        program.compile(&line, &headers).and_then(|()| program.link())
    };
    let Err(error) = built else { return Ok(Box::new(program)) };

    let log = program.log;
    driver.failed_releases.keep(release(driver, program.raw));
    let reason = match error.code {
        sys::CL_INVALID_BUILD_OPTIONS | sys::CL_INVALID_COMPILER_OPTIONS => {
            format!("the driver refuses an option ({error})")
        }
        sys::CL_COMPILER_NOT_AVAILABLE | sys::CL_LINKER_NOT_AVAILABLE => {
            format!("the driver has no compiler ({error})")
        }
        sys::CL_COMPILE_PROGRAM_FAILURE | sys::CL_LINK_PROGRAM_FAILURE => error.to_string(),
        sys::CL_BUILD_PROGRAM_FAILURE if is_text => error.to_string(),
        sys::CL_BUILD_PROGRAM_FAILURE | sys::CL_INVALID_BINARY => unusable(error),
        _ => return Err(error.into()),
    };
    Err(BuildFailure::Rejected { reason, log, options })
}

fn release(driver: &OpenClDriver, program: usize) -> Result<()> {
    // SAFETY: each caller owns the program, and uses it no more.
    unsafe { cl!(driver.api, clReleaseProgram(program as Object)) }
}

fn from_spirv(
    driver: &OpenClDriver,
    bytes: &[u8],
    options: &[String],
) -> Result<usize, BuildFailure> {
    // A driver may read the module as words.
    let words: Vec<u32> = bytes.chunks_exact(4).map(bytemuck::pod_read_unaligned).collect();
    let (context, size) = (driver.context as Object, size_of_val(words.as_slice()));
    // SAFETY: the context is live, and the module is passed with its size.
    match unsafe {
        create!(driver.api, clCreateProgramWithIL(context, words.as_ptr().cast(), size))
    } {
        Err(error) if error.code == sys::CL_INVALID_VALUE => {
            Err(BuildFailure::early(unusable(error), options))
        }
        created => Ok(created?),
    }
}

fn from_text(driver: &OpenClDriver, text: &CStr) -> Result<usize> {
    let context = driver.context as Object;
    // SAFETY: the context is live, and one C string is passed.
    unsafe {
        create!(driver.api, clCreateProgramWithSource(context, 1, &text.as_ptr(), ptr::null()))
    }
}

fn from_binary(
    driver: &OpenClDriver,
    bytes: &[u8],
    options: &[String],
) -> Result<(usize, KernelParams), BuildFailure> {
    let refuse = |reason| BuildFailure::early(reason, options);
    let envelope::Contents { origin, params, binary } = envelope::open(bytes).map_err(refuse)?;
    let traits = &driver.traits;
    if let Some((device, version)) = origin
        && (device, version) != (traits.name.as_bytes(), traits.driver_version.as_bytes())
    {
        let (device, version) = (String::from_utf8_lossy(device), String::from_utf8_lossy(version));
        return Err(refuse(format!(
            "the binary is for another device or driver: {device:?} with driver {version:?}"
        )));
    }
    let (context, device) = (driver.context as Object, traits.device as Object);
    let (length, binary) = (binary.len(), binary.as_ptr());
    // SAFETY: the context is live, and one binary is passed with its length.
    let created = unsafe {
        create!(
            driver.api,
            clCreateProgramWithBinary(context, 1, &device, &length, &binary, null_mut())
        )
    };
    created.map(|raw| (raw, params)).map_err(|error| match error.code {
        sys::CL_INVALID_BINARY | sys::CL_INVALID_VALUE => refuse(unusable(error)),
        _ => error.into(),
    })
}

fn unusable(error: DriverError) -> String {
    format!("the binary is damaged, or for another device or driver ({error})")
}

struct Program {
    driver: OpenClDriver,
    raw: usize,
    log: String,
    /// What the binary that it was built from says of its kernels.
    exported_params: KernelParams,
}

/// The steps of a build. None is given a callback, so each ends before its call does.
impl Program {
    fn build(&mut self, options: &CStr) -> Result<()> {
        let (api, device) = (self.driver.api, self.driver.traits.device as Object);
        let (program, options) = (self.raw as Object, options.as_ptr());
        // SAFETY: the program is live, and one device is passed.
        let built =
            unsafe { cl!(api, clBuildProgram(program, 1, &device, options, None, null_mut())) };
        self.read_log();
        built
    }

    fn compile(&mut self, options: &CStr, headers: &[(CString, CString)]) -> Result<()> {
        let (api, device) = (self.driver.api, self.driver.traits.device as Object);
        let names: Vec<_> = headers.iter().map(|(name, _)| name.as_ptr()).collect();
        let mut texts = Vec::new();
        let made = headers.iter().try_for_each(|(_, text)| {
            texts.push(from_text(&self.driver, text)? as Object);
            Ok(())
        });
        // SAFETY: the programs are live, one device is passed, and a name for each header.
        let compiled = made.and_then(|()| unsafe {
            cl!(
                api,
                clCompileProgram(
                    self.raw as Object,
                    1,
                    &device,
                    options.as_ptr(),
                    texts.len() as u32,
                    texts.as_ptr(),
                    names.as_ptr(),
                    None,
                    null_mut()
                )
            )
        });
        self.read_log();
        for text in texts {
            self.driver.failed_releases.keep(release(&self.driver, text as usize));
        }
        compiled
    }

    /// Replaces the compiled program with the linked one.
    fn link(&mut self) -> Result<()> {
        let (api, device) = (self.driver.api, self.driver.traits.device as Object);
        let (context, compiled) = (self.driver.context as Object, self.raw as Object);
        let (mut status, none) = (0, c"".as_ptr());
        // SAFETY: the objects are live, and one device and one program are passed.
        let linked = unsafe {
            call!(
                api,
                clLinkProgram(
                    context,
                    1,
                    &device,
                    none,
                    1,
                    &compiled,
                    None,
                    null_mut(),
                    &mut status
                )
            )
        };
        // A link that fails may still return a program, which has the log.
        if let Some(linked) = linked.filter(|linked| !linked.is_null()) {
            self.raw = linked as usize;
            self.read_log();
            self.driver.failed_releases.keep(release(&self.driver, compiled as usize));
        }
        sys::created("clLinkProgram", linked, status).map(drop)
    }

    fn read_log(&mut self) {
        let (program, device) = (self.raw as Object, self.driver.traits.device as Object);
        // SAFETY: the program is live.
        let log: Result<String> = unsafe {
            info!(self.driver.api, clGetProgramBuildInfo(program, device, CL_PROGRAM_BUILD_LOG))
        };
        self.log = format!("{}\n{}", self.log, log.unwrap_or_default()).trim().to_owned();
    }
}

impl Program {
    fn bare_binary(&self) -> Result<Vec<u8>> {
        let api = self.driver.api;
        let program = self.raw as Object;
        // SAFETY: the program is live.
        let sizes: Vec<usize> =
            unsafe { info!(api, clGetProgramInfo(program, CL_PROGRAM_BINARY_SIZES)) }?;
        // A borrowed context may have more devices, and their binaries are empty.
        let mut binaries: Vec<_> = sizes.iter().map(|&size| vec![0u8; size]).collect();
        let mut places: Vec<_> = binaries.iter_mut().map(|binary| binary.as_mut_ptr()).collect();
        let (room, places) = (size_of_val(places.as_slice()), places.as_mut_ptr().cast());
        // SAFETY: there is a place for each device, as large as the driver asked for.
        unsafe {
            cl!(api, clGetProgramInfo(program, CL_PROGRAM_BINARIES, room, places, null_mut()))
        }?;
        let binary = binaries.into_iter().find(|binary| !binary.is_empty());
        binary.ok_or(DriverError::unsupported("the driver has no binary for this program"))
    }

    fn kernel_params(&self) -> Result<KernelParams> {
        let mut all = KernelParams::new();
        for name in self.kernel_names()?.unwrap_or_default() {
            // The name came from a C string.
            let c_name = CString::new(name.as_str()).unwrap_or_default();
            if let Some(kernel) = self.kernel(&c_name)? {
                all.insert(name, kernel.info().params.clone().unwrap_or_default());
                self.driver.failed_releases.keep(kernel.release());
            }
        }
        Ok(all)
    }
}

impl Module for Program {
    fn raw(&self) -> usize {
        self.raw
    }

    fn log(&self) -> &str {
        &self.log
    }

    fn binary(&self) -> Result<Vec<u8>> {
        let traits = &self.driver.traits;
        // PoCL compiles the kernels now.
        let binary = preserving_handlers(|| self.bare_binary())?;
        Ok(envelope::wrap(&traits.name, &traits.driver_version, &self.kernel_params()?, &binary))
    }

    fn global(&self, _: &CStr) -> Result<Option<(RawMemory, usize)>> {
        Err(DriverError::unsupported(
            "OpenCL gives the host no way to a program's variables; pass a buffer as `constant`",
        ))
    }

    fn kernel_names(&self) -> Result<Option<Vec<String>>> {
        let (api, program) = (self.driver.api, self.raw as Object);
        // SAFETY: the program is live.
        let names: String =
            unsafe { info!(api, clGetProgramInfo(program, CL_PROGRAM_KERNEL_NAMES)) }?;
        Ok(Some(names.split(';').filter(|name| !name.is_empty()).map(str::to_owned).collect()))
    }

    fn kernel(&self, name: &CStr) -> Result<Option<Box<dyn Function>>> {
        let exported = self.exported_params.get(&*name.to_string_lossy());
        match Kernel::new(&self.driver, self.raw, name, exported.map(Vec::as_slice)) {
            Ok(kernel) => Ok(Some(Box::new(kernel))),
            Err(error) if error.code == sys::CL_INVALID_KERNEL_NAME => Ok(None),
            Err(error) => Err(error),
        }
    }

    fn release(self: Box<Self>) -> Result<()> {
        release(&self.driver, self.raw)
    }
}
