planish_folder(DEPENDS base formats)
target_compile_definitions(planish_hub PUBLIC PLANISH_WITH_HUB=$<BOOL:${PLANISH_WITH_HUB}>)
if(PLANISH_WITH_HUB)
  target_link_libraries(planish_hub PRIVATE CURL::libcurl OpenSSL::Crypto)
else()
  set_source_files_properties(checksum.cpp download.cpp hf_server.cpp http.cpp ngc_server.cpp ollama_registry.cpp
                              store_cache.cpp PROPERTIES HEADER_FILE_ONLY ON)
endif()
