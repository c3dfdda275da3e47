planish_folder(DEPENDS base LIBRARIES PkgConfig::pcre2 PkgConfig::utf8proc)
target_include_directories(planish_text SYSTEM PRIVATE "${PLANISH_PROTOZERO}")
