add_library(haste_fixture STATIC fixture.cc)
target_include_directories(haste_fixture PUBLIC .)
target_link_libraries(haste_fixture PUBLIC haste_cuda)

add_executable(haste_fuzz fuzz.cc)
target_link_libraries(haste_fuzz PRIVATE haste_fixture haste_cpu)

add_executable(haste_plans "${PROJECT_SOURCE_DIR}/benchmarks/plans.cc")
target_link_libraries(haste_plans PRIVATE haste_fixture)

if(HASTE_LIBRARY)
  add_executable(haste_library_test library.cc)
  set_target_properties(haste_library_test PROPERTIES ENABLE_EXPORTS ON)
  target_link_libraries(haste_library_test PRIVATE haste Threads::Threads ${CMAKE_DL_LIBS})
endif()
