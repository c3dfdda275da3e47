planish_folder(DEPENDS ir HOT grid.cpp TEST_DEPENDS runtime backends/cpu)
