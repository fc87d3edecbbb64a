//! Samplers as arguments. OpenCL's is an object, and CUDA's is part of an image's texture.

use super::check::ACTION;
use crate::backend::RawArg;
use crate::memory::node::Origin;
use crate::memory::region::Operand;
use crate::track::Access;
use crate::{Error, Result};

impl Operand<'_> {
    /// What the driver is given for a sampler. On CUDA that is nothing, and the last of `earlier`,
    /// which stands for the operand `before`, becomes a texture.
    pub(crate) fn sampler(&self, before: Option<&Self>, earlier: &mut [RawArg]) -> Result<RawArg> {
        let Origin::Sampler(sampling, None) = self.memory.origin else {
            return Ok(self.argument()?.expect("a whole object is never copied"));
        };
        let read = before.filter(|before| before.region.access == Access::Read);
        let (Some(Origin::Image(image)), Some(arg)) =
            (read.map(|read| &read.memory.origin), earlier.last_mut())
        else {
            let reason = "on CUDA a sampler must come just after the `&Image` that it samples";
            return Err(Error::invalid(ACTION, reason).about(self.region.handle));
        };
        *arg = RawArg::Memory(self.memory.shared.call(ACTION, |_| image.texture(sampling))?, None);
        Ok(RawArg::Omitted)
    }
}
