#pragma once

#include "ir/encoded_tensor.h"

namespace planish {

/// "Q4_K", or "type 77" for one that has no name here.
std::string ggml_type_name(uint32_t ggml_type);

/// What a tensor of that type takes in a file. `shape` ends with the columns, which is the reverse of GGUF's order.
/// Throws for a type that planish cannot read, and for rows that are no whole blocks.
uint64_t ggml_bytes(uint32_t ggml_type, const std::vector<int64_t>& shape);

/// The same numbers, with their codes and scales as they are. It reads from `bytes`, which are u8 and as many as
/// ggml_bytes() says, for as long as it lives.
Constant constant_from_ggml(uint32_t ggml_type, const std::vector<int64_t>& shape, const Tensor& bytes);

}  // namespace planish
