#pragma once

#include "backends/pim/codegen/formula.h"
#include "compiler/backend.h"

// What may run on the device. Each launch decides whether it does, since that depends on its sizes and its numbers.

namespace planish::pim {

/// Linear nodes, none of which needs another's result. Each *member* is an input, and then a weight and an optional
/// bias for each Linear that reads it.
struct Products {
  static constexpr std::string_view kName = "PimProducts";
  static constexpr OpTraits kTraits{.variadic = true};
  /// For each member.
  std::vector<int64_t> layers;
  std::vector<int64_t> has_relu;

  void fields(auto visit) {
    visit("layers", layers);
    visit("has_relu", has_relu);
  }
  Types infer(OperandTypes in) const;
};

/// Its operands broadcast.
struct Elements {
  static constexpr std::string_view kName = "PimElements";
  static constexpr OpTraits kTraits{.variadic = true};
  Formula formula;

  void fields(auto visit) { visit("formula", formula); }
  TensorType infer(OperandTypes in) const;
};

/// Turns each Linear with fixed weights into a member of some Products, which comes as early as its inputs allow.
/// Any launch may fall to the `host`, so that must have a kernel for the weights.
void gather_products(Graph& graph, const Backend& host);

/// Offers `wants` each tree of sums, products and ReLUs, with the value that it makes, and makes Elements of those it
/// takes.
void gather_elements(Graph& graph,
                     const std::function<bool(const Elements&, const Values& operands, Value& result)>& wants);

}  // namespace planish::pim
