planish_folder(DEPENDS base HOT encoded_tensor.cpp TEST_DEPENDS ops HOT code_packing.cpp)
