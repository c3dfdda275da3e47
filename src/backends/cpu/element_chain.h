#pragma once

#include "ir/graph.h"

namespace planish::cpu {

/// Functions of single elements in f32, one after another, whose results stay in the cache. The operands broadcast.
struct ElementChain {
  static constexpr std::string_view kName = "cpu.Chain";
  static constexpr OpTraits kTraits{.variadic = true};
  static constexpr int64_t kMaxOperands = 8;
  static constexpr int64_t kMaxSteps = 16;
  static constexpr int64_t kWhole = -1;

  /// For each step, a ScalarFunction or an Activation's function, with spaces between them.
  std::string functions;
  /// Two for each step: an operand or, counting on from there, an earlier step. A function of one has it twice.
  std::vector<int64_t> sources;
  /// For each operand, kWhole or the first of the `width` columns that are read.
  std::vector<int64_t> first_columns;
  int64_t width = 0;

  void fields(auto visit) {
    visit("functions", functions);
    visit("sources", sources);
    visit("first_columns", first_columns);
    visit("width", width);
  }
  TensorType infer(OperandTypes in) const;
};

/// Joins each function with those whose results have its shape and go nowhere else, and with slices of columns.
void fuse_chains(Graph& graph);

}  // namespace planish::cpu
