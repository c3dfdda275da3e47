add_executable(pim_example simulate.cpp)
target_link_libraries(pim_example PRIVATE planish)
