planish_folder(DEPENDS base LIBRARIES PkgConfig::xxhash PkgConfig::zip)
