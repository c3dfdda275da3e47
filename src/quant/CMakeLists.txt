planish_folder(DEPENDS calib convert eval
               HOT beam.cpp block_rounder.cpp centroids.cpp feedback.cpp input_transform.cpp integer_rounder.cpp
                   overlap_rounder.cpp sweep.cpp)
