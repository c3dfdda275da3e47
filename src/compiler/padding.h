#pragma once

#include "ops/builder.h"

namespace planish {

/// (x [batch, length, width], bool [batch, length]) gives zeros in the rows that are false. The compiler makes it;
/// files never hold it.
struct KeepRows {
  static constexpr std::string_view kName = "KeepRows";
  static constexpr OpTraits kTraits{.required = 2};

  TensorType infer(OperandTypes in) const;
  Value* decompose(Graph& graph, const Values& in) const;
};

/// Zeroes the tokens that the input `attention_mask` hides, before each Linear and in the outputs, so that kernels need
/// not multiply them. Returns false, and changes nothing, if the graph has no such tokens, or might mix them into
/// others by a step that does not read the mask.
bool skip_padding(Graph& graph);

}  // namespace planish
