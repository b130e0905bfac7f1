# Sets CMAKE_CUDA_COMPILER, if there is one: the user's choice (CUDACXX), then the compiler from
# NVIDIA's Python packages, then a toolkit on the PATH.
if(NOT CMAKE_CUDA_COMPILER AND NOT DEFINED ENV{CUDACXX} AND Python_EXECUTABLE)
  python_package_dir(nvidia.cu13 toolkit)
  if(EXISTS "${toolkit}/bin/nvcc")
    set(CMAKE_CUDA_COMPILER "${toolkit}/bin/nvcc" CACHE FILEPATH "The CUDA compiler")
    # nvcc looks for its libraries in lib64, and the packages put them in lib.
    set(CMAKE_CUDA_FLAGS "-L${toolkit}/lib $ENV{CUDAFLAGS}" CACHE STRING "Flags for nvcc")
    # FindCUDAToolkit looks for libcudart.so, and the packages have only its versioned name.
    set(CUDA_CUDART "${toolkit}/lib/libcudart.so.13" CACHE FILEPATH "The CUDA runtime")
  endif()
endif()
include(CheckLanguage)
check_language(CUDA)
