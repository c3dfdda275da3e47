planish_folder(DEPENDS base LIBRARIES PkgConfig::pcre2 PkgConfig::utf8proc)
