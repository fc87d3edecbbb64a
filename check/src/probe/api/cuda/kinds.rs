//! CUDA, and its kinds of object.

use crate::probe::model::{Api, Kind};

const INVALID_VALUE: i32 = 1;
pub const INVALID_CONTEXT: i32 = 201;
const INVALID_HANDLE: i32 = 400;
pub const NOT_READY: i32 = 600;

pub static API: Api = Api::driver("CUDA", include_str!("widths.txt"), Some(NOT_READY));

pub static CONTEXT: Kind = Kind {
    is_shared: true,
    takes_work: true,
    ..Kind::new("context", "CUcontext", INVALID_CONTEXT)
};
pub static STREAM: Kind =
    Kind { takes_work: true, ..Kind::new("stream", "CUstream", INVALID_HANDLE) };
pub static MODULE: Kind = Kind::new("module", "CUmodule", INVALID_HANDLE);
pub static LIBRARY: Kind = Kind::new("library", "CUlibrary", INVALID_HANDLE);
pub static FUNCTION: Kind =
    Kind { has_release: false, ..Kind::new("kernel", "CUfunction", INVALID_HANDLE) };
pub static KERNEL: Kind =
    Kind { has_release: false, ..Kind::new("kernel", "CUkernel", INVALID_HANDLE) };
pub static MEMORY: Kind =
    Kind { is_address: true, ..Kind::new("memory object", "CUdeviceptr", INVALID_VALUE) };
pub static HOST_MEMORY: Kind = Kind::new("host memory object", "void *", INVALID_VALUE);
pub static ARRAY: Kind = Kind::new("array", "CUarray", INVALID_HANDLE);
pub static EVENT: Kind = Kind::new("event", "CUevent", INVALID_HANDLE);
pub static GRAPH: Kind = Kind { is_shared: false, ..Kind::counted("graph", "CUgraph") };
pub static GRAPH_EXEC: Kind = Kind::counted("executable graph", "CUgraphExec");
pub static PHYSICAL_MEMORY: Kind =
    Kind::counted("physical allocation", "CUmemGenericAllocationHandle");
pub static ADDRESS_RANGE: Kind = Kind::counted("address range", "CUdeviceptr");
pub static IPC_MEMORY: Kind = Kind::counted("IPC mapping", "CUdeviceptr");
pub static TEXTURE: Kind = Kind::counted("texture", "CUtexObject");
pub static SURFACE: Kind = Kind::counted("surface", "CUsurfObject");
