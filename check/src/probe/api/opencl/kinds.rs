//! OpenCL, and its kinds of object. The codes are `CL_INVALID_CONTEXT` and its like.

use crate::probe::model::{Api, Kind};

pub static API: Api = Api::driver("OpenCL", include_str!("widths.txt"), None);

pub static CONTEXT: Kind = Kind { takes_work: true, ..Kind::new("context", "cl_context", -34) };
/// A device's default queue is shared by all who ask for it.
pub static QUEUE: Kind =
    Kind { is_shared: true, takes_work: true, ..Kind::new("queue", "cl_command_queue", -36) };
pub static MEMORY: Kind = Kind::new("memory object", "cl_mem", -38);
pub static SAMPLER: Kind = Kind::new("sampler", "cl_sampler", -41);
pub static PROGRAM: Kind = Kind::new("program", "cl_program", -44);
pub static KERNEL: Kind = Kind::new("kernel", "cl_kernel", -48);
pub static EVENT: Kind = Kind::new("event", "cl_event", -58);
pub static SHARED_MEMORY: Kind = Kind::counted("shared allocation", "void *");
