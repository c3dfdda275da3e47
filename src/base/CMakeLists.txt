planish_folder(LIBRARIES fmt::fmt nlohmann_json::nlohmann_json Threads::Threads ${CMAKE_DL_LIBS} HOT dtype.cpp)
target_compile_definitions(planish_base PRIVATE PLANISH_VERSION="${PROJECT_VERSION}")
