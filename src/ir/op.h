#pragma once

#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/tensor_type.h"

namespace planish {

class Backward;
class Graph;
struct Value;
using Values = std::vector<Value*>;

using Types = std::vector<TensorType>;
/// An absent optional operand is null, or a view with no data.
using OperandTypes = std::span<const TensorType* const>;
using Views = std::span<const TensorView>;

/// The body of a loop or a branch. What it needs from outside, it takes as inputs.
using Subgraph = std::shared_ptr<const Graph>;
using Attribute = std::variant<int64_t, float, std::string, DType, Encoding, std::vector<int64_t>, Shape, Subgraph>;
using Attributes = std::map<std::string, Attribute>;

struct OpTraits {
  int required = 1;  ///< Operands that must be there.
  int optional = 0;  ///< Operands after those. A node always has all of them, absent ones as null.
  bool variadic = false;
  bool commutative = false;
  bool row_wise = false;  ///< A row along the last axis depends only on the same row of the activations.
  bool is_view = false;   ///< The result is the first operand's memory.
  bool is_random = false;
  bool is_product = false;  ///< A Conv, or what a back end makes of one or of a Linear.
  /// The shape rule reads more of the operands' contents than short lists of integers.
  bool shape_reads_elements = false;
  int weight = -1;  ///< The operand that may be an encoded matrix, and that quantization may change.
  int state = -1;   ///< The operand that it writes in place, which is an input of the graph.
  /// The result is the state's memory, so that what reads it comes after.
  bool gives_state = false;
  /// Other processes wait for it.
  bool is_awaited = false;
  int version = 1;  ///< Raised when the meaning changes, so that stored graphs can be migrated.

  /// Such a node is never removed, merged with its like, or folded.
  constexpr bool has_effect() const { return state >= 0 || is_awaited; }
};

/// An operator with its attributes. It wraps any struct that has `kName`, `kTraits` and `infer`, and some of
/// `fields` (lists the attributes), `evaluate` (the reference kernel), `decompose` (its meaning in simpler ones) and
/// `gradient` (see ops/gradient.h).
/// A struct that stands for a family of operators has `name()` and `traits()` instead, and as() cannot find it.
///
/// `infer` is the one shape rule. It runs on symbolic types as a graph is built, where it gives Dim::unknown() for what
/// it cannot tell and lets pass what it cannot disprove. It runs again on the real operands before `evaluate` does.
class Op {
 public:
  template <class Definition>
    requires requires { &Definition::infer; }
  Op(Definition definition) : self_(std::make_shared<const Holder<Definition>>(std::move(definition))) {}

  std::string_view name() const { return self_->name; }
  const OpTraits& traits() const { return self_->traits; }
  template <class Definition>
    requires requires { Definition::kTraits; }
  const Definition* as() const {
    return name() == Definition::kName ? &static_cast<const Holder<Definition>&>(*self_).definition : nullptr;
  }

  /// Throws if the operands or attributes make no sense.
  Types infer(OperandTypes operands) const { return self_->infer(operands); }
  bool has_reference() const { return self_->has_reference; }
  void evaluate(Views inputs, Views outputs) const { self_->evaluate(inputs, outputs); }
  bool has_decomposition() const { return self_->has_decomposition; }
  Values decompose(Graph& graph, const Values& inputs) const { return self_->decompose(graph, inputs); }
  /// False, and nothing is done, if it has no rule of its own.
  bool gradient(Backward& pass) const { return self_->gradient(pass); }

  Attributes attributes() const { return self_->attributes(); }
  /// `values` must have the keys and types that attributes() gives.
  Op with(const Attributes& values) const { return self_->with(values); }

 private:
  struct Interface {
    std::string_view name;
    OpTraits traits;
    bool has_reference = false;
    bool has_decomposition = false;

    virtual ~Interface() = default;
    virtual Types infer(OperandTypes) const = 0;
    virtual void evaluate(Views, Views) const = 0;
    virtual Values decompose(Graph&, const Values&) const = 0;
    virtual bool gradient(Backward&) const = 0;
    virtual Attributes attributes() const = 0;
    virtual Op with(const Attributes&) const = 0;
  };

  template <class Definition>
  struct Holder final : Interface {
    static constexpr bool kHasReference = requires(const Definition& op, Views views) { op.evaluate(views, views); };
    static constexpr bool kHasDecomposition =
        requires(const Definition& op, Graph& graph, const Values& inputs) { op.decompose(graph, inputs); };

    explicit Holder(Definition from) : definition(std::move(from)) {
      if constexpr (requires { Definition::kName; }) {
        name = Definition::kName;
        traits = Definition::kTraits;
      } else {
        name = definition.name();
        traits = definition.traits();
      }
      has_reference = kHasReference;
      has_decomposition = kHasDecomposition;
    }
    template <class Visit>
    static void visit_fields([[maybe_unused]] Definition& op, [[maybe_unused]] Visit visit) {
      if constexpr (requires { op.fields(visit); }) op.fields(visit);
    }

    Types infer(OperandTypes operands) const override { return {definition.infer(operands)}; }
    void evaluate([[maybe_unused]] Views inputs, [[maybe_unused]] Views outputs) const override {
      if constexpr (kHasReference) definition.evaluate(inputs, outputs);
    }
    Values decompose([[maybe_unused]] Graph& graph, [[maybe_unused]] const Values& inputs) const override {
      if constexpr (kHasDecomposition)
        return {definition.decompose(graph, inputs)};
      else
        return {};
    }
    bool gradient([[maybe_unused]] Backward& pass) const override {
      constexpr bool kHasRule = requires { definition.gradient(pass); };
      if constexpr (kHasRule) definition.gradient(pass);
      return kHasRule;
    }
    Attributes attributes() const override {
      Attributes all;
      Definition copy = definition;
      visit_fields(copy, [&](const char* key, const auto& field) { all.emplace(key, field); });
      return all;
    }
    Op with(const Attributes& values) const override {
      Definition copy = definition;
      visit_fields(copy, [&]<class Field>(const char* key, Field& field) { field = std::get<Field>(values.at(key)); });
      return copy;
    }

    Definition definition;
  };

  std::shared_ptr<const Interface> self_;
};

}  // namespace planish
