include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# The toolkit's cuBLAS, or that of NVIDIA's Python package.
find_package(CUDAToolkit REQUIRED)
python_package_dir(nvidia.cu13 packaged)
find_path(HASTE_CUBLAS_INCLUDE_DIR cublas_v2.h HINTS ${CUDAToolkit_INCLUDE_DIRS} "${packaged}/include" REQUIRED)
find_library(HASTE_CUBLAS_LIBRARY NAMES cublas libcublas.so.${CUDAToolkit_VERSION_MAJOR}
             HINTS "${CUDAToolkit_LIBRARY_DIR}" "${HASTE_CUBLAS_INCLUDE_DIR}/../lib" REQUIRED)

add_library(haste SHARED layer.cc surround.cu)
set_target_properties(haste PROPERTIES VERSION ${PROJECT_VERSION} INSTALL_RPATH_USE_LINK_PATH ON)
target_compile_options(haste PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--expt-relaxed-constexpr>")
target_compile_features(haste PUBLIC cxx_std_17)
target_include_directories(haste INTERFACE "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
target_include_directories(haste SYSTEM PUBLIC "${HASTE_CUBLAS_INCLUDE_DIR}")
target_link_libraries(haste PRIVATE haste_cuda PUBLIC "${HASTE_CUBLAS_LIBRARY}" CUDA::cudart_static)

set(folder "${CMAKE_INSTALL_LIBDIR}/cmake/haste")
install(TARGETS haste EXPORT haste-targets)
install(DIRECTORY ../include/haste TYPE INCLUDE)
install(EXPORT haste-targets NAMESPACE haste:: DESTINATION "${folder}")
write_basic_package_version_file(haste-config-version.cmake COMPATIBILITY SameMinorVersion)
install(FILES haste-config.cmake "${CMAKE_CURRENT_BINARY_DIR}/haste-config-version.cmake" DESTINATION "${folder}")
