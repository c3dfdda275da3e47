planish_folder(DEPENDS models formats text hub LIBRARIES PkgConfig::xxhash PkgConfig::zstd TEST_DEPENDS runtime)
