add_executable(run_as_defined run_as_defined.cpp)
set_target_properties(run_as_defined PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
target_link_libraries(run_as_defined PRIVATE planish_runtime)
