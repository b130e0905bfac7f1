add_library(haste_cpu STATIC run.cc workers.cc)

# Compiles every cell and the matrix product for one instruction set, in a namespace of that name.
function(add_instruction_set name)
  add_library(haste_cpu_${name} OBJECT kernels.cc)
  foreach(HASTE_CELL ${HASTE_CELLS})
    configure_file(instances.cc.in ${name}_${HASTE_CELL}.cc)
    target_sources(haste_cpu_${name} PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/${name}_${HASTE_CELL}.cc")
  endforeach()
  target_compile_definitions(haste_cpu_${name} PRIVATE HASTE_ISA=${name})
  target_compile_options(haste_cpu_${name} PRIVATE -fno-math-errno -ffp-contract=fast ${ARGN})
  target_sources(haste_cpu PRIVATE $<TARGET_OBJECTS:haste_cpu_${name}>)
endfunction()

add_instruction_set(portable)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 -mavx2 -mfma)
  add_instruction_set(avx512 -mavx512f -mavx512vl -mfma)
endif()
