# Adds the folders of one layer. Afterwards they count as lying above the next.
macro(planish_layer)
  foreach(folder ${ARGN})
    add_subdirectory(src/${folder})
  endforeach()
  list(APPEND PLANISH_FOLDERS_ABOVE ${ARGN})
endmacro()

# Makes the current folder the target planish_NAME, and the C++ files of the same folder under tests/ NAME_test.
#   DEPENDS       folders that it uses
#   LIBRARIES     outside libraries
#   HOT           sources with hot loops: built alone, at -O3
#   APART         sub-folders that are targets of their own
#   TEST_DEPENDS  further folders that only its tests use
#   TEST_OPTION   an option without which it has no tests
function(planish_folder)
  cmake_parse_arguments(ARG "" "TEST_OPTION" "DEPENDS;LIBRARIES;HOT;APART;TEST_DEPENDS" ${ARGN})
  file(RELATIVE_PATH folder "${PROJECT_SOURCE_DIR}/src" "${CMAKE_CURRENT_SOURCE_DIR}")
  get_filename_component(name "${folder}" NAME)

  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  foreach(part ${ARG_APART})
    list(FILTER sources EXCLUDE REGEX "/src/${folder}/${part}/")
  endforeach()
  add_library(planish_${name} STATIC ${sources})
  target_include_directories(planish_${name} PUBLIC "${PROJECT_SOURCE_DIR}/src" "${PROJECT_SOURCE_DIR}/include")
  target_link_libraries(planish_${name} PUBLIC ${ARG_LIBRARIES})
  foreach(dependency ${ARG_DEPENDS})
    if(NOT dependency IN_LIST PLANISH_FOLDERS_ABOVE)
      message(FATAL_ERROR "src/${folder} may not depend on src/${dependency}, which is not in a layer above it")
    endif()
    get_filename_component(dependency "${dependency}" NAME)
    target_link_libraries(planish_${name} PUBLIC planish_${dependency})
  endforeach()
  if(ARG_HOT)
    set_source_files_properties(${ARG_HOT} PROPERTIES COMPILE_OPTIONS -O3 SKIP_UNITY_BUILD_INCLUSION ON)
  endif()

  file(GLOB tests CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/tests/${folder}/*.cpp")
  if(PLANISH_BUILD_TESTS AND tests AND (NOT ARG_TEST_OPTION OR "${${ARG_TEST_OPTION}}"))
    list(TRANSFORM ARG_TEST_DEPENDS REPLACE "^(.*/)?([^/]+)$" "planish_\\2")
    add_executable(${name}_test ${tests})
    set_target_properties(${name}_test PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/tests")
    target_compile_options(${name}_test PRIVATE -O0) # GoogleTest's macros take minutes to optimise.
    target_include_directories(${name}_test PRIVATE "${PROJECT_SOURCE_DIR}/tests")
    target_link_libraries(${name}_test PRIVATE planish_${name} ${ARG_TEST_DEPENDS} GTest::gmock GTest::gtest_main
                                               ${PLANISH_RAPIDCHECK})
    add_test(NAME ${name} COMMAND ${name}_test WORKING_DIRECTORY "${PROJECT_SOURCE_DIR}")
    set_tests_properties(${name} PROPERTIES ENVIRONMENT "RC_PARAMS=seed=1")
  endif()
endfunction()
