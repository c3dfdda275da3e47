planish_folder(DEPENDS ops)
