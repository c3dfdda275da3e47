planish_folder(DEPENDS backends/cuda backends/pim compress convert quant sim)
target_compile_definitions(planish_api PRIVATE PLANISH_WITH_SERVER=$<BOOL:${PLANISH_WITH_SERVER}>)
if(PLANISH_WITH_SERVER)
  target_link_libraries(planish_api PUBLIC planish_serve)
endif()

add_library(planish SHARED "${CMAKE_CURRENT_BINARY_DIR}/empty.cpp")
file(CONFIGURE OUTPUT empty.cpp CONTENT "")
target_link_libraries(planish PRIVATE "$<LINK_LIBRARY:WHOLE_ARCHIVE,planish_api,planish_operations>")
target_include_directories(planish PUBLIC "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
target_compile_features(planish INTERFACE cxx_std_20)
if(NOT SKBUILD) # a wheel holds no links
  # Only source compatibility is promised, so each release has a name of its own.
  set_target_properties(planish PROPERTIES SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
endif()
set_target_properties(planish PROPERTIES BUILD_RPATH "$ORIGIN") # where plug-ins are found
if(PLANISH_WITH_CUDA)
  add_dependencies(planish planish_cuda_plugin)
endif()
if(TARGET planish_mpi_plugin)
  add_dependencies(planish planish_mpi_plugin)
endif()
add_library(planish::planish ALIAS planish)
