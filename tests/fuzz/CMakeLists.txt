file(GLOB sources CONFIGURE_DEPENDS *.cpp)
if(PLANISH_BUILD_FUZZER)
  add_executable(fuzzer ${sources})
else()
  add_library(fuzzer OBJECT ${sources}) # only so that the compiler and clang-tidy keep it sound
  target_compile_options(fuzzer PRIVATE -O0)
endif()
target_include_directories(fuzzer PRIVATE "${PROJECT_SOURCE_DIR}/tests")
target_link_libraries(fuzzer PRIVATE planish_api planish_grammar)
if(NOT PLANISH_BUILD_FUZZER)
  return()
endif()
target_link_options(fuzzer PRIVATE -fsanitize=fuzzer LINKER:--wrap=mmap,--wrap=munmap)

# Counting the branches of these would only slow the search. The sanitizers still watch them.
foreach(target fuzzer planish_cpu planish_cuda planish_pim planish_quant planish_sim planish_compress planish_calib)
  target_compile_options(${target} PRIVATE -fno-sanitize=fuzzer-no-link)
endforeach()
