# What find_package(lastcall) reads. It finds the other files from its own place, so the tree can move.
get_filename_component(lastcall_PREFIX "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
if(NOT TARGET lastcall::lastcall)
  include("${CMAKE_CURRENT_LIST_DIR}/lastcall-targets.cmake")
endif()
