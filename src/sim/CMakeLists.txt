planish_folder(DEPENDS quant HOT adaround.cpp ranges.cpp)
