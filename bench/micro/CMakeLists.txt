find_package(benchmark REQUIRED)
add_executable(micro micro.cpp)
target_link_libraries(micro PRIVATE planish_cpu planish_runtime benchmark::benchmark)
