planish_folder(DEPENDS base)
