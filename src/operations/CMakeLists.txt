planish_folder(DEPENDS backends/cpu backends/cuda runtime)
