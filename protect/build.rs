//! Sets `cfg(supported)` for the systems whose processes this crate knows how to change.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(supported)");
    let target = |key: &str| env::var(format!("CARGO_CFG_TARGET_{key}")).unwrap_or_default();
    let system = ["OS", "ENV", "ARCH", "POINTER_WIDTH"].map(target);
    let is_static = target("FEATURE").split(',').any(|feature| feature == "crt-static");
    let system = system.each_ref().map(String::as_str);
    if matches!(system, ["linux", "gnu", "x86_64" | "aarch64", "64"]) && !is_static {
        println!("cargo::rustc-cfg=supported");
    }
}
