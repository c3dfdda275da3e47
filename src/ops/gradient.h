#pragma once

#include <unordered_map>
#include <unordered_set>

#include "ops/builder.h"

// Reverse-mode differentiation. Every gradient is f32, whatever floats its value holds, since small ones vanish in f16.

namespace planish {

/// An operator on the way has neither a rule nor a decomposition, or its rule does not cover its attributes.
class NoGradient : public Error {
 public:
  using Error::Error;
};

/// The gradient of a loss with respect to `value`, as f32 of its shape.
struct Seed {
  Value* value;
  Value* gradient;
};

/// Adds nodes that take the seeds back to `sources`, which may be any float values of the graph, and returns their
/// gradients. Rounding counts as changing nothing. Some of the nodes may be of no use, which slice() leaves out.
Values add_gradients(Graph& graph, std::span<const Seed> seeds, const Values& sources);

/// The gradients found so far, on the way from the seeds to the sources.
class GradientSums {
 public:
  GradientSums(Graph& graph, const Values& sources) : graph_(graph), active_(sources.begin(), sources.end()) {}

  /// Takes the seeds back through the nodes, which are in the order in which they run.
  void go_back(std::span<Node* const> nodes, std::span<const Seed> seeds);
  /// Whether a source changes the value.
  bool is_active(const Value* value) const { return active_.contains(value); }
  void add(Value* value, Term gradient);
  /// Zeros if nothing was added.
  Term total(Value* value) const;
  /// The node itself stays, so what the decomposition's rules read is computed again, and not kept in between.
  void go_through_decomposition(const Node& node);
  Graph& graph() const { return graph_; }

 private:
  Graph& graph_;
  std::unordered_set<const Value*> active_;
  std::unordered_map<const Value*, Value*> sums_;
};

/// What an operator's `gradient` sees of its node. Operands and results that hold floats come as f32.
class Backward {
 public:
  Backward(GradientSums& sums, const Node& node) : sums_(sums), node_(node) {}

  size_t operands() const { return node_.inputs.size(); }
  /// Its value is null for an absent operand.
  Term in(size_t operand) const;
  Term out(size_t result = 0) const;
  /// The gradient of a result.
  Term seed(size_t result = 0) const { return sums_.total(node_.outputs[result]); }
  bool wants(size_t operand) const { return sums_.is_active(node_.inputs[operand]); }

  /// Adds to an operand's gradient, if that is wanted. The elements must be in the operand's order, in any shape.
  void give(size_t operand, Term gradient) const;
  /// For an operand that was broadcast to the shape of `gradient`.
  void give_summed(size_t operand, Term gradient) const;
  /// For a result that is elements of the first operand: `places` has the flat position of each.
  void give_at(Term places, Term gradient) const;
  /// give_at() for the places that the operator picks when it is given them instead of its first operand.
  void give_to_picked() const;
  void use_decomposition() const { sums_.go_through_decomposition(node_); }
  /// Throws NoGradient. `which` ends "the operator has no gradient".
  [[noreturn]] void refuse(std::string_view which) const;

 private:
  GradientSums& sums_;
  const Node& node_;
};

// For rules. They hold for any shapes, unknown ones included.

/// As Term::sizes(), but a constant if it can be, which does not keep x alive.
Term sizes_of(Term x);
/// In f32.
Term filled_like(Term x, double number);
/// The elements of x in the shape of `model`.
Term shaped_like(Term x, Term model);
/// All axes but the last as one.
Term as_rows(Term x);
/// Rows of a constant matrix in any encoding, as f32. They are decoded as the graph runs, and take memory only then.
Term decoded_rows(Term matrix, int64_t first, int64_t end);

}  // namespace planish
