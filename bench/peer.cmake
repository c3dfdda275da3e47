# Added to llama.cpp's build. Its option parsers, chat templates, HTTP and images are much of the compile time and next
# to nothing of what is timed. ggml, libllama, sampling and the tools keep their release flags.
foreach(target llama-common cpp-httplib mtmd)
  cmake_language(EVAL CODE "cmake_language(DEFER CALL target_compile_options ${target} PRIVATE -O0)")
endforeach()
cmake_language(DEFER CALL set_source_files_properties common/sampling.cpp common/common.cpp
               TARGET_DIRECTORY llama-common PROPERTIES COMPILE_OPTIONS -O3)
