planish_folder(DEPENDS base LIBRARIES PkgConfig::zip)
