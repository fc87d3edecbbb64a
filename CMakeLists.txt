# Builds the C library with cargo, for FetchContent, add_subdirectory and `cmake --install`.
cmake_minimum_required(VERSION 3.16...4.0)
project(lastcall LANGUAGES NONE)

find_program(LASTCALL_CARGO cargo HINTS "$ENV{HOME}/.cargo/bin" "$ENV{USERPROFILE}/.cargo/bin")
if(NOT LASTCALL_CARGO)
  message(FATAL_ERROR "Building lastcall needs Rust. Install it with rustup, or use find_package on lastcall's archive.")
endif()

set(lastcall_PREFIX "${PROJECT_BINARY_DIR}/prefix")
# CMake wants the folder of an imported target's headers to exist before the build.
file(MAKE_DIRECTORY "${lastcall_PREFIX}/include")
include(capi/cmake/lastcall-targets.cmake)

file(TO_CMAKE_PATH "$ENV{CARGO_TARGET_DIR}" cargo_folder)
if(NOT cargo_folder)
  set(cargo_folder "${PROJECT_BINARY_DIR}/cargo")
endif()

if(WIN32)
  set(targets lastcall::lastcall)
  set(products bin/lastcall_capi.dll lib/lastcall_capi.dll.lib)
  set(build "${CMAKE_COMMAND}" "-DCARGO=${LASTCALL_CARGO}" "-DTARGET_DIR=${cargo_folder}" "-DPREFIX=${lastcall_PREFIX}"
    -P "${PROJECT_SOURCE_DIR}/capi/install-windows.cmake")
else()
  set(targets lastcall::lastcall lastcall::protect)
  set(products lib/liblastcall.a lib/liblastcall.so.0 lib/lastcall/protect.o)
  set(build "CARGO=${LASTCALL_CARGO}" "CARGO_TARGET_DIR=${cargo_folder}"
    "${PROJECT_SOURCE_DIR}/capi/install" --movable "${lastcall_PREFIX}")
endif()
list(APPEND products include/lastcall.h include/lastcall.hpp)
list(TRANSFORM products PREPEND "${lastcall_PREFIX}/")

# This runs at each build, and leaves a file alone if it has not changed.
add_custom_target(lastcall_cargo ALL
  COMMAND "${CMAKE_COMMAND}" -E env --unset=DESTDIR --unset=MAKEFLAGS ${build}
  BYPRODUCTS ${products}
  USES_TERMINAL VERBATIM)
foreach(target ${targets})
  set_target_properties(${target} PROPERTIES IMPORTED_GLOBAL TRUE)
  add_dependencies(${target} lastcall_cargo)
endforeach()

if(CMAKE_SOURCE_DIR STREQUAL PROJECT_SOURCE_DIR)
  install(DIRECTORY "${lastcall_PREFIX}/" DESTINATION . USE_SOURCE_PERMISSIONS)
elseif(WIN32)
  install(PROGRAMS "${lastcall_PREFIX}/bin/lastcall_capi.dll" TYPE BIN)
elseif(LASTCALL_SHARED)
  install(PROGRAMS "${lastcall_PREFIX}/lib/liblastcall.so.0" TYPE LIB)
endif()
