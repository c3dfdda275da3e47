planish_folder(DEPENDS compiler LIBRARIES PkgConfig::hwy TEST_DEPENDS runtime
               HOT isa/portable.cpp isa/avx2_float.cpp isa/avx2_integer.cpp isa/avx512_float.cpp
                   isa/avx512_integer.cpp packed_weight.cpp attention_kernel.cpp
                   convolution_kernels.cpp dense_attention_kernel.cpp depthwise_kernel.cpp elementwise_kernels.cpp
                   matrix_conv_kernel.cpp movement_kernels.cpp reduction_kernels.cpp resize_kernel.cpp
                   routing_kernels.cpp)
