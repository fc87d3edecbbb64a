# Sourced by scripts/test, after toolchains.sh: looks for invalid accesses at exit, and for data races.

# The endings in which handles outlive `main`, or the device or other threads are busy.
under_valgrind() {
    want valgrind command -v valgrind
    want_fixture_tools
    want_test_drivers
    install_missing
    # Drivers leak, and their compilers branch on padding: only invalid accesses count. valgrind
    # runs one thread at a time, and without fair scheduling a busy worker starves the rest.
    export LASTCALL_TEST_WRAPPER="valgrind --quiet --error-exitcode=99 --leak-check=no \
        --undef-value-errors=no --fair-sched=yes --suppressions=$PWD/tests/endings/valgrind.supp"
    export LASTCALL_TEST_DRIVERS=${LASTCALL_TEST_DRIVERS:-standin,pocl,oclgrind,rusticl}
    scripts/lib/matrix --runs 1 --first-seed 1 \
        --only '^[^:]*::(handles_|dropped_by_|in_|kernels_|first_launch_|workers_)' "$@" endings
}

# The standard library is built again, since the sanitizer must see its locks too.
under_tsan() {
    local sysroot version host
    sysroot=$(rustc --print sysroot)
    version=$(rustc --version | cut -d ' ' -f 2)
    [[ -e $sysroot/lib/rustlib/src ]] || sysroot=$(conda_prefix "rust-src-$version" "rust-src=$version")
    host=$(rustc --version --verbose | sed -n 's/^host: //p')
    # Under the sanitizer, printing a backtrace outlasts a test's deadline, and so do the largest graphs.
    export RUST_BACKTRACE=0
    # The last variable is cargo's only way to take the sources from outside the toolchain.
    RUSTC_BOOTSTRAP=1 RUSTFLAGS=-Zsanitizer=thread CARGO_TARGET_DIR=$(target_dir)/tsan \
        TSAN_OPTIONS="halt_on_error=1 die_after_fork=0 ${TSAN_OPTIONS:-}" \
        __CARGO_TESTS_ONLY_SRC_ROOT=$sysroot/lib/rustlib/src/rust/library \
        cargo test -Zbuild-std --target "$host" -p lastcall-shutdown --tests --no-fail-fast "$@" \
        -- --skip million --skip large_graph
}
