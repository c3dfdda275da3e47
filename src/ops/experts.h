#pragma once

#include "ir/op.h"

// A mixture of experts is ordinary layers between these two, so that methods see each expert's own inputs.

namespace planish {

/// (x [..., width], i64 choices [..., k]) gives for each expert the rows that chose it, in order, as [rows, width].
struct Dispatch {
  static constexpr std::string_view kName = "Dispatch";
  static constexpr OpTraits kTraits{.required = 2, .shape_reads_elements = true};
  static constexpr int64_t kMaxExperts = 4096;
  int64_t experts = 1;

  void fields(auto visit) { visit("experts", experts); }
  Types infer(OperandTypes in) const;
  Values decompose(Graph& graph, const Values& in) const;
  void gradient(Backward& pass) const;
};

/// (choices, their weights, each expert's results in the order of Dispatch) gives each row's weighted sum.
struct Combine {
  static constexpr std::string_view kName = "Combine";
  enum Operand { kChoices, kWeights, kFirstExpert };
  static constexpr OpTraits kTraits{.required = kFirstExpert + 1, .variadic = true};

  TensorType infer(OperandTypes in) const;
  Value* decompose(Graph& graph, const Values& in) const;
  void gradient(Backward& pass) const;
};

}  // namespace planish
