#pragma once

#include "ir/op.h"

namespace planish {

/// Of the square matrices in the last two axes.
struct Det {
  static constexpr std::string_view kName = "Det";
  static constexpr OpTraits kTraits{};

  TensorType infer(OperandTypes in) const;
  void evaluate(Views in, Views out) const;
};

}  // namespace planish
