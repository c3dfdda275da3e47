planish_folder(DEPENDS calib eval LIBRARIES Eigen3::Eigen HOT factoring.cpp TEST_DEPENDS backends/cpu)
