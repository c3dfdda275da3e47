#pragma once

#include <map>
#include <set>

#include "ir/folding.h"
#include "ir/rewrite.h"

namespace planish {

/// Turns what a model computes from its weights alone into weights, and products with them into Linear nodes. One
/// serves a graph and all its bodies.
class WeightFinder {
 public:
  void run(Graph& graph);

 private:
  Values make_linear(Graph& graph, const Node& node);
  Value* as_rows(Graph& graph, const Value& matrix, bool transposes);
  Values fold(Graph& graph, const Node& node);

  ConstantFolder folder_;
  /// So that a matrix with several users is transposed once.
  std::map<Constant, Constant> transposed_;
  /// How many parts have been taken from each name.
  std::map<std::string, int> parts_;
};

/// Rules that fold a constant scale or shift for each output into the Conv, ConvTranspose or Linear before it.
/// A weight among `shared` is used elsewhere too, and is not scaled. The rules keep a reference to the set.
std::vector<Rule> channel_rules(const std::set<Constant>& shared);

/// The same node between casts from and to f16 or bf16, if its first operand has that type; otherwise nothing.
Values computed_in_f32(Graph& graph, const Node& node);

}  // namespace planish
