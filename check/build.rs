//! Links `lastcall` as a shared object that can also be executed, so that the command is its own
//! probe: one file to install, and nothing to unpack or to go stale.
//!
//! Link-time optimization across crates breaks this: it recompiles the libraries for an executable,
//! and the linker then refuses their thread-locals (`R_X86_64_TPOFF32`).

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=exports.map");
    let root = env::var("CARGO_MANIFEST_DIR").expect("cargo sets CARGO_MANIFEST_DIR");
    let arguments = [
        "-shared",
        "-Wl,--no-undefined",
        // The start-up code of an executable, which `-shared` leaves out.
        "-l:Scrt1.o",
        "-Wl,--entry=_start",
        "-Xlinker",
        &format!("--version-script={root}/exports.map"),
    ];
    for argument in arguments {
        println!("cargo::rustc-link-arg-bins={argument}");
    }
}
