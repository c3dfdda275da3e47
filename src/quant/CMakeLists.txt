planish_folder(DEPENDS calib eval HOT integer_rounder.cpp sweep.cpp feedback.cpp input_transform.cpp)
