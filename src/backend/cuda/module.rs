//! CUDA modules. "Live" is meant as in the `driver` module.

use std::ffi::{CStr, CString, c_void};
use std::ptr;

use super::context::Context;
use super::function::CudaFunction;
use super::library::text;
use super::params::{self, End};
use super::sys::value::*;
use super::sys::{self, CUfunction, CUmodule, code, cu};
use super::{image, nvrtc};
use crate::backend::{
    BuildFailure, Code, Function, KernelInfo, Module, Param, RawMemory, Recipe, Result,
};

/// The driver writes its log into a buffer that is sized beforehand.
const LOG_BYTES: usize = 1 << 20;
/// A cubin is not compiled, and the large buffers would take longer than loading it.
const CUBIN_LOG_BYTES: usize = 8 << 10;

pub(super) fn build(context: Context, recipe: &Recipe) -> Result<Box<dyn Module>, BuildFailure> {
    let compiled = match &recipe.code {
        Code::Text(text) => nvrtc::compile(&context.traits, text, recipe)?,
        Code::Binary(image) | Code::Spirv(image) => {
            let options = recipe.options.clone();
            image::check(image).map_err(|reason| BuildFailure::early(reason, &options))?;
            nvrtc::Compiled { image: image.clone(), log: String::new(), options, symbols: vec![] }
        }
    };
    let nvrtc::Compiled { mut image, mut log, options, symbols } = compiled;

    let log_bytes = if image.starts_with(b"\x7fELF") { CUBIN_LOG_BYTES } else { LOG_BYTES };
    let (mut errors, mut notes) = (vec![0u8; log_bytes], vec![0u8; log_bytes]);
    let mut keys = [
        JIT_ERROR_LOG_BUFFER,
        JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        JIT_INFO_LOG_BUFFER,
        JIT_INFO_LOG_BUFFER_SIZE_BYTES,
    ];
    let size = ptr::without_provenance_mut::<c_void>(log_bytes);
    let mut values = [errors.as_mut_ptr().cast(), size, notes.as_mut_ptr().cast(), size];
    let (_bound, mut raw) = (context.bind()?, ptr::null_mut());
    image.push(0);
    // SAFETY: the image is whole, or text with a NUL, and each log has the size that is stated.
    let loaded = unsafe {
        let (keys, values) = (keys.as_mut_ptr(), values.as_mut_ptr());
        cu!(cuModuleLoadDataEx(&mut raw, image.as_ptr().cast(), 4, keys, values))
    };
    image.pop();
    let logs = [log, text(&errors), text(&notes)];
    log = logs.into_iter().filter(|log| !log.is_empty()).collect::<Vec<_>>().join("\n");

    let Err(error) = loaded else {
        return Ok(Box::new(CudaModule { context, raw: raw as usize, image, log, symbols }));
    };
    let architecture = context.traits.architecture;
    let meaning = match error.code {
        code::NO_BINARY_FOR_GPU => {
            format!("it is for another device: this one is sm_{architecture}")
        }
        code::UNSUPPORTED_PTX_VERSION => "it needs a newer driver".into(),
        code::INVALID_PTX => {
            format!("the PTX is malformed, truncated, or for another device than sm_{architecture}")
        }
        code::INVALID_IMAGE | code::INVALID_SOURCE => {
            "the binary is damaged, or for another device or a newer driver".into()
        }
        _ => return Err(error.into()),
    };
    Err(BuildFailure::Rejected { reason: format!("{meaning} ({error})"), log, options })
}

struct CudaModule {
    context: Context,
    raw: usize,
    image: Vec<u8>,
    log: String,
    symbols: Vec<CString>,
}

