add_library(haste_fixture STATIC fixture.cc)
target_include_directories(haste_fixture PUBLIC .)

find_package(Threads REQUIRED)
add_executable(haste_fuzz fuzz.cc)
target_link_libraries(haste_fuzz PRIVATE haste_fixture haste_cpu Threads::Threads)

if(HASTE_HAS_CUDA)
  target_compile_definitions(haste_fuzz PRIVATE HASTE_HAS_CUDA)
  target_link_libraries(haste_fuzz PRIVATE haste_cuda)
  add_executable(haste_plans "${PROJECT_SOURCE_DIR}/benchmarks/plans.cc")
  target_link_libraries(haste_plans PRIVATE haste_fixture haste_cuda)
endif()
