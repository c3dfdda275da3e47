add_executable(gpu_bench main.cpp models.cpp products.cpp random_weights.cpp)
target_link_libraries(gpu_bench PRIVATE planish_cpu planish_cuda planish_eval)
set_target_properties(gpu_bench PROPERTIES BUILD_RPATH "$ORIGIN")
