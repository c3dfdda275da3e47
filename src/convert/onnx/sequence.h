#pragma once

#include "ops/builder.h"
#include "ops/control_flow.h"

namespace planish::onnx {

/// Thrown when a Sequence that lacks its start is read.
struct NeedsStart {
  const void* loop_input;
};

/// What is known of a Sequence before the model runs.
struct SequenceKind {
  DType dtype = DType::f32;
  /// The lengths that all elements share, with -1 for the others. Nothing while there can be no element.
  std::optional<Index> shape;
  /// An optional tensor is a sequence of one element or none.
  bool is_optional = false;
  /// Set in a loop that is hoped only to append: there the sequence holds just what this iteration has added.
  const void* lacks_start_of = nullptr;

  /// For a sequence that may be of either kind.
  SequenceKind merged(const SequenceKind& other) const;
  bool operator==(const SequenceKind&) const = default;
};

/// A Graph holds only tensors, so a sequence is a list of values while its length is known. Otherwise it is packed into
/// two: all its elements in one vector, and a table with a row for each that gives its size and shape.
class Sequence {
 public:
  static constexpr int64_t kParts = 2;
  /// A longer one is packed, since each name holds a list of its own.
  static constexpr int64_t kMaxListed = 256;

  Sequence(Term builder, SequenceKind empty_kind, Terms elements = {});
  Sequence(SequenceKind kind, Term data, Term table);
  /// For each result of `make`, the sequence of what it gives for the indices below `count`.
  static std::vector<Sequence> generate(Term count, size_t results, const std::function<Terms(Body&, Term)>& make);

  SequenceKind kind() const;
  /// The data and the table.
  Values parts() const;
  Sequence captured_by(Body& body) const;
  Sequence followed_by(const Sequence& other) const;

  // These read it.
  void require_start() const;
  /// Null if it is packed.
  const Terms* elements() const;
  Term length() const;
  Term at(Term position) const;
  Sequence inserted(Term element, Term position) const;
  Sequence erased(Term position) const;
  Term concatenated(int64_t axis, bool adds_axis) const;

 private:
  Sequence packed() const;
  Term from_start(Term position) const;
  Sequence between(Term first, Term end) const;
  Term shape_at(Term position) const;

  Term builder_;
  SequenceKind kind_;
  std::optional<Terms> elements_;
  Term data_;
  Term table_;
  Term offsets_;  ///< Where each element starts, and then where the last one ends.
};

/// What a name stands for: a tensor, a sequence, or neither for an input that is left out.
struct Item {
  Item(Value* value = nullptr) : tensor(value) {}
  Item(Term term) : tensor(term.value) {}
  Item(Sequence value) : sequence(std::move(value)) {}

  Value* tensor = nullptr;
  std::optional<Sequence> sequence;

  explicit operator bool() const { return tensor || sequence; }
  /// Throws unless it is a tensor.
  Value* as_tensor() const;
};

using Items = std::vector<Item>;

}  // namespace planish::onnx
