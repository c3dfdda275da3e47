planish_folder(DEPENDS ops TEST_DEPENDS runtime)
