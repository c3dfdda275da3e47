file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(fuzzer ${sources})
target_include_directories(fuzzer PRIVATE "${PROJECT_SOURCE_DIR}/tests")
target_link_libraries(fuzzer PRIVATE planish_api planish_grammar)
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer LINKER:--wrap=mmap,--wrap=munmap)

# Counting the branches of these would only slow the search. The sanitizers still watch them.
foreach(target fuzzer planish_cpu planish_cuda planish_pim planish_quant planish_sim planish_compress planish_calib)
  target_compile_options(${target} PRIVATE -fno-sanitize=fuzzer-no-link)
endforeach()
