#pragma once

#include "ir/encoded_tensor.h"

namespace planish {

/// A type that planish reads and writes.
struct GgmlType {
  uint32_t number;
  std::string_view name;
  Encoding encoding;
  int64_t block_size;
  int64_t block_bytes;
  /// general.file_type, if most weights have this type.
  uint32_t file_type;
  /// What the bit fields of the integer levels hold. Those of the offsets hold the same.
  int least_scale = 0;
  int most_scale = 0;

  /// llama.cpp rounds a product's input in blocks as long as the weights' are.
  bool coarsens_input() const { return block_size == Encoding::kActivationGroup; }
};

/// The smallest first.
const std::vector<GgmlType>& ggml_types();
/// Null if there is none.
const GgmlType* find_ggml_type(const Encoding& encoding);

/// "Q4_K", or "type 77" for one that has no name here.
std::string ggml_type_name(uint32_t ggml_type);

/// What a tensor of that type takes in a file. `shape` ends with the columns, which is the reverse of GGUF's order.
/// Throws for a type that planish cannot read, and for rows that are no whole blocks.
uint64_t ggml_bytes(uint32_t ggml_type, const std::vector<int64_t>& shape);

/// The same numbers, with their codes and scales as they are. It reads from `bytes`, which are u8 and as many as
/// ggml_bytes() says, for as long as it lives.
Constant constant_from_ggml(uint32_t ggml_type, const std::vector<int64_t>& shape, const Tensor& bytes);

/// The inverse, for a tensor that has a GgmlType and is not deferred. Throws if a scale does not fit its bit field.
Tensor ggml_from_constant(const EncodedTensor& tensor);

}  // namespace planish
