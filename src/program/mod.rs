//! Building a program, and its variables.

mod disk_cache;
mod inputs;
pub(crate) mod kernel;
pub(crate) mod source;

use std::borrow::Borrow;
use std::ffi::CString;
use std::path::Path;
use std::sync::Arc;

use bytemuck::Pod;
use lastcall_shutdown::{Failure, Handle, NodeSpec, Resource, keep_guard_newest};

use crate::backend::{BuildFailure, Code, Module, Recipe};
use crate::base::handle::{self, common_methods};
use crate::device::shared::Shared;
use crate::memory::node::{MemoryNode, Origin};
use crate::program::disk_cache::{Entry, Stored};
use crate::track::{Block, Usage};
use crate::{Buffer, BuildError, Context, Error, Feature, Plain, Result, Source};

const BUILD: &str = "build a program";

/// Code that was built for a context. Clones share it.
#[derive(Clone)]
pub struct Program {
    pub(crate) handle: Handle<ProgramNode>,
    log: Arc<str>,
    is_from_cache: bool,
}

pub(crate) struct ProgramNode {
    pub(crate) shared: Arc<Shared>,
    pub(crate) module: Box<dyn Module>,
    /// Each instance's name in C++, and its symbol.
    instances: Vec<(CString, CString)>,
    /// The usage of all its variables, which each launch reads. It is shared once the host has one.
    pub(crate) variables: Arc<Usage>,
}

impl Context {
    /// Builds a program. What the compiler prints for one that builds is logged as a warning.
    ///
    /// # Errors
    ///
    /// [`Error::Build`], with the whole log. [`Error::Unsupported`] for SPIR-V where that is lacking.
    #[track_caller]
    pub fn build(&self, source: impl Borrow<Source>) -> Result<Program> {
        let source = source.borrow();
        let info = self.device().info();
        let recipe = source.prepare(info.backend).map_err(|failure| self.rejection(failure))?;

        // Files and loggers may block, and shutdown must not wait for that. So no pass is held here.
        let find_entry = || self.cache_entry(source.cache.as_ref()?, &recipe);
        let entry = find_entry();
        if let Some(Stored { log, binary, symbols }) = entry.as_ref().and_then(Entry::load) {
            let (options, instances) = (recipe.options.clone(), recipe.instances.clone());
            let cached = Recipe { code: Code::Binary(binary), options, headers: vec![], instances };
            if let Ok(program) = self.build_recipe(&cached, Some(symbols)) {
                return Ok(Program { log: log.into(), is_from_cache: true, ..program });
            }
        }
        let program = self.build_recipe(&recipe, None)?;
        if !program.log.is_empty() {
            log::warn!(target: "lastcall", "building for {}:\n{}", self.device(), program.log);
        }
        // If a header changed meanwhile, nobody knows which version the compiler read.
        if let Some(entry) = entry
            && find_entry().as_ref() == Some(&entry)
            && let Err(error) = program.store(&entry)
        {
            log::warn!(target: "lastcall", "cannot keep the program in {:?}: {error}", entry.path);
        }
        Ok(program)
    }

    fn cache_entry(&self, folder: &Path, recipe: &Recipe) -> Option<Entry> {
        if let Code::Binary(_) = recipe.code {
            return None;
        }
        let compiler = {
            let context = handle::enter(&self.handle, BUILD).ok()?;
            let _watch = keep_guard_newest();
            context.shared.driver.compiler()?
        };
        Some(Entry::new(folder, inputs::key(recipe, self.device().info(), &compiler)?))
    }

    /// `symbols` are those of the instances, if no compiler runs to give them.
    #[track_caller]
    fn build_recipe(&self, recipe: &Recipe, symbols: Option<Vec<CString>>) -> Result<Program> {
        let context = handle::enter(&self.handle, BUILD)?;
        let shared = &context.shared;
        shared.check()?;
        if let Code::Spirv(_) = recipe.code {
            shared.require(Feature::Spirv, BUILD)?;
        }
        let built = {
            let _watch = keep_guard_newest();
            shared.driver.build(recipe)
        };
        let module = built.map_err(|failure| self.rejection(failure))?;
        let log = module.log().into();
        let symbols = symbols.unwrap_or_else(|| module.symbols().into());
        let instances = recipe.instances.iter().cloned().zip(symbols).collect();
        let node =
            ProgramNode { shared: shared.clone(), module, instances, variables: Arc::default() };
        // CUDA may wait for the whole device when it unloads a module.
        let spec = shared.child("program").slow();
        let handle = handle::insert(self.handle.graph(), spec, node, BUILD)?;
        Ok(Program { handle, log, is_from_cache: false })
    }

