# The library's side needs no CUDA, and is always built.
planish_folder(DEPENDS compiler APART plugin HOT tile_packing.cpp TEST_DEPENDS backends/cpu runtime
               TEST_OPTION PLANISH_TEST_CUDA)

if(PLANISH_WITH_CUDA OR TARGET cuda_test)
  add_subdirectory(plugin)
endif()

if(TARGET cuda_test)
  # Turing has no bf16 and no FP8, and multiplies one row without tensor cores.
  add_test(NAME cuda_turing COMMAND cuda_test --gtest_filter=*Linear*:*Gated*:*Halves*:*Fp8*:*Table*:*Library*)
  set(emulation "LD_LIBRARY_PATH=${PROJECT_BINARY_DIR}/tests/emulated")
  set_tests_properties(cuda PROPERTIES ENVIRONMENT "${emulation}")
  set_tests_properties(cuda_turing PROPERTIES ENVIRONMENT "${emulation};PLANISH_EMULATED_CAPABILITY=75")
endif()
