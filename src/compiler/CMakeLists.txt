planish_folder(DEPENDS comm ops TEST_DEPENDS runtime backends/cpu)
