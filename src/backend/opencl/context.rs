//! An OpenCL context as a whole. "Live" is meant as in the `driver` module.

use std::any::Any;

use super::driver::OpenClDriver;
use super::program;
use super::signals::preserving_handlers;
use super::sys::{Object, cl};
use crate::backend::compiler::Compiler;
use crate::backend::{Binding, BuildFailure, Driver, DriverError, Module, Recipe, Result};

impl Driver for OpenClDriver {
    fn raw(&self) -> usize {
        self.context
    }

    fn bind(&self) -> Result<Binding> {
        Ok(Binding::default())
    }

    fn bind_unseen(&self) -> Result<Box<dyn Any>> {
        Ok(Box::new(()))
    }

    fn release(&self) -> Result<()> {
        // SAFETY: the context is live, and this is its node's release.
        unsafe { cl!(self.api, clReleaseContext(self.context as Object)) }
    }

    fn keep_failure(&self, released: Result<()>) {
        self.failed_releases.keep(released);
    }

    fn take_failed_releases(&self) -> Vec<DriverError> {
        self.failed_releases.take()
    }

    fn stops_at_fault(&self) -> bool {
        false
    }

    fn free_memory(&self) -> Result<Option<u64>> {
        Ok(None)
    }

    fn compiler(&self) -> Option<Compiler> {
        Some(Compiler { identity: self.traits.compiler.to_string(), include_folders: Vec::new() })
    }

    fn build(&self, recipe: &Recipe) -> Result<Box<dyn Module>, BuildFailure> {
        preserving_handlers(|| program::build(self, recipe))
    }
}
