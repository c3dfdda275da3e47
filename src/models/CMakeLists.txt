planish_folder(DEPENDS ops text HOT quantized/foreign_matrix.cpp)
