planish_folder(DEPENDS convert quant)

add_library(planish SHARED "${CMAKE_CURRENT_BINARY_DIR}/empty.cpp")
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
target_link_libraries(planish PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,planish_api>")
target_include_directories(planish PUBLIC "${PROJECT_SOURCE_DIR}/include")
add_library(planish::planish ALIAS planish)
