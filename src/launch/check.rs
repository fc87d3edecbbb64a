//! Holding a launch's arguments against the kernel's parameters.

use std::convert::Infallible;

use crate::Args;
use crate::backend::{DeviceInfo, KernelInfo, Param};
use crate::launch::args::Kind;

pub(super) const ACTION: &str = "launch a kernel";

#[inline(always)]
pub(super) fn check_arguments(
    args: &impl Args,
    kernel: &KernelInfo,
    device: &DeviceInfo,
) -> Result<(), String> {
    let (mut local_bytes, mut count, mut mismatch) = (kernel.static_local_bytes, 0, None);
    let params = kernel.params.as_deref();
    let Ok(()) = args.visit::<Infallible>(
        #[inline(always)]
        |position, arg| {
            if let Kind::Local(bytes) = arg.0 {
                local_bytes = local_bytes.saturating_add(bytes);
            }
            if kernel.local_is_implicit && matches!(arg.0, Kind::Local(_) | Kind::Sampler(_)) {
                return Ok(());
            }
            let param = params.and_then(|params| params.get(count));
            if let Some(&param) = param.filter(|&&param| !fits(arg.0, param)) {
                mismatch.get_or_insert_with(|| describe_mismatch(position, arg.0, param));
            }
            count += 1;
            Ok(())
        },
    );
    if let Some(params) = params.filter(|params| params.len() != count) {
        return Err(describe_count(params.len(), count));
    }
    if local_bytes > device.max_local_bytes {
        mismatch.get_or_insert_with(|| describe_excess(local_bytes, device.max_local_bytes));
    }
    mismatch.map_or(Ok(()), Err)
}

#[inline(always)]
fn fits(arg: Kind<'_>, param: Param) -> bool {
    match (arg, param) {
        (Kind::Memory(_) | Kind::Null, Param::Bytes(size)) => size == size_of::<u64>(),
        (Kind::Value(_, given), Param::Bytes(size) | Param::Value(Some(size))) => given == size,
        (Kind::Memory(_) | Kind::Null, Param::Memory)
        | (Kind::Local(_), Param::Local)
        | (Kind::Value(..) | Kind::Sampler(_), Param::Value(None))
        | (_, Param::Unknown) => true,
        _ => false,
    }
}

#[cold]
fn describe_mismatch(position: usize, arg: Kind<'_>, param: Param) -> String {
    let given = match arg {
        Kind::Memory(_) | Kind::Null => "a buffer".into(),
        Kind::Sampler(_) => "a sampler".into(),
        Kind::Value(_, size) => format!("a value of {size} bytes"),
        Kind::Local(_) => "local memory".into(),
    };
    let wanted = match param {
        Param::Bytes(size) => format!("has {size} bytes"),
        Param::Value(Some(size)) => format!("is a value of {size} bytes"),
        Param::Value(None) | Param::Unknown => "is a value".into(),
        Param::Memory => "is a buffer".into(),
        Param::Local => "is local memory".into(),
    };
    format!("argument {position} is {given}, but the parameter {wanted}")
}

#[cold]
fn describe_count(wanted: usize, given: usize) -> String {
    format!("it takes {wanted} argument(s), but was given {given}")
}

#[cold]
fn describe_excess(bytes: usize, most: usize) -> String {
    format!("a group needs {bytes} bytes of local memory, but the device has {most}")
}
