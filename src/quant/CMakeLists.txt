planish_folder(DEPENDS backends/cpu calib convert eval
               HOT beam.cpp block_rounder.cpp centroids.cpp feedback.cpp input_transform.cpp integer_rounder.cpp
                   overlap_rounder.cpp sweep.cpp)
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # Clang 19 otherwise leaves undefined the constructors that only functions with target_clones call.
  target_compile_options(planish_quant PRIVATE "SHELL:-Xclang -mno-constructor-aliases")
endif()
