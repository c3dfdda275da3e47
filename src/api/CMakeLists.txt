planish_folder(DEPENDS backends/cuda backends/pim compress convert quant sim)

add_library(planish SHARED "${CMAKE_CURRENT_BINARY_DIR}/empty.cpp")
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
target_link_libraries(planish PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,planish_api,planish_operations>")
target_include_directories(planish PUBLIC "${PROJECT_SOURCE_DIR}/include")
set_target_properties(planish PROPERTIES BUILD_RPATH "$ORIGIN") # where plug-ins are found
if(PLANISH_WITH_CUDA)
  add_dependencies(planish planish_cuda_plugin)
endif()
if(TARGET planish_mpi_plugin)
  add_dependencies(planish planish_mpi_plugin)
endif()
add_library(planish::planish ALIAS planish)
