# Sourced by scripts/systems: the suites for Windows, under Wine and on Intel's CPU driver.

source scripts/lib/systems/wine.sh
parts=(core handles endings c python)

prepare() {
    want_fixture_tools
    install_windows_parts
    use_cross_rust
    tools=$(python_environment release 'cmake==4.*' hatchling ninja)
    work=$CARGO_TARGET_DIR/windows
    make_linker "$work/linker"
    build_door "$work/fixtures"
    start_wine "$work"

    LASTCALL_TEST_FIXTURES=$(windows_path "$work/fixtures")
    export LASTCALL_TEST_FIXTURES LASTCALL_TEST_DRIVERS=intel-windows CARGO_BUILD_TARGET=x86_64-pc-windows-msvc
    # The wheel and CMake ask for a release build, which here may as well be quick.
    export CARGO_PROFILE_RELEASE_OPT_LEVEL=0 PATH=$tools/bin:$PATH
    built=$CARGO_TARGET_DIR/$CARGO_BUILD_TARGET/debug
}

part_core() {
    cargo test -p lastcall-shutdown --tests
    cargo test --test windows
}

part_handles() {
    cargo test --test handles
}

# from_each_host COMMAND...
from_each_host() {
    cargo build --example endings_dll
    echo "==> from an EXE"
    "$@"
    echo "==> from a DLL"
    LASTCALL_TEST_DLL=$(windows_path "$built/examples/endings_dll.dll") "$@"
}

part_endings() {
    from_each_host cargo test --test endings
}

matrix() {
    local suite
    suite=$(cargo build --test endings --message-format=json-render-diagnostics |
        sed -n '/"kind":\["test"\]/s/.*"executable":"\([^"]*\)".*/\1/p')
    printf '#!/usr/bin/env bash\nexec wine %q "$@"\n' "$suite" >"$work/endings"
    chmod +x "$work/endings"
    from_each_host scripts/lib/matrix "$@" "$work/endings"
}

part_c() {
    # The C programs get the runtime that Microsoft's compiler links, and the C++ one MinGW's older one.
    $mingw-gcc-posix -dumpspecs | sed 's/-lmsvcrt/-lucrt/g' >"$work/ucrt.specs"
    local ucrt="-specs=$work/ucrt.specs -D_UCRT -Wl,-u,__intrinsic_setjmp,--defsym=_setjmp=__intrinsic_setjmp"
    local flags="-static -pthread -Wall -Werror" way
    local cross=(-GNinja -DCMAKE_SYSTEM_NAME=Windows)
    rm -rf "$work/cmake"
    cmake "${cross[@]}" -B "$work/cmake/library"
    cmake --build "$work/cmake/library"
    cmake --install "$work/cmake/library" --prefix "$work/cmake/my tools"
    for way in "CMAKE_PREFIX_PATH=$work/cmake/my tools" "LASTCALL_SOURCE=$PWD"; do
        CC=$mingw-gcc-posix CXX=$mingw-g++-posix CFLAGS="$flags $ucrt" CXXFLAGS=$flags \
            cmake "${cross[@]}" "-D$way" -DCMAKE_CROSSCOMPILING_EMULATOR=wine -S tests/windows -B "$work/cmake/${way%%=*}"
        cmake --build "$work/cmake/${way%%=*}"
        ctest --test-dir "$work/cmake/${way%%=*}" --output-on-failure --no-tests=error
    done
}

part_python() {
    rm -rf "$work/python"
    hatchling build --target wheel --directory "$work/python"
    pip install --quiet --disable-pip-version-check --no-index --platform win_amd64 --only-binary :all: \
        --target "$work/python" "$work"/python/*.whl
    cargo build -p lastcall-hosts --example python_scaler
    cp "$built/examples/python_scaler.dll" "$work/python/scaler.pyd"
    PYTHONPATH=$(windows_path "$work/python")\;$(windows_path "$(windows_wheels windows-pytest pytest colorama)")
    # Under Wine, Python takes only pipes for its streams.
    true | PYTHONPATH=$PYTHONPATH PYTHONDONTWRITEBYTECODE=1 wine "$runtime/python.exe" -m pytest -q -rs -p no:cacheprovider \
        python/tests/test_{runtime,endings}.py tests/windows 2>&1 | cat
}
