//! Level Zero, and its kinds of object.

use crate::probe::model::{Api, Kind};

pub const NOT_READY: i32 = 1;
const INVALID_ARGUMENT: i32 = 0x7800_0004;
const NULL_HANDLE: i32 = 0x7800_0005;

pub static API: Api = Api::driver("Level Zero", include_str!("widths.txt"), Some(NOT_READY));

pub static CONTEXT: Kind =
    Kind { takes_work: true, ..Kind::new("context", "ze_context_handle_t", NULL_HANDLE) };
pub static QUEUE: Kind =
    Kind { takes_work: true, ..Kind::new("queue", "ze_command_queue_handle_t", NULL_HANDLE) };
pub static LIST: Kind =
    Kind { takes_work: true, ..Kind::new("command list", "ze_command_list_handle_t", NULL_HANDLE) };
pub static MODULE: Kind = Kind::new("module", "ze_module_handle_t", NULL_HANDLE);
pub static KERNEL: Kind = Kind::new("kernel", "ze_kernel_handle_t", NULL_HANDLE);
pub static MEMORY: Kind =
    Kind { is_address: true, ..Kind::new("memory object", "void *", INVALID_ARGUMENT) };
pub static IMAGE: Kind = Kind::new("image", "ze_image_handle_t", NULL_HANDLE);
pub static SAMPLER: Kind = Kind::new("sampler", "ze_sampler_handle_t", NULL_HANDLE);
pub static EVENT_POOL: Kind = Kind::new("event pool", "ze_event_pool_handle_t", NULL_HANDLE);
pub static FENCE: Kind = Kind::new("fence", "ze_fence_handle_t", NULL_HANDLE);
pub static EVENT: Kind = Kind::counted("event", "ze_event_handle_t");
pub static PHYSICAL_MEMORY: Kind = Kind::counted("physical allocation", "ze_physical_mem_handle_t");
