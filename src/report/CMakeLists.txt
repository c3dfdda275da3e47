planish_folder(DEPENDS base)

foreach(file chart.css page.css page.js)
  string(MAKE_C_IDENTIFIER ${file} variable)
  file(READ ${file} ${variable})
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${file})
endforeach()
configure_file(embedded.h.in generated/report/embedded.h @ONLY)
target_include_directories(planish_report PRIVATE "${CMAKE_CURRENT_BINARY_DIR}/generated")
target_compile_options(planish_report PRIVATE -O1) # Nothing here is hot.
