# The targets, for the files that capi/install puts under lastcall_PREFIX.
#
#   lastcall::lastcall   the C library and both headers
#   lastcall::protect    the same, and protection before main, which by itself uses nothing of the C library
#
# Both are static, so there is no file to ship, unless LASTCALL_SHARED is set first. On Windows the
# library is always a DLL, and there is no protection.

if(WIN32)
  add_library(lastcall::lastcall SHARED IMPORTED)
  set_target_properties(lastcall::lastcall PROPERTIES
    IMPORTED_LOCATION "${lastcall_PREFIX}/bin/lastcall_capi.dll"
    IMPORTED_IMPLIB "${lastcall_PREFIX}/lib/lastcall_capi.dll.lib"
    INTERFACE_INCLUDE_DIRECTORIES "${lastcall_PREFIX}/include")
  message(STATUS "lastcall: the target lastcall::protect exists only on Linux")
  return()
endif()

if(LASTCALL_SHARED)
  add_library(lastcall::lastcall SHARED IMPORTED)
  set_target_properties(lastcall::lastcall PROPERTIES
    IMPORTED_LOCATION "${lastcall_PREFIX}/lib/liblastcall.so.0"
    IMPORTED_SONAME liblastcall.so.0)
else()
  add_library(lastcall::lastcall STATIC IMPORTED)
  # A shared library that links this exports none of it, or two plugins would mix their copies.
  set_target_properties(lastcall::lastcall PROPERTIES
    IMPORTED_LOCATION "${lastcall_PREFIX}/lib/liblastcall.a"
    INTERFACE_LINK_LIBRARIES "pthread;dl;m;-Wl,--exclude-libs,liblastcall.a")
endif()
set_target_properties(lastcall::lastcall PROPERTIES INTERFACE_INCLUDE_DIRECTORIES "${lastcall_PREFIX}/include")

# An object file: a linker would drop a library that nothing calls, and CMake ignores a source file
# in a language that the project has not enabled.
add_library(lastcall::protect UNKNOWN IMPORTED)
set_target_properties(lastcall::protect PROPERTIES
  IMPORTED_LOCATION "${lastcall_PREFIX}/lib/lastcall/protect.o"
  INTERFACE_LINK_LIBRARIES "lastcall::lastcall;pthread;dl")
