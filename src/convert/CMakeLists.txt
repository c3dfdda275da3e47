planish_folder(DEPENDS models compiler formats text media hub LIBRARIES PkgConfig::xxhash PkgConfig::zstd
               HOT low_rank.cpp gguf/block_layouts.cpp TEST_DEPENDS runtime)
target_include_directories(planish_convert SYSTEM PRIVATE "${PLANISH_PROTOZERO}")
