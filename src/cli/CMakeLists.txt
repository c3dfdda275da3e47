file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(planish_command ${sources})
set_target_properties(planish_command PROPERTIES OUTPUT_NAME planish)
# Models are reached through libplanish. The three folders serve files, sizes, .npy arrays and reports.
target_link_libraries(planish_command PRIVATE planish planish_base planish_formats planish_report CLI11::CLI11)
target_compile_options(planish_command PRIVATE -O1)
