# cmake -S . -B build -DCMAKE_PREFIX_PATH=WHERE-PLANISH-IS && cmake --build build
cmake_minimum_required(VERSION 3.25)
project(continue_text LANGUAGES CXX)

find_package(planish 0.1 REQUIRED)
add_executable(continue_text continue_text.cpp)
target_link_libraries(continue_text PRIVATE planish::planish)
