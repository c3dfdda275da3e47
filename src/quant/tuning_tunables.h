#pragma once

#include "ops/builder.h"

namespace planish {

/// The numbers of one constant that may be learned without changing its size. What is learned are *changes*, which
/// start as zeros and are relative to the numbers, so that one rate suits all.
class Tunable {
 public:
  explicit Tunable(Constant constant) : constant_(std::move(constant)) {}
  virtual ~Tunable() = default;

  const Constant& constant() const { return constant_; }
  virtual int64_t size() const = 0;
  /// Makes the users of `holders`, which hold the constant, compute with `changes`, an f32 [size] input of their graph.
  virtual void attach(const Values& holders, Term changes) const = 0;
  /// The constant with the changes, rounded to the types that it is stored in.
  virtual Constant changed(std::span<const float> changes) const = 0;

 private:
  Constant constant_;
};

/// Tunables whose changes lie one after the other in one vector.
class Tunables {
 public:
  /// A graph's input for some of the changes.
  struct Port {
    Value* input;
    int64_t first;
    int64_t size;
  };

  /// Those of `part` that nothing else in `model` uses: gains, biases, the factors of inputs, and a factor for each row
  /// of a packed weight. `part` is a slice of `model`, or the whole. `learns_floats` adds the weights that are in f32.
  Tunables(const Graph& part, const Graph& model, bool learns_floats = false);

  int64_t size() const { return size_; }
  /// Adds an input for each that the graph holds.
  std::vector<Port> attach(Graph& graph) const;
  /// Replaces those that the graph holds.
  void store(const Tensor& changes, Graph& graph) const;

 private:
  std::vector<std::unique_ptr<const Tunable>> all_;
  int64_t size_ = 0;
};

}  // namespace planish
