planish_folder(DEPENDS runtime HOT divergence.cpp)
