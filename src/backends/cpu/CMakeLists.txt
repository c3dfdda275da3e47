file(GLOB isa_sources RELATIVE "${CMAKE_CURRENT_SOURCE_DIR}" CONFIGURE_DEPENDS isa/*.cpp)
planish_folder(DEPENDS compiler LIBRARIES PkgConfig::hwy TEST_DEPENDS runtime
               HOT code_kernels.cpp patch_product.cpp packed_weight.cpp float_strips.cpp convolution_kernels.cpp element_loops.cpp
                   elementwise_kernels.cpp movement_kernels.cpp reduction_kernels.cpp resize_kernel.cpp
                   routing_kernels.cpp dense_attention_kernel.cpp ragged_attention_kernel.cpp vptq_weight.cpp)
# Their loops are unrolled by hand. Each is built alone, for its own instructions.
set_source_files_properties(${isa_sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
if(PLANISH_BUILD_FUZZER)
  # Its models are tiny, and with sanitizers these files would take longer to optimise than all the parsers.
  set_source_files_properties(${isa_sources} PROPERTIES COMPILE_OPTIONS -O0)
endif()

if(PLANISH_BUILD_TESTS AND PLANISH_EMULATE_X86)
  find_path(PLANISH_SIMDE simde/x86/avx512.h REQUIRED)
  function(planish_emulate name vector_bytes has_vnni)
    add_library(emulated_${name} OBJECT "${PROJECT_SOURCE_DIR}/tests/backends/cpu/emulated/loops.cpp")
    target_include_directories(emulated_${name} PRIVATE "${PROJECT_SOURCE_DIR}/tests")
    target_include_directories(emulated_${name} SYSTEM PRIVATE "${PLANISH_SIMDE}")
    target_compile_definitions(emulated_${name} PRIVATE PLANISH_EMULATED_LOOPS=emulated_${name}_loops
                                                        PLANISH_VECTOR_BYTES=${vector_bytes} PLANISH_VNNI=${has_vnni})
    target_compile_options(emulated_${name} PRIVATE -O0 -Wno-psabi) # unrolled, it would take minutes
    target_link_libraries(emulated_${name} PRIVATE planish_cpu)
    target_link_libraries(cpu_test PRIVATE emulated_${name})
  endfunction()
  planish_emulate(avx_vnni 32 1)
  planish_emulate(avx512 64 0)
  planish_emulate(avx512_vnni 64 1)
  target_compile_definitions(cpu_test PRIVATE PLANISH_EMULATES_X86)
endif()
