planish_folder(DEPENDS compiler backends/cpu text HOT sampler.cpp)
