# Sourced by scripts/systems: the suites for aarch64 Linux, under qemu.

source scripts/lib/systems/qemu.sh
parts=(core endings command pages pocl wheel)

# The script starts again in namespaces of its own, in which it can have qemu run aarch64 programs.
prepare() {
    want_fixture_tools
    want qemu-user-static command -v qemu-aarch64-static
    want g++-aarch64-linux-gnu command -v $arm-g++
    install_missing
    root=$(arm_packages arm64 pocl-opencl-icd ocl-icd-libopencl1 dash coreutils python3-pyopencl python3-pytest)
    [[ $0 == in-namespaces ]] || exec unshare --map-root-user --mount bash -c 'source scripts/systems' in-namespaces arm "$@"

    use_cross_rust
    tools=$(python_environment release 'auditwheel==6.*' hatchling patchelf)
    work=$CARGO_TARGET_DIR/arm
    enter_arm "$root"
    make_runner "$root" "$work"
    CC=$arm-gcc CXX=$arm-g++ tests/fixtures/build "$work/fixtures"
    export CARGO_BUILD_TARGET=aarch64-unknown-linux-gnu LASTCALL_TEST_FIXTURES=$work/fixtures
    export LASTCALL_TEST_DRIVERS=${LASTCALL_TEST_DRIVERS:-standin}
}

# test_without "TEST..." CARGO_OPTION...: runs the tests but for some that cannot work here, and says so.
test_without() {
    local tests
    read -ra tests <<<"$1"
    echo "skipped under qemu: ${tests[*]}"
    cargo test "${@:2}" -- "${tests[@]/#/--skip=}"
}

part_core() {
    # /proc shows the host's system calls, so the guard cannot see a thread that Rust's `exit` has
    # stopped. And the namespace has only root, whom no limit on threads binds.
    local beyond_qemu=(rust_exit_in_a_{callback,hook,release} rust_exit_under_a_pass one_thread_does_all_the_work)
    # Emulated and unoptimized, a graph of a million nodes takes minutes.
    CARGO_PROFILE_DEV_OPT_LEVEL=1 test_without "${beyond_qemu[*]}" -p lastcall-shutdown -p lastcall-protect --lib --test graph --test exits
    # qemu's `posix_spawn` succeeds when there is no such program.
    test_without missing_program_is_named --test harness --test handles
}

part_endings() {
    cargo test --test endings --test endings_interposed --test endings_c_main
}

part_command() {
    # qemu has a thread of its own, and no seccomp, subreaper, LeakSanitizer or valgrind. It keeps the last
    # real-time signals for itself.
    local beyond_qemu=(protect_starts_nothing protect_says_that_the_system_forbids_it background_process_is_followed
        timeout_ends_every_descendant sanitizers_work_as_before valgrind_still_finds_its_errors
        deadlock_is_explained_without_ptrace hang_leads_with_the_ service_lives_through_every_signal
        thread_sanitizer_s signal_for_the_group_arrives_once command_pauses_with_the_program)
    test_without "${beyond_qemu[*]}" -p lastcall-check --test command
    # qemu can deadlock in a child that one of several threads has forked.
    RUST_TEST_THREADS=1 test_without address_sanitizer_still_starts -p lastcall-check --test env
}

part_pages() (
    # The dynamic linker allocates from the rest of its last page, which qemu maps only as far as 4 KiB.
    # Copying this variable makes it map pages of its own first.
    printf -v GLIBC_TUNABLES %65536s ''
    export GLIBC_TUNABLES QEMU_PAGESIZE
    for QEMU_PAGESIZE in 16384 65536; do
        "$work/run" python3 -c "import mmap; assert mmap.PAGESIZE == $QEMU_PAGESIZE"
        for tests in protect_works _is_refused; do
            cargo test -p lastcall-check --test command $tests
        done
    done
)

part_pocl() {
    LASTCALL_DEVICE=opencl:0 cargo run --quiet --example demo
}

# The package's own tests, and then a PyOpenCL program that crashes on PoCL unless it is protected.
part_wheel() (
    link_against_old_glibc aarch64 "$arm-gcc" "$work"
    rm -rf "$work/wheel"
    export PATH=$tools/bin:$PATH
    hatchling build --target wheel --directory "$work/wheel/built"
    auditwheel repair --wheel-dir "$work/wheel" "$work"/wheel/built/*.whl
    pip install --quiet --disable-pip-version-check --no-index --platform manylinux_2_28_aarch64 --only-binary :all: \
        --target "$work/wheel/installed" "$work"/wheel/*.whl
    export PYTHONPATH=$work/wheel/installed PYTHONDONTWRITEBYTECODE=1
    "$work/run" python3 -m pytest -q -rs -p no:cacheprovider python/tests/test_{runtime,endings}.py tests/arm
)
