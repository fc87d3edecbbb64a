//! Level Zero's core API, and so SYCL on Intel's GPUs.

pub mod kinds;
mod memory;
mod objects;
mod rows;
mod work;

use std::time::Instant;

use lastcall_protect::inject::Image;

use crate::probe::model::memory::Allocator;
use crate::probe::model::objects::{Dead, Witness};
use crate::probe::model::{Api, Call, Front, Model, Name, Note, Signature, Unfinished};

pub struct LevelZero;

impl Model for LevelZero {
    fn api(&self) -> &'static Api {
        &kinds::API
    }

    fn front(&self, image: &Image<'_>) -> Option<Front> {
        let front = if image.has_soname("libze_loader") { Front::Vendor } else { Front::Embedded };
        (image.defines("zeInit") && image.defines("zeDriverGet")).then_some(front)
    }

    fn describe(&self, name: Name) -> Signature {
        rows::describe(name)
    }

    fn allocator(&self) -> Option<&dyn Allocator> {
        Some(self)
    }

    fn follow_work(&self, call: &mut Call<'_>, note: Option<Note>) -> usize {
        work::forward(call, note)
    }

    fn unfinished(&self) -> Vec<Unfinished> {
        work::unfinished()
    }

    fn drain(&self, limit: Instant) -> bool {
        work::drain(limit)
    }

    fn check_arguments(&self, call: &Call<'_>) -> Result<(), Dead> {
        objects::check(call)
    }

    fn follow_objects(&self, call: &mut Call<'_>, witness: Witness) -> usize {
        objects::follow(self, call, witness)
    }
}
