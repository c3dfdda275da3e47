planish_folder(DEPENDS base HOT encoded_tensor.cpp TEST_DEPENDS ops)
