planish_folder(DEPENDS compiler HOT simulator/lanes.cpp TEST_DEPENDS backends/cpu runtime)
