planish_folder(DEPENDS compiler backends/cpu convert text media HOT sampler.cpp)
