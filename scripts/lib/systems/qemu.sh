# Sourced by arm.sh: builds for aarch64 Linux on x86-64, and runs under qemu.

arm=aarch64-linux-gnu

# arm_packages NAME PACKAGE...: unpacks Debian's arm64 packages and all that they need once, in the
# user's cache, and prints where. The machine's own apt learns nothing of it.
arm_packages() {
    local root=$cache/$1 state package
    shift
    if [[ ! -e $root/.installed ]]; then
        state=$root/apt
        mkdir -p "$state"/{lists,archives}/partial
        local apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::State::Lists=$state/lists"
            -o Dir::State::Status=/dev/null -o "Dir::Cache=$state" -o APT::Sandbox::User=root -o Debug::NoLocking=1)
        { "${apt[@]}" update && "${apt[@]}" install --download-only --yes --no-install-recommends "$@"; } >&2 || return
        # Debian 12's packages have files under both names.
        mkdir -p "$root"/usr/{bin,lib}
        ln -sfn usr/bin "$root/bin"
        ln -sfn usr/lib "$root/lib"
        for package in "$state"/archives/*.deb; do
            dpkg --fsys-tarfile "$package" | tar -x --keep-directory-symlink -C "$root" || return
        done
        rm -r "$state"
        touch "$root/.installed"
    fi
    echo "$root"
}

# enter_arm ROOT: lets this shell and its children run aarch64 programs, with ROOT's libraries where
# Debian has them. The caller is in user and mount namespaces of its own, so no other process sees it.
enter_arm() {
    mount -t binfmt_misc none /proc/sys/fs/binfmt_misc
    # An ELF header for that machine, and the bits of it that count.
    local magic='\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00'
    local mask='\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff'
    echo ":aarch64:M::$magic:$mask:$(command -v qemu-aarch64-static):PF" >/proc/sys/fs/binfmt_misc/register
    mount -t overlay -o "lowerdir=/usr/lib:$1/usr/lib" none /usr/lib
}

# make_runner ROOT FOLDER: has cargo link for aarch64, and run with a path on which every program is
# for that machine. The compilers are cross-compilers, since emulated ones take minutes.
make_runner() {
    local tool libraries=$1/usr/lib/$arm
    mkdir -p "$2"/{bin,vendors}
    # PoCL finds its parts from the path by which it was loaded.
    echo "$libraries/$(<"$1/etc/OpenCL/vendors/pocl.icd")" >"$2/vendors/pocl.icd"
    for tool in cc:gcc c++:g++ gcc g++ as ld nm objcopy readelf strip; do
        ln -sf "$(command -v "$arm-${tool#*:}")" "$2/bin/${tool%:*}"
    done
    ln -sf "$1/usr/bin/dash" "$2/bin/sh"
    # A test that builds the C library needs this machine's linker for the build scripts.
    printf '#!/usr/bin/env bash\nunset COMPILER_PATH\nPATH=%q exec cargo "$@"\n' "$PATH" >"$2/cargo"
    local variables=(
        "PATH=$2/bin:$1/usr/bin:$PATH" "CARGO=$2/cargo"
        "COMPILER_PATH=$2/bin" "OCL_ICD_VENDORS=$2/vendors/" "POCL_CACHE_DIR=$2/pocl-cache"
        # This machine's clang may hide PoCL's, and nothing has made the links that choose NumPy's BLAS.
        "LD_LIBRARY_PATH=$(echo "$1"/usr/lib/llvm-*/lib):$libraries/blas:$libraries/lapack"
        # What is in the user's own is for x86-64.
        "XDG_CACHE_HOME=$2/cache"
    )
    printf '#!/usr/bin/env bash\nexec env %s "$@"\n' "${variables[*]@Q}" >"$2/run"
    chmod +x "$2"/{cargo,run}
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=$arm-gcc CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=$2/run
}
