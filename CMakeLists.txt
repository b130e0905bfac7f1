cmake_minimum_required(VERSION 3.24...4.1)
project(haste VERSION 0.1.0 LANGUAGES CXX)

option(HASTE_PYTHON "Build the Python extension" OFF)
option(HASTE_LIBRARY "Build the C++ library, which needs cuBLAS" OFF)
option(HASTE_TOOLS "Build the programs that test and time the kernels without XLA" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

if(HASTE_PYTHON)
  find_package(Python 3.12 REQUIRED COMPONENTS Interpreter Development.Module ${SKBUILD_SABI_COMPONENT})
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

find_package(Threads REQUIRED)
include_directories(lib lib/include)
add_compile_options(-Wall -Wextra)
add_subdirectory(lib)
if(HASTE_TOOLS)
  add_subdirectory(tests/native)
endif()
