planish_folder(DEPENDS compiler convert text media HOT sampler.cpp TEST_DEPENDS backends/cpu)
