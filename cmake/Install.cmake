# What `cmake --install` and a wheel hold. The components `libraries` and `licenses` are only for packages that bundle.

if(SKBUILD)
  foreach(kind BINDIR LIBDIR DOCDIR)
    set(CMAKE_INSTALL_${kind} planish)
  endforeach()
  set(command_path "$ORIGIN")
  set(library_path "$ORIGIN")
  # Where NVIDIA's own wheels put cuBLASLt, cuDNN and NCCL.
  set(cuda_path "$ORIGIN/../nvidia/cu13/lib" "$ORIGIN/../nvidia/cudnn/lib" "$ORIGIN/../nvidia/nccl/lib")
else()
  include(GNUInstallDirs)
  file(RELATIVE_PATH to_libraries "${CMAKE_INSTALL_FULL_BINDIR}" "${CMAKE_INSTALL_FULL_LIBDIR}")
  set(command_path "$ORIGIN/${to_libraries}" "$ORIGIN/${to_libraries}/planish")
  set(library_path "$ORIGIN" "$ORIGIN/planish")
  set(cuda_path "")
endif()

function(planish_install target component search_path)
  if(TARGET ${target})
    set_target_properties(${target} PROPERTIES INSTALL_RPATH "${search_path}" INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS ${target} ${ARGN}
            RUNTIME COMPONENT ${component}
            LIBRARY DESTINATION "${CMAKE_INSTALL_LIBDIR}" COMPONENT ${component})
  endif()
endfunction()

planish_install(planish main "${library_path}" EXPORT planish)
planish_install(planish_command main "${command_path}")
planish_install(planish_mpi_plugin mpi "")
planish_install(planish_cuda_plugin cuda "${cuda_path}")

foreach(component libraries licenses)
  install(CODE "set(library \"$<TARGET_FILE:planish>\")
                set(library_folder \"${CMAKE_INSTALL_LIBDIR}/planish\")
                set(license_folder \"${CMAKE_INSTALL_DOCDIR}/licenses\")
                include(\"${PROJECT_SOURCE_DIR}/cmake/Bundle.cmake\")
                bundle_${component}()"
          COMPONENT ${component} EXCLUDE_FROM_ALL)
endforeach()

if(SKBUILD)
  planish_install(_native main "$ORIGIN")
  return()
endif()

include(CMakePackageConfigHelpers)
set(config_folder "${CMAKE_INSTALL_LIBDIR}/cmake/planish")
target_include_directories(planish INTERFACE "$<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>")
write_basic_package_version_file(planishConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
install(EXPORT planish NAMESPACE planish:: FILE planishConfig.cmake DESTINATION "${config_folder}" COMPONENT main)
install(FILES "${PROJECT_BINARY_DIR}/planishConfigVersion.cmake" DESTINATION "${config_folder}" COMPONENT main)
install(DIRECTORY include/planish TYPE INCLUDE COMPONENT main)
install(FILES README.md TYPE DOC COMPONENT main)
install(FILES LICENSE TYPE DOC RENAME copyright COMPONENT main)
install(DIRECTORY docs TYPE DOC COMPONENT main)

function(planish_completion shell folder name)
  set(script "${PROJECT_BINARY_DIR}/completion.${shell}")
  install(CODE "execute_process(COMMAND \"$<TARGET_FILE:planish_command>\" completion ${shell}
                                OUTPUT_FILE \"${script}\" COMMAND_ERROR_IS_FATAL ANY)"
          COMPONENT main)
  install(FILES "${script}" DESTINATION "${CMAKE_INSTALL_DATADIR}/${folder}" RENAME ${name} COMPONENT main)
endfunction()

if(NOT CMAKE_CROSSCOMPILING)
  planish_completion(bash bash-completion/completions planish)
  planish_completion(zsh zsh/vendor-completions _planish)
  planish_completion(fish fish/vendor_completions.d planish.fish)
endif()
