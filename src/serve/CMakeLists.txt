if(PLANISH_WITH_SERVER)
  planish_folder(DEPENDS comm grammar runtime LIBRARIES OpenSSL::Crypto TEST_DEPENDS backends/cpu)
  target_include_directories(planish_serve SYSTEM PRIVATE "${PLANISH_BEAST}")
  # Beast is slow to compile, and only this file needs it.
  set_source_files_properties(http_server.cpp PROPERTIES COMPILE_OPTIONS -O1 SKIP_UNITY_BUILD_INCLUSION ON)
endif()
