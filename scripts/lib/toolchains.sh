# Sourced by the scripts, after install.sh: compilers and system libraries from conda-forge.

# conda_create FOLDER PACKAGE...
conda_create() {
    local conda
    conda=$(command -v micromamba || command -v mamba || command -v conda) || {
        echo "Install micromamba, mamba or conda, then run this again." >&2
        return 1
    }
    "$conda" create --quiet --yes --prefix "$1" --override-channels --channel conda-forge "${@:2}" >&2
}

# conda_prefix NAME PACKAGE...: installs the packages once, without their dependencies, in the
# user's cache, and prints where.
conda_prefix() {
    local prefix=$cache/$1
    if [[ ! -e $prefix/.installed ]]; then
        conda_create "$prefix" --no-deps "${@:2}" || return
        touch "$prefix/.installed"
    fi
    echo "$prefix"
}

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

# link_against_old_glibc MACHINE COMPILER FOLDER: sets cargo's linker for x86_64 or aarch64.
# The build machine's libgcc_s may itself need a later glibc, which is no matter: each machine loads its own.
link_against_old_glibc() {
    local platform=${1/x86_64/64} old_system sysroot flags
    old_system=$(conda_prefix "manylinux-2.28-$1" "sysroot_linux-$platform=2.28" "libgcc-devel_linux-$platform=13") || return
    sysroot=$old_system/$1-conda-linux-gnu/sysroot
    flags=(--sysroot="$sysroot" -B"$sysroot/usr/lib64" -L"$sysroot/usr/lib64" -L"$(echo "$old_system"/lib/gcc/*/*)")
    mkdir -p "$3"
    printf '#!/usr/bin/env bash\nexec %s %s "$@" -Wl,--allow-shlib-undefined\n' "$2" "${flags[*]@Q}" >"$3/linker"
    chmod +x "$3/linker"
    export "CARGO_TARGET_${1^^}_UNKNOWN_LINUX_GNU_LINKER=$3/linker"
}
