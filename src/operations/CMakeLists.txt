planish_folder(DEPENDS backends/cuda runtime)
