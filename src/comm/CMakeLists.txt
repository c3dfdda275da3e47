planish_folder(DEPENDS ir formats APART mpi HOT reduce.cpp)

if(PLANISH_WITH_MPI AND NOT CMAKE_CROSSCOMPILING)
  # Looked for again at each configuration, so that installing it later is enough.
  pkg_search_module(mpi QUIET IMPORTED_TARGET ompi-c mpich)
endif()
if(PLANISH_WITH_MPI AND mpi_FOUND)
  add_library(planish_mpi_plugin MODULE mpi/processes.cpp)
  set_target_properties(planish_mpi_plugin PROPERTIES OUTPUT_NAME planish_mpi)
  target_include_directories(planish_mpi_plugin PRIVATE "${PROJECT_SOURCE_DIR}/src" "${PROJECT_SOURCE_DIR}/include")
  target_compile_definitions(planish_mpi_plugin PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
  target_link_libraries(planish_mpi_plugin PRIVATE PkgConfig::mpi)
endif()
