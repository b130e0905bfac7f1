cmake_minimum_required(VERSION 3.24...4.1)
project(haste VERSION 0.1.0 LANGUAGES CXX)

set(HASTE_CUDA AUTO CACHE STRING "Build the CUDA kernels: ON, OFF, or AUTO if there is a compiler")
set(HASTE_CUDA_ARCHITECTURES "75-real;80-real;90a-real;90-virtual" CACHE STRING "GPUs to build for")
option(HASTE_PYTHON "Build the Python extension" ${SKBUILD})
option(HASTE_TOOLS "Build the programs that test and time the kernels without XLA" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

if(HASTE_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
else()
  find_package(Python COMPONENTS Interpreter)
endif()

# Finds the folder of a Python package without running it. The result is empty if there is none.
function(python_package_dir package result)
  execute_process(
    COMMAND "${Python_EXECUTABLE}" -c
            "import importlib.util as u; print(*u.find_spec('${package}').submodule_search_locations, sep=';')"
    OUTPUT_VARIABLE folders OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  list(POP_FRONT folders folder)
  set(${result} "${folder}" PARENT_SCOPE)
endfunction()

if(HASTE_CUDA)
  include(cmake/FindCudaCompiler.cmake)
  if(CMAKE_CUDA_COMPILER)
    set(CMAKE_CUDA_ARCHITECTURES ${HASTE_CUDA_ARCHITECTURES})
    enable_language(CUDA)
    set(HASTE_HAS_CUDA ON)
  elseif(HASTE_CUDA STREQUAL "AUTO")
    message(WARNING "No CUDA compiler was found, so only the CPU kernels are built.")
  else()
    message(FATAL_ERROR "HASTE_CUDA is ON, but no CUDA compiler was found. Set CUDACXX.")
  endif()
endif()

include_directories(lib)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")
add_subdirectory(lib)
if(HASTE_TOOLS)
  add_subdirectory(tests/native)
endif()
