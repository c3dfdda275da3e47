cmake_minimum_required(VERSION 3.25)
project(planish VERSION 0.1.0 LANGUAGES CXX)

option(PLANISH_BUILD_TESTS "Build the C++ tests" ON)
option(PLANISH_BUILD_PYTHON "Build the Python package, in python/ of the build folder" OFF)
option(PLANISH_WITH_HUB "Download models from Hugging Face" ON)
option(PLANISH_WITH_MEDIA "Read images and audio" ON)
option(PLANISH_WERROR "Treat warnings as errors" OFF)
set(PLANISH_SANITIZE "" CACHE STRING "Sanitizers, such as address,undefined")

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Layers.cmake)

# One row a layer. A folder may depend only on folders in the rows above its own.
planish_layer(base)
planish_layer(ir formats)
planish_layer(ops text media hub)
planish_layer(models compiler)
planish_layer(convert backends/cpu)
planish_layer(runtime)
planish_layer(calib eval)
planish_layer(quant)
planish_layer(api)
planish_layer(cli)

if(PLANISH_BUILD_PYTHON)
  add_subdirectory(python)
endif()
