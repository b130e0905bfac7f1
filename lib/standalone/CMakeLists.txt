include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# The CUDA runtime, cuBLAS and NVRTC come from NVIDIA's Python packages or from a toolkit. The
# packages have only the libraries' versioned names.
python_package_dir(nvidia.cu13 packaged)
find_package(CUDAToolkit QUIET)
find_path(HASTE_CUDA_INCLUDE_DIR cublas_v2.h HINTS "${packaged}/include" ${CUDAToolkit_INCLUDE_DIRS} REQUIRED)
foreach(name cudart cublas nvrtc)
  find_library(HASTE_${name}_LIBRARY NAMES ${name} lib${name}.so.13 NAMES_PER_DIR REQUIRED
               HINTS "${HASTE_CUDA_INCLUDE_DIR}/../lib" "${CUDAToolkit_LIBRARY_DIR}")
endforeach()

add_library(haste SHARED layer.cc surround.cc)
set_target_properties(haste PROPERTIES VERSION ${PROJECT_VERSION} INSTALL_RPATH_USE_LINK_PATH ON)
target_compile_features(haste PUBLIC cxx_std_17)
target_include_directories(haste INTERFACE "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
# CMake refuses to export a plain path inside the source tree, where a virtual environment may be.
target_include_directories(haste SYSTEM PUBLIC "$<1:${HASTE_CUDA_INCLUDE_DIR}>")
target_link_libraries(haste PRIVATE haste_cuda "${HASTE_nvrtc_LIBRARY}"
                            PUBLIC "${HASTE_cublas_LIBRARY}" "${HASTE_cudart_LIBRARY}")

set(folder "${CMAKE_INSTALL_LIBDIR}/cmake/haste")
install(TARGETS haste EXPORT haste-targets)
install(DIRECTORY ../include/haste TYPE INCLUDE)
install(EXPORT haste-targets NAMESPACE haste:: DESTINATION "${folder}" FILE haste-config.cmake)
write_basic_package_version_file(haste-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/haste-config-version.cmake" DESTINATION "${folder}")
