#pragma once

#include <string>
#include <string_view>

#include "planish/tensor.h"

namespace planish {

/// XXH3-64 of its bytes. A mapped tensor never has much of itself resident.
uint64_t checksum(const Tensor& tensor);
/// The same of a text, as 16 hexadecimal digits.
std::string checksum_text(std::string_view text);

}  // namespace planish
