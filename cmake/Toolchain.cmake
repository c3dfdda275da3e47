set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}")

# The few files with hot loops ask for -O3 themselves; the rest would only build more slowly.
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

find_program(PLANISH_CCACHE ccache)
if(PLANISH_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER "${PLANISH_CCACHE}")
endif()

function(add_cxx_options)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${ARGN}>")
endfunction()

add_cxx_options(-Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare -fno-math-errno)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  # GCC 12 reports these inside std::string and std::variant.
  add_cxx_options(-Wno-restrict -Wno-maybe-uninitialized)
elseif(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 15 reports these inside std::optional, and where a function returns a reference but takes a temporary.
  add_cxx_options(-Wno-maybe-uninitialized -Wno-dangling-pointer -Wno-dangling-reference)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # libstdc++ 12's stable_sort calls a function that it has deprecated itself. Tables leave out inner braces.
  add_cxx_options(-Wno-deprecated-declarations -Wno-missing-braces)
endif()
if(PLANISH_WERROR)
  add_cxx_options(-Werror)
endif()
if(PLANISH_SANITIZE)
  add_cxx_options(-fsanitize=${PLANISH_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${PLANISH_SANITIZE})
endif()

if(PLANISH_WITH_CUDA)
  # Machine code for each, and the last one's PTX for later cards.
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 86-real 89-real 90 CACHE STRING "The cards to build for")
  enable_language(CUDA)
  string(APPEND CMAKE_CUDA_FLAGS " -std=c++20") # CMake 3.25.1 does not know the flag
  set(CMAKE_CUDA_STANDARD_REQUIRED OFF)
  set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
  set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
endif()
