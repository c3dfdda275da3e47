# The plug-in's own source, compiled for the host. It lies where only the tests look for it.
find_package(Boost REQUIRED COMPONENTS context)
file(GLOB emulation CONFIGURE_DEPENDS *.cpp)
if(NOT PLANISH_CUDNN)
  list(FILTER emulation EXCLUDE REGEX "cudnn_api.cpp$")
endif()
if(NOT PLANISH_NCCL)
  list(FILTER emulation EXCLUDE REGEX "nccl_api.cpp$")
endif()
set_source_files_properties(${kernel_sources} PROPERTIES LANGUAGE CXX)
planish_cuda_plugin(emulated_gpu "emulated" libplanish_cuda.so libplanish_cuda.so libplanish_cuda.so
                    ${kernel_sources} ${emulation})
set_target_properties(emulated_gpu PROPERTIES UNITY_BUILD ON LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests/emulated")
target_include_directories(emulated_gpu PRIVATE "${PROJECT_SOURCE_DIR}/tests")
target_compile_definitions(emulated_gpu PRIVATE PLANISH_OTHER_VENDOR="backends/cuda/emulated/intrinsics.h")
target_compile_options(emulated_gpu PRIVATE -ffp-contract=off -fno-strict-aliasing -Wno-psabi)
if(NOT PLANISH_SANITIZE)
  # A GPU stops at a misaligned load. Trapping needs no run-time library, so the command can still load this.
  target_compile_options(emulated_gpu PRIVATE -fsanitize=alignment,shift,signed-integer-overflow,integer-divide-by-zero
                                              -fsanitize-undefined-trap-on-error)
endif()
target_link_libraries(emulated_gpu PRIVATE Boost::context Threads::Threads)
target_link_options(emulated_gpu PRIVATE LINKER:-Bsymbolic)
add_dependencies(cuda_test emulated_gpu)
