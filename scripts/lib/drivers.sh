# Sourced by scripts/test, after toolchains.sh: drivers and headers that the tests use if they are there.

drivers=${LASTCALL_DRIVERS_DIR:-$cache/drivers}

# The tables of check/ are tested against these. To move to newer ones, change both versions here and
# HEADER_VERSION in check/src/probe/api/cuda, and run the test `headers` once with LASTCALL_TEST_REWRITE=1.
install_cuda_headers() {
    local folder=$cache/cuda-headers-13050
    [[ ! -e $folder/lib ]] || return 0
    want python3-pip python3 -m pip --version
    install_missing
    python3 -m pip install --quiet --no-deps --upgrade --target "$folder/wheel" nvidia-cuda-runtime==13.5.76
    cp -r "$folder"/wheel/nvidia/cu13/{include,lib} "$folder"
    rm -r "$folder/wheel"
}

# Intel's driver, two loaders and the header, from Debian 12 and conda-forge. The driver needs no GPU
# in a mode in which it only records its commands.
install_level_zero() (
    conda_prefix level-zero-1.33 level-zero=1.33 libstdcxx libgcc >/dev/null
    [[ ! -e $cache/level-zero ]] || return 0
    want libllvm14 has_library libLLVM-14.so.1
    install_missing
    work=$(mktemp -d)
    trap 'rm -rf "$work"' EXIT
    cd "$work"
    # Installing them would add a platform to the system's OpenCL.
    apt-get -qq -o APT::Sandbox::User=root download intel-opencl-icd libze1 libze-dev libigc1 libigdfcl1 libigdgmm12 \
        libopencl-clang14 libllvmspirvlib14 libclang-cpp14
    for package in *.deb; do dpkg -x "$package" unpacked; done
    mv unpacked "$cache/level-zero"
)

# These wheels hold only native libraries, which are unpacked into PREFIX/lib.
old_intel() {
    local prefix=$1 version=$2 tbb=$3 wheel library
    install_driver intel2026
    python3 -m pip download --quiet --no-deps --only-binary :all: --dest "$prefix/wheels" \
        "intel-opencl-rt==$version" "tbb==$tbb"
    mkdir -p "$prefix/lib"
    for wheel in "$prefix"/wheels/*.whl; do
        python3 -m zipfile --extract "$wheel" "$prefix/wheels/unpacked"
    done
    cp -r "$prefix"/wheels/unpacked/*.data/data/lib/. "$prefix/lib"
    rm -r "$prefix/wheels"
    # They also need Intel's compiler libraries, and work with the current ones.
    for library in libsvml.so libimf.so libirng.so libintlc.so.5; do
        cp -L "$drivers/intel2026/lib/$library" "$prefix/lib"
    done
}

install_driver() {
    local name=$1 prefix=$drivers/$1
    [[ ! -e $prefix/.installed ]] || return 0
    case $name in
        level-zero) install_level_zero; return ;;
        pocl7) set -- conda_create "$prefix" 'pocl=7' ;;
        intel2026) set -- conda_create "$prefix" 'intel-opencl-rt=2026' ;;
        intel2023) set -- old_intel "$prefix" '2023.2.*' '2021.10.*' ;;
        intel2021) set -- old_intel "$prefix" '2021.4.*' '2021.4.*' ;;
        *) refuse "there is no driver named '$name'" ;;
    esac
    echo "Installing $name in $prefix"
    # Whatever is here is left from an interrupted run.
    rm -rf "$prefix"
    "$@"
    touch "$prefix/.installed"
}
