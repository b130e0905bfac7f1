python_package_dir(nanobind nanobind_root)
find_package(nanobind CONFIG REQUIRED HINTS "${nanobind_root}/cmake")
python_package_dir(jaxlib jaxlib_root)
set(HASTE_XLA_INCLUDE_DIR "${jaxlib_root}/include" CACHE PATH "The folder of XLA's FFI headers")

nanobind_add_module(_native STABLE_ABI NOMINSIZE NB_SUPPRESS_WARNINGS
                    module.cc cuda_module.cc decode.cc cpu_handler.cc cuda_handler.cc generated_cpu.cc generated_cuda.cc)
target_include_directories(_native SYSTEM PRIVATE "${HASTE_XLA_INCLUDE_DIR}")
target_compile_definitions(_native PRIVATE HASTE_VERSION="${PROJECT_VERSION}")
target_link_libraries(_native PRIVATE haste_cpu haste_cuda)

install(TARGETS _native LIBRARY DESTINATION jax_haste)
