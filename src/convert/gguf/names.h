#pragma once

#include "models/decoder.h"

// What GGUF calls things, for both reading and writing.

namespace planish {

inline constexpr const char* kGgufRecipeKey = "planish.recipe";
inline constexpr const char* kGgufMeasurementsKey = "planish.measurements";

/// Between general.architecture and transformers' model_type. Empty if there is none.
std::string family_of_gguf_architecture(std::string_view architecture);
std::string gguf_architecture_of_family(std::string_view model_type);

/// A weight, and perhaps a bias, whose names in the file are `name` and ".weight" or ".bias".
struct GgufModule {
  enum class Layout : uint8_t {
    same,
    paired,   ///< see row_before_pairing()
    stacked,  ///< one module of each expert, along a new first axis
    flat,     ///< a matrix of one row, as a vector
  };

  std::string name;
  /// As the DecoderSpec names them. Only a stack has several.
  std::vector<std::string> modules;
  Layout layout = Layout::same;
};

/// All that a file may hold of that model.
std::vector<GgufModule> gguf_modules(std::string_view architecture, const DecoderSpec& spec);

/// llama.cpp rotates neighbouring elements of a Llama's head, where the family rotates its halves. This is the family's
/// row for one of the file's.
inline int64_t row_before_pairing(int64_t row, int64_t head_size) {
  const int64_t within = row % head_size;
  return row - within + within / 2 + within % 2 * (head_size / 2);
}

}  // namespace planish
