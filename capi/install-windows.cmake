# What `install` does on Linux, for Windows, where there is no shell. The root's CMakeLists.txt runs it
# with CARGO, PREFIX and TARGET_DIR set. CARGO_BUILD_TARGET asks for another machine's DLL.
set(here "${CMAKE_CURRENT_LIST_DIR}")
set(manifest --manifest-path "${here}/Cargo.toml")

# Cargo is asked where the files are, since its configuration can put them anywhere.
execute_process(
  COMMAND "${CARGO}" build ${manifest} --lib --release --target-dir "${TARGET_DIR}" --message-format json-render-diagnostics
  OUTPUT_VARIABLE artifacts RESULT_VARIABLE status)
if(status OR NOT artifacts MATCHES "\"([^\"]*lastcall_capi\\.dll)\\.lib\"")
  message(FATAL_ERROR "cargo built no lastcall_capi.dll with its import library. It needs Rust's MSVC target.")
endif()
string(REPLACE "\\\\" "/" dll "${CMAKE_MATCH_1}")

execute_process(COMMAND "${CARGO}" pkgid ${manifest} OUTPUT_VARIABLE VERSION OUTPUT_STRIP_TRAILING_WHITESPACE)
string(REGEX REPLACE ".*[@#]" "" VERSION "${VERSION}")

set(package "${PREFIX}/lib/cmake/lastcall")
file(COPY "${dll}" DESTINATION "${PREFIX}/bin")
file(COPY "${dll}.lib" DESTINATION "${PREFIX}/lib")
file(COPY "${here}/include" DESTINATION "${PREFIX}")
file(COPY "${here}/cmake/" DESTINATION "${package}" PATTERN "*.in" EXCLUDE)
configure_file("${here}/cmake/lastcall-config-version.cmake.in" "${package}/lastcall-config-version.cmake" @ONLY)
