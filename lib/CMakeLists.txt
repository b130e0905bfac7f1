# The CPU back end compiles each cell's kernels on their own, so that the build runs in parallel.
file(READ cells/registry.h registry)
string(REGEX MATCH "using Cells =[ \n]*std::tuple<([^>]*)>" registry "${registry}")
string(REGEX MATCHALL "[A-Za-z0-9]+" HASTE_CELLS "${CMAKE_MATCH_1}")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS cells/registry.h)

add_subdirectory(cuda)
add_subdirectory(cpu)
if(HASTE_LIBRARY)
  add_subdirectory(standalone)
endif()
if(HASTE_PYTHON)
  add_subdirectory(xla)
endif()
