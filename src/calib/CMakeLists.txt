planish_folder(DEPENDS runtime formats media LIBRARIES PkgConfig::xxhash HOT block_walk.cpp TEST_DEPENDS backends/cpu)

# The assembler embeds the built-in text. A compiler cache cannot see that, so the hash is part of the command.
file(GLOB texts "${CMAKE_CURRENT_SOURCE_DIR}/text/*.jsonl")
set(hashes "")
foreach(text ${texts})
  file(SHA1 "${text}" hash)
  string(APPEND hashes "${hash}")
endforeach()
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${texts})
set_source_files_properties(
  builtin_text.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON COMPILE_DEFINITIONS
                              "PLANISH_TEXT_DIR=\"${CMAKE_CURRENT_SOURCE_DIR}/text\";PLANISH_TEXT_HASH=\"${hashes}\"")
