planish_folder(DEPENDS text)
