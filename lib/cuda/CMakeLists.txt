# Only host code is built here. The kernels travel as text, which NVRTC compiles at run time.
set(root "${PROJECT_SOURCE_DIR}/lib")
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE "${root}"
     "${root}/*.cuh" "${root}/cells/*.h" "${root}/core/*.h" planner/plan.h planner/*_layout.h
     "${root}/include/haste/dtype.h" "${root}/standalone/vector_table.h"
     "${root}/cpu/simd.h" "${root}/cpu/generated*.h")
list(TRANSFORM headers PREPEND "${root}/" OUTPUT_VARIABLE paths)
set(script "${PROJECT_SOURCE_DIR}/cmake/EmbedHeaders.cmake")
add_custom_command(
  OUTPUT headers.cc DEPENDS ${paths} "${script}" VERBATIM
  COMMAND "${CMAKE_COMMAND}" "-DROOT=${root}" "-DHEADERS=${headers}" -DOUTPUT=headers.cc -P "${script}")

add_library(haste_cuda STATIC
  planner/cost.cc planner/limits.cc planner/planner.cc
  runtime/device.cc runtime/disk_cache.cc runtime/driver.cc runtime/kernel.cc runtime/nvrtc.cc
  runtime/run.cc runtime/source.cc "${CMAKE_CURRENT_BINARY_DIR}/headers.cc")
target_link_libraries(haste_cuda PUBLIC Threads::Threads ${CMAKE_DL_LIBS})
