find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
if(Python_FOUND)
  execute_process(COMMAND "${Python_EXECUTABLE}" -m nanobind --cmake_dir OUTPUT_VARIABLE nanobind_ROOT
                  OUTPUT_STRIP_TRAILING_WHITESPACE)
  find_package(nanobind CONFIG)
endif()
if(NOT nanobind_FOUND)
  if(SKBUILD)
    message(FATAL_ERROR "The package needs Python's headers. On Debian, install python3-dev.")
  endif()
  # The command shares its build folder with the tests, and must still build once their Python is gone.
  message(WARNING "The Python package is left out: it needs Python's headers and nanobind.")
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS extension/*.cpp)
nanobind_add_module(_native NB_SUPPRESS_WARNINGS ${sources})
# As for the command: models are reached through libplanish, and base serves sizes and number formats.
target_link_libraries(_native PRIVATE planish planish_base)
target_include_directories(_native PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")
set_target_properties(nanobind-static PROPERTIES EXPORT_COMPILE_COMMANDS OFF) # Keeps clang-tidy off it.
add_dependencies(_native planish_command)

# With the build folder's python/ on PYTHONPATH, the package imports as if it were installed.
set(package "${CMAKE_CURRENT_BINARY_DIR}/planish")
set_target_properties(_native PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${package}")
file(MAKE_DIRECTORY "${package}")
file(GLOB parts CONFIGURE_DEPENDS planish/*.py planish/_convert planish/onnx planish/ops planish/torch)
foreach(part ${parts} "${PROJECT_BINARY_DIR}/planish")
  get_filename_component(name "${part}" NAME)
  file(CREATE_LINK "${part}" "${package}/${name}" SYMBOLIC)
endforeach()
