# Sourced by scripts/systems: each way to protect a program, on other releases of glibc.
# A part is a version from conda-forge or a suite of Debian's, and runs in a root of its own.

parts=(2.17 2.28 bullseye trixie sid)
sysroot=x86_64-conda-linux-gnu/sysroot/lib64
preload=LD_PRELOAD=/lib64/liblastcall_preload.so

# Everything is linked against the oldest, so that it loads on all.
prepare() {
    need_cargo
    want debian-archive-keyring test -e /usr/share/keyrings/debian-archive-keyring.gpg
    install_missing
    toolchain=$(conda_prefix glibc-2.17 sysroot_linux-64=2.17 kernel-headers_linux-64=3.10 binutils_impl_linux-64 \
        ld_impl_linux-64 zstd gcc_impl_linux-64=13 libgcc-devel_linux-64=13 libgcc libstdcxx)
    local cc=$toolchain/bin/x86_64-conda-linux-gnu-gcc sources=check/tests/programs/fragile built
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    mkdir "$work/files"
    cargo rustc --quiet -p lastcall-check --bin lastcall -- -C "linker=$cc"
    cargo rustc --quiet -p lastcall-capi --lib --crate-type cdylib -- -C "linker=$cc"
    cargo rustc --quiet -p lastcall-preload -- -C "linker=$cc"
    built=$(target_dir)/debug
    cp "$built"/{lastcall,liblastcall_preload.so} "$toolchain/lib/libgcc_s.so.1" "$work/files"
    cp "$built/liblastcall_capi.so" "$work/files/liblastcall.so.0"
    "$cc" -shared -fPIC -Wl,-soname,libcuda.so.1 $sources/driver.c -o "$work/files/libcuda.so.1"
    "$cc" $sources/program.c "$work/files/libcuda.so.1" -pthread -ldl -o "$work/files/program"
    # The root has no `env`. With no command, this does nothing.
    "$cc" -xc - -include stdlib.h -include string.h -include unistd.h -o "$work/files/env" <<<'
        int main(int argc, char **argv) {
            while (*++argv && strstr(*argv, "=")) putenv(*argv);
            return *argv && execvp(*argv, argv);
        }'
}

# debian_glibc SUITE: unpacks that release's libc once, in the user's cache, and prints its folder.
debian_glibc() {
    local root=$cache/glibc-$1 state=$work/apt-$1
    if [[ ! -e $root ]]; then
        mkdir -p "$state/partial"
        echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian $1 main" >"$state.list"
        local apt=(apt-get -qq -o "Dir::Etc::SourceList=$state.list" -o Dir::Etc::SourceParts=/dev/null
            -o "Dir::State::Lists=$state" -o Dir::State::Status=/dev/null -o "Dir::Cache=$state" -o APT::Sandbox::User=root)
        (cd "$state" && "${apt[@]}" update && "${apt[@]}" download libc6 && dpkg -x libc6_*.deb "$root") >&2 || return
    fi
    dirname "$(find "$root" -name libc.so.6)"
}

# make_root FOLDER: sets `root` to one with our files and that folder's libc.
make_root() {
    root=$(mktemp -d -p "$work")
    mkdir "$root"/{dev,lib64,proc,tmp}
    cp -L "$1"/{ld-linux-x86-64.so.2,lib{c,m}.so.6,libdl.so.2,libpthread.so.0,lib{rt,util}.so.1} "$work"/files/* "$root/lib64"
    grep -aom 1 'release version [0-9.]*[0-9]' "$root/lib64/libc.so.6"
}

# expect STATUS PATTERN [VARIABLE=VALUE] COMMAND...: runs it in the root, and matches its whole output.
expect() {
    local output status=0
    output=$(unshare -rm sh -c 'mount --rbind /proc "$0/proc" && mount --rbind /dev "$0/dev" && exec "$@"' "$root" \
        timeout 60 env -i LD_LIBRARY_PATH=/lib64 "$(PATH=$PATH:/usr/sbin command -v chroot)" "$root" \
        /lib64/env PATH=/lib64 "${@:3}" 2>&1) || status=$?
    if ((status != $1)) || [[ $output != $2 ]]; then
        printf 'FAILED  %s gave status %s, and:\n%s\n' "${*:3}" "$status" "$output"
        return 1
    fi
    echo "ok      ${*:3}"
}

try_protection() {
    local libc ending status
    libc=$("$@")
    make_root "$libc"
    expect 134 '*' program returns
    expect 1 '*late-call*' lastcall check -- program returns
    for ending in returns exits_twice exits_on_four_threads has_a_worker; do
        [[ $ending == exits_twice ]] && status=5 || status=0
        expect $status done program $ending early
        expect $status done program $ending late
        expect $status done lastcall run -- program $ending
        expect $status done $preload program $ending
    done
}

part_2.17() {
    local refusal='*glibc 2.28 or later is needed, and this is 2.17'
    make_root "$toolchain/$sysroot"
    expect 2 "$refusal" lastcall run -- env
    expect 2 "$refusal" lastcall check -- env
    expect 90 "$refusal" program returns early
    expect 0 '' $preload env
}
part_2.28() {
    try_protection echo "$(conda_prefix sysroot-2.28 sysroot_linux-64=2.28)/$sysroot"
    # This dynamic linker has a gap of 2 MiB, and where the libraries land in it differs from run to run.
    for _ in {1..200}; do expect 0 done $preload program returns; done | uniq -c
}
part_bullseye() { try_protection debian_glibc bullseye; }
part_trixie() { try_protection debian_glibc trixie; }
part_sid() { try_protection debian_glibc sid; }
