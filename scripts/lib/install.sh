# Sourced by the scripts: finds what is missing, and installs it on Debian and Ubuntu.
# Elsewhere it names what to install.

missing=()
# Where the scripts keep what they download.
cache=${XDG_CACHE_HOME:-$HOME/.cache}/lastcall

# want PACKAGE TEST...: notes PACKAGE as missing unless the test succeeds.
want() {
    local package=$1
    shift
    "$@" >/dev/null 2>&1 || missing+=("$package")
}

has_library() {
    local cache
    cache=$(PATH="$PATH:/sbin:/usr/sbin" ldconfig -p 2>/dev/null) && [[ $cache == *"$1 "* ]]
}

has_gpu() {
    [[ -e /dev/nvidiactl || -e /dev/dxg ]] && has_library libcuda.so.1
}

has_opencl_driver() {
    has_library libOpenCL.so.1 || return
    [[ -n ${OCL_ICD_VENDORS:-} ]] && return
    local icd
    for icd in /etc/OpenCL/vendors/*.icd; do
        # Desktops get Mesa's two platforms by default, and they offer no device unless set up.
        [[ -e $icd && $icd != */mesa.icd && $icd != */rusticl.icd ]] && return
    done
    return 1
}

# Older releases of the package have only Clover, and newer ones only rusticl.
has_mesa() {
    has_library libRusticlOpenCL.so.1 || has_library libMesaOpenCL.so.1
}

has_opencl_headers() {
    echo '#include <CL/cl_icd.h>' | cc -E -x c -
}

want_pocl() {
    want ocl-icd-libopencl1 has_library libOpenCL.so.1
    want pocl-opencl-icd has_library libpocl.so.2
}

want_fixture_tools() {
    want g++ command -v g++
    want make command -v make
    want opencl-c-headers has_opencl_headers
    want ocl-icd-libopencl1 has_library libOpenCL.so.1
}

want_host_tools() {
    want python3 python3 -c 'import multiprocessing'
    want pkg-config command -v pkg-config
}

want_test_drivers() {
    want_pocl
    want oclgrind command -v oclgrind
    want mesa-opencl-icd has_mesa
}

# Mesa's drivers for the processor, and what building on them takes.
want_graphics() {
    want glslang-tools command -v glslangValidator
    want libegl-dev test -e /usr/include/EGL/egl.h
    want libegl-mesa0 has_library libEGL_mesa.so.0
    want libgl1-mesa-dri compgen -G '/usr/lib/*/dri/swrast_dri.so'
    want libgles-dev test -e /usr/include/GLES3/gl31.h
    want libvulkan-dev test -e /usr/include/vulkan/vulkan.h
    want mesa-vulkan-drivers compgen -G '/usr/share/vulkan/icd.d/lvp_icd*'
    want vulkan-validationlayers compgen -G '/usr/share/vulkan/explicit_layer.d/*validation*'
}

install_missing() {
    ((${#missing[@]})) || return 0
    local packages sudo=()
    mapfile -t packages < <(printf '%s\n' "${missing[@]}" | sort -u)
    missing=()
    ((EUID == 0)) || sudo=(sudo)
    if ! command -v apt-get >/dev/null || { ((EUID != 0)) && ! command -v sudo >/dev/null; }; then
        echo "Install these (the names are Debian's), then run this again: ${packages[*]}" >&2
        return 1
    fi
    echo "Installing what is missing: ${packages[*]}" >&2
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${packages[@]}" >&2
}

need_cargo() {
    command -v cargo >/dev/null && return
    echo "Rust is needed: install it with rustup, then run this again." >&2
    return 1
}

target_dir() {
    echo "${CARGO_TARGET_DIR:-$PWD/target}"
}

# Prints the comment at the top of the script.
usage() {
    sed -n '2,/^set /s/^# \?//p' "scripts/${0##*/}"
}

refuse() {
    echo "${0##*/}: $*; see --help" >&2
    exit 2
}
