planish_folder(DEPENDS base HOT code_packing.cpp encoded_tensor.cpp TEST_DEPENDS ops)
