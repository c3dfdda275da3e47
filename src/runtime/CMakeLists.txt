planish_folder(DEPENDS compiler backends/cpu text media HOT sampler.cpp)