    /// A context that is of no more use says so, whatever is wrong with the source.
    fn rejection(&self, failure: BuildFailure) -> Error {
        let entered = handle::enter(&self.handle, BUILD);
        let context = match entered.and_then(|context| context.shared.check().map(|()| context)) {
            Ok(context) => context,
            Err(error) => return error,
        };
        match failure {
            BuildFailure::Driver(error) => context.shared.explain(BUILD, error),
            BuildFailure::Rejected { reason, log, options } => Error::Build(Box::new(BuildError {
                reason,
                log,
                options,
                device: self.device().to_string(),
                driver_version: self.device().driver_version().into(),
            })),
        }
    }
}

impl Program {
    /// What the compiler printed.
    pub fn build_log(&self) -> &str {
        &self.log
    }

    /// Whether it was loaded from its source's [cache](Source::cache_in), and not compiled.
    pub fn is_from_cache(&self) -> bool {
        self.is_from_cache
    }

    /// The built code, for [`Source::cuda_binary`] or [`Source::opencl_binary`].
    ///
    /// On CUDA it is a cubin, or PTX if that is what the program was built from. On OpenCL it is
    /// the driver's binary behind a header with a checksum, the device's name and the kernels'
    /// parameters.
    pub fn binary(&self) -> Result<Vec<u8>> {
        const ACTION: &str = "export a binary";
        let program = handle::enter(&self.handle, ACTION)?;
        // PoCL compiles the kernels now.
        let _watch = keep_guard_newest();
        program.shared.call(ACTION, |_| program.module.binary())
    }

    /// A `__device__` or `__constant__` variable, as a buffer that keeps the program alive.
    ///
    /// Kernels use it without being given it. So each use of the buffer, on any queue, comes after
    /// the program's earlier launches and before its later ones. Launches on different queues do not
    /// wait for each other, unless they are given the buffer.
    ///
    /// # Errors
    ///
    /// [`Error::Unsupported`] on OpenCL. [`Error::InvalidArgument`] if there is no such variable, or
    /// it cannot be [cast](crate::Slice::cast) to `T`.
    #[track_caller]
    pub fn global<T: Plain + Pod>(&self, name: &str) -> Result<Buffer<T>> {
        const ACTION: &str = "find a variable";
        let program = handle::enter(&self.handle, ACTION)?;
        let (shared, symbol) = (&program.shared, program.symbol(name, ACTION)?);
        let found = {
            // CUDA loads a module's data when it is first asked for.
            let _watch = keep_guard_newest();
            shared.call(ACTION, |_| program.module.global(&symbol))?
        };
        let Some((raw, bytes)) = found else {
            return Err(Error::invalid(ACTION, format!("the program has no variable {name:?}")));
        };
        let usage = Usage::of_variable(program.variables.clone());
        let block = Block { usage, ..Block::new(Some(raw)) };
        let node = MemoryNode::new(shared, Arc::new(block), Origin::Global);
        let spec = NodeSpec::new("variable").parent(self.handle.id()).label(name);
        let handle = handle::insert(self.handle.graph(), spec, node, ACTION)?;
        Ok(Buffer::<u8>::from_handle(handle, bytes).cast()?)
    }

    fn store(&self, entry: &Entry) -> Result<(), Box<dyn std::error::Error>> {
        let binary = self.binary()?;
        let symbols = handle::enter(&self.handle, BUILD)?.module.symbols().into();
        Ok(entry.store(&Stored { log: self.build_log().into(), binary, symbols })?)
    }
}

common_methods!(Program);

impl ProgramNode {
    /// What the driver knows a kernel or a variable by.
    pub(crate) fn symbol(&self, name: &str, action: &'static str) -> Result<CString> {
        match self.instances.iter().find(|(instance, _)| instance.as_bytes() == name.as_bytes()) {
            Some((_, symbol)) => Ok(symbol.clone()),
            None => CString::new(name)
                .map_err(|_| Error::invalid(action, format!("the name {name:?} has a NUL in it"))),
        }
    }

    /// Turns an instance's symbol back into its name.
    pub(crate) fn demangle(&self, name: &mut String) {
        let is_it = |(_, symbol): &&(CString, CString)| symbol.as_bytes() == name.as_bytes();
        if let Some((instance, _)) = self.instances.iter().find(is_it) {
            *name = instance.to_string_lossy().into_owned();
        }
    }
}

impl Resource for ProgramNode {
    fn release(self) -> Result<(), Failure> {
        self.shared.released(self.module.release())
    }
}
