planish_folder(DEPENDS ir TEST_DEPENDS runtime backends/cpu)
