cmake_minimum_required(VERSION 3.24...4.1)
project(haste_examples LANGUAGES CXX)

find_package(haste REQUIRED)
foreach(name lstm gru every_cell)
  add_executable(${name} ${name}.cc)
  target_link_libraries(${name} PRIVATE haste::haste)
endforeach()
