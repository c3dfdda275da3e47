# Added to llama.cpp's build. Its option parsers, chat templates and HTTP client are much of the compile time and next
# to nothing of what is timed. ggml, libllama and the tools keep their release flags.
foreach(target llama-common cpp-httplib)
  cmake_language(EVAL CODE "cmake_language(DEFER CALL target_compile_options ${target} PRIVATE -O0)")
endforeach()
