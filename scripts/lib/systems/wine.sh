# Sourced by windows.sh: builds for Windows with MinGW's parts and Rust's
# own linker, and runs under Wine with Microsoft's C runtime and Intel's OpenCL driver.

mingw=x86_64-w64-mingw32

# Sets `runtime`, which has the C runtime and Python, and `driver`.
install_windows_parts() {
    want wine command -v wine
    want wine64 test -e /usr/lib/wine/wine64
    want g++-mingw-w64-x86-64-posix command -v $mingw-g++-posix
    want opencl-c-headers has_opencl_headers
    install_missing
    runtime=$(conda_prefix windows-runtime --platform win-64 ucrt vc14_runtime python=3.12 libzlib libffi bzip2 liblzma libexpat)
    driver=$(windows_wheels windows-opencl --no-deps 'intel-opencl-rt==2026.*' 'intel-cmplr-lib-rt==2026.*' 'tbb==2023.*')/Library/bin
}

# windows_wheels NAME PACKAGE...: unpacks them once, in the user's cache, and prints where.
windows_wheels() {
    local folder=$cache/$1
    shift
    if [[ ! -e $folder/.installed ]]; then
        "$(python_environment release hatchling)/bin/pip" install --quiet --disable-pip-version-check --upgrade \
            --platform win_amd64 --python-version 3.12 --only-binary :all: --target "$folder" "$@" >&2 || return
        touch "$folder/.installed"
    fi
    echo "$folder"
}

# make_linker FOLDER: has cargo link for the MSVC target without Microsoft's libraries.
make_linker() {
    local folder=$1 libraries=/usr/$mingw/lib name
    mkdir -p "$folder"
    for name in advapi32 kernel32 ntdll userenv ws2_32 dbghelp; do
        ln -sf "$libraries/lib$name.a" "$folder/$name.lib"
    done
    ln -sf "$libraries/libucrt.a" "$folder/msvcrt.lib"
    ln -sf "$libraries/libucrt.a" "$folder/legacy_stdio_definitions.lib"
    $mingw-gcc-posix -c tests/fixtures/windows/msvc.s -o "$folder/msvc.o"
    local lld parts
    lld=$(echo "$(rustc --print sysroot)"/lib/rustlib/*/bin/rust-lld)
    "$lld" -flavor link /lib /machine:x64 /def:tests/fixtures/windows/vcruntime140.def /out:"$folder/vcruntime.lib"
    parts=(-lldmingw "/libpath:$folder" /alternatename:__image_base__=__ImageBase /ignore:4099 "$folder/msvc.o" vcruntime.lib
        "$libraries"/lib{mingw32,mingwex,ucrt,kernel32}.a "$($mingw-gcc-posix -print-libgcc-file-name)")
    cat >"$folder/lld-link" <<END
#!/usr/bin/env bash
[[ \$1 != -flavor ]] || shift 2
start=crt2.o
[[ " \$* " != *" /DLL "* ]] || start="dllcrt2.o /entry:DllMainCRTStartup"
exec ${lld@Q} -flavor link "\$@" $libraries/\$start ${parts[*]@Q}
END
    chmod +x "$folder/lld-link"
    export CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_LINKER=$folder/lld-link
}

# Wine shows the whole file system as drive Z.
windows_path() {
    echo "Z:${1//\//\\}"
}

# start_wine FOLDER: makes a Windows of its own there, and keeps it running until the script ends.
start_wine() {
    export WINEPREFIX=$1/prefix WINEDEBUG=-all DISPLAY='' WAYLAND_DISPLAY=''
    # Microsoft's runtime and Khronos's loader replace Wine's, and nothing may open a window.
    export WINEDLLOVERRIDES='mscoree=;mshtml=;winemenubuilder.exe=;winedbg.exe=d;dxgi=d;ucrtbase,vcruntime140=n,b;opencl,vcruntime140_1,msvcp140=n'
    local system=$WINEPREFIX/drive_c/windows/system32
    mkdir -p "$WINEPREFIX" "$1/bin"
    # Debian's Wine reserves no addresses, so it cannot start a program whose heap was put at one that Windows fixes.
    printf '#!/usr/bin/env bash\nexec setarch --addr-no-randomize %q "$@"\n' "$(command -v wine)" >"$1/bin/wine"
    chmod +x "$1/bin/wine"
    PATH=$1/bin:$PATH
    trap 'wineserver --kill' EXIT
    # Wine's services keep the first program's streams open.
    { wineserver --persistent && wine wineboot; } </dev/null >"$1/wine.log" 2>&1
    ln -sf "$runtime"/{ucrtbase,vcruntime140,vcruntime140_1,msvcp140}.dll "$system"
    ln -sf "$driver/OpenCL.dll" "$system/opencl.dll"
    $mingw-gcc-posix -shared tests/fixtures/windows/bcryptprimitives.c -ladvapi32 -o "$system/bcryptprimitives.dll"
    wine reg add 'HKLM\SOFTWARE\Khronos\OpenCL\Vendors' /f /v "$(windows_path "$driver/intelocl64.dll")" /t REG_DWORD /d 0 >>"$1/wine.log"
    WINEPATH=$(windows_path "$driver")\;$(windows_path "$runtime/Library/bin")
    export WINEPATH CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUNNER=wine
}

# build_door FOLDER: the OpenCL door, which hands the calls that it does not watch to the loader.
build_door() {
    local sources=tests/fixtures
    [[ ! -e $1/door.dll || -n $(find $sources -type f -newer "$1/door.dll") ]] || return 0
    mkdir -p "$1"
    ln -sfn /usr/include/CL "$1/CL"
    $mingw-g++-posix -std=c++17 -O1 -c -I$sources -isystem "$1" $sources/windows/door.cpp -o "$1/door.o"
    {
        echo EXPORTS
        $mingw-nm --just-symbols --defined-only "$1/door.o" | grep '^cl[A-Z]' | tee "$1/watched"
        $mingw-objdump -p "$driver/OpenCL.dll" | grep -o '\bcl[A-Z]\w*$' | grep -vxFf "$1/watched" | sed 's/.*/& = OpenCL.&/'
    } >"$1/door.def"
    $mingw-g++-posix -shared -static "$1/door.o" "$1/door.def" -o "$1/door.dll"
}
