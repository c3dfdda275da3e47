planish_folder(DEPENDS models compiler formats text media hub LIBRARIES PkgConfig::xxhash PkgConfig::zstd
               HOT low_rank.cpp TEST_DEPENDS runtime HOT gguf/blocks.cpp)
target_include_directories(planish_convert SYSTEM PRIVATE "${PLANISH_PROTOZERO}")
