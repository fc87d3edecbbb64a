# Sourced by the scripts, after install.sh and conda.sh: a compiler for the other systems.

# Puts the oldest supported Rust first on the path, with the standard library of each target.
use_cross_rust() {
    local version packages target prefix
    version=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    packages=("rust=$version")
    for target in x86_64-unknown-linux-gnu aarch64-unknown-linux-gnu x86_64-pc-windows-msvc x86_64-apple-darwin; do
        packages+=("rust-std-$target=$version")
    done
    prefix=$(conda_prefix "rust-$version-targets" "${packages[@]}") || return
    CARGO_TARGET_DIR=$(target_dir)/cross
    export CARGO_TARGET_DIR PATH=$prefix/bin:$PATH
}