impl CudaModule {
    fn params(&self, function: CUfunction, name: &CStr) -> Result<Option<Vec<Param>>> {
        let Some(reflection) = sys::reflection() else { return Ok(None) };
        let end = name.to_str().ok().and_then(|name| params::end(&self.image, name));
        let (mut params, mut offset, mut size) = (Vec::new(), 0, 0);
        while end != Some(End::AtByte(offset + size)) && end != Some(End::AfterCount(params.len()))
        {
            // SAFETY: the function is live, and the pointers valid to write.
            match unsafe {
                cu!(reflection, cuFuncGetParamInfo(function, params.len(), &mut offset, &mut size))
            } {
                Ok(()) => params.push(Param::Bytes(size)),
                Err(error) if error.code == code::INVALID_VALUE => break,
                Err(error) => return Err(error),
            }
        }
        Ok(Some(params))
    }
}

impl Module for CudaModule {
    fn raw(&self) -> usize {
        self.raw
    }

    fn log(&self) -> &str {
        &self.log
    }

    fn binary(&self) -> Result<Vec<u8>> {
        Ok(self.image.clone())
    }

    fn symbols(&self) -> &[CString] {
        &self.symbols
    }

    fn global(&self, name: &CStr) -> Result<Option<(RawMemory, usize)>> {
        let _bound = self.context.bind()?;
        let (mut address, mut bytes) = (0, 0);
        let module = self.raw as CUmodule;
        // SAFETY: the module is live, and the pointers valid to write.
        match unsafe { cu!(cuModuleGetGlobal_v2(&mut address, &mut bytes, module, name.as_ptr())) }
        {
            Err(error) if error.code == code::NOT_FOUND => Ok(None),
            result => result.map(|()| Some((RawMemory(address as usize), bytes))),
        }
    }

    fn kernel_names(&self) -> Result<Option<Vec<String>>> {
        let Some(reflection) = sys::reflection() else { return Ok(None) };
        let (_bound, module, mut count) = (self.context.bind()?, self.raw as CUmodule, 0);
        // SAFETY: the module is live, the list has room for `count`, and a name is a C string
        // that lasts as long as the module.
        unsafe {
            cu!(reflection, cuModuleGetFunctionCount(&mut count, module))?;
            let mut functions = vec![ptr::null_mut(); count as usize];
            if count > 0 {
                cu!(reflection, cuModuleEnumerateFunctions(functions.as_mut_ptr(), count, module))?;
            }
            let name_of = |function| {
                let mut name = c"".as_ptr();
                cu!(reflection, cuFuncGetName(&mut name, function))?;
                Ok(CStr::from_ptr(name).to_string_lossy().into_owned())
            };
            functions.into_iter().map(name_of).collect::<Result<_>>().map(Some)
        }
    }

    fn kernel(&self, name: &CStr) -> Result<Option<Box<dyn Function>>> {
        let (_bound, mut raw) = (self.context.bind()?, ptr::null_mut());
        // SAFETY: the module is live, and the pointer valid to write.
        match unsafe { cu!(cuModuleGetFunction(&mut raw, self.raw as CUmodule, name.as_ptr())) } {
            Err(error) if error.code == code::NOT_FOUND => return Ok(None),
            result => result?,
        }
        let (mut threads, mut static_bytes) = (0, 0);
        // SAFETY: the function is live, and the pointers valid to write.
        unsafe {
            cu!(cuFuncGetAttribute(&mut threads, FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK, raw))?;
            cu!(cuFuncGetAttribute(&mut static_bytes, FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, raw))?;
            // Without this a launch gets 48 KiB at most, whatever the device has.
            let rest = self.context.traits.max_local_bytes - static_bytes;
            cu!(cuFuncSetAttribute(raw, FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, rest))?;
        }
        let info = KernelInfo {
            params: self.params(raw, name)?,
            local_is_implicit: true,
            compiles_late: false,
            max_group_threads: threads.unsigned_abs() as usize,
            refuse_groups_above: threads.unsigned_abs() as usize,
            required_group: None,
            static_local_bytes: static_bytes.unsigned_abs() as usize,
        };
        Ok(Some(Box::new(CudaFunction { context: self.context, raw: raw as usize, info })))
    }

    fn release(self: Box<Self>) -> Result<()> {
        let _bound = self.context.bind_unseen()?;
        // SAFETY: the module is live, its kernels' work has ended, and this is its node's release.
        unsafe { cu!(cuModuleUnload(self.raw as CUmodule)) }
    }
}
