# Run at install time by Install.cmake: copies the libraries that libplanish needs, or their licences.

# The C and C++ run times stay the system's own. The process may hold only one of each.
file(GET_RUNTIME_DEPENDENCIES LIBRARIES "${library}" RESOLVED_DEPENDENCIES_VAR needed
     PRE_EXCLUDE_REGEXES "^(ld-linux.*|lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\\+\\+))\\.so")

function(bundle_libraries)
  set(folder "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/${library_folder}")
  file(MAKE_DIRECTORY "${folder}")
  foreach(path ${needed})
    get_filename_component(name "${path}" NAME)
    file(COPY_FILE "${path}" "${folder}/${name}")
    execute_process(COMMAND patchelf --set-rpath "$ORIGIN" "${folder}/${name}" COMMAND_ERROR_IS_FATAL ANY)
  endforeach()
endfunction()

function(bundle_licenses)
  # These are only headers, and are compiled in.
  set(packages libcli11-dev libeigen3-dev libprotozero-dev nlohmann-json3-dev)
  list(APPEND needed /usr/include/boost/beast.hpp)
  foreach(path ${needed})
    string(REGEX REPLACE "^(/usr)?/" "*/" pattern "${path}")
    execute_process(COMMAND dpkg-query --search "${pattern}" OUTPUT_VARIABLE owner COMMAND_ERROR_IS_FATAL ANY)
    string(REGEX MATCH "^[^:]+" owner "${owner}")
    list(APPEND packages ${owner})
  endforeach()
  list(REMOVE_DUPLICATES packages)

  set(folder "$ENV{DESTDIR}${CMAKE_INSTALL_PREFIX}/${license_folder}")
  file(COPY /usr/share/common-licenses DESTINATION "${folder}") # the others refer to these
  foreach(package ${packages})
    file(COPY_FILE /usr/share/doc/${package}/copyright "${folder}/${package}")
  endforeach()
  execute_process(COMMAND dpkg-query --show [[--showformat=${Package}: Debian's ${source:Package} ${source:Version}\n]]
                          ${packages} OUTPUT_FILE "${folder}/sources.txt" COMMAND_ERROR_IS_FATAL ANY)
endfunction()
