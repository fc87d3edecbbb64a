# Sourced by the scripts, after conda.sh: links so that the result runs on any glibc from 2.28.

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
