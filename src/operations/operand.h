#pragma once

#include <fmt/format.h>

#include "ops/builder.h"

namespace planish::ops {

using DTypes = std::initializer_list<DType>;
/// In a shape to check against.
inline constexpr int64_t kAny = -1;

/// A tensor as an operation sees it. Floats between the nodes of a graph stay in f32, whatever type they count as.
class Operand {
 public:
  /// What a tensor shares with its views.
  struct Storage {
    Term numbers;
    DType dtype;
    /// Which of the caller's tensors it is, or -1.
    int input = -1;
  };

  Operand(Term numbers, DType dtype);
  Operand(Term numbers) : Operand(numbers, numbers.dtype()) {}

  const std::shared_ptr<Storage>& storage() const { return storage_; }
  DType dtype() const { return storage_->dtype; }
  const Index& shape() const { return shape_; }
  int64_t rank() const { return std::ssize(shape_); }
  int64_t size() const { return element_count(shape_); }
  /// The axis may count from the end. Throws if there is none.
  int64_t length(int64_t axis) const;
  /// One length may be kAny, for what remains.
  Operand viewed(Index shape) const;
  /// Other numbers of the same type, which messages still show as this tensor.
  Operand holding(Term numbers) const;

  /// In whatever type it is at hand.
  Term held() const;
  Term floats() const { return held().cast(DType::f32); }
  /// In its own type, and so rounded.
  Term stored() const { return held().cast(dtype()); }

  // These throw unless it is so.
  Operand typed(DTypes dtypes) const;
  Operand of_floats() const { return typed({DType::f32, DType::f16, DType::bf16}); }
  Operand of_numbers() const { return typed({DType::f32, DType::f16, DType::bf16, DType::i32, DType::i64}); }
  Operand shaped(const Index& shape) const { return shaped_as_any({shape}); }
  Operand shaped_as_any(const std::vector<Index>& shapes) const;
  /// [length] or [1, length], as the former.
  Operand row(int64_t length) const { return shaped_as_any({{length}, {1, length}}).viewed({length}); }
  /// Its axes are the last of `shape`, or 1.
  Operand broadcasting_to(const Index& shape) const;
  [[noreturn]] void refuse(std::string_view need) const;

  /// "LinearOperation: the input 'w'"
  std::string label;

 private:
  std::shared_ptr<Storage> storage_;
  Index shape_;
  /// As the caller gave it, for messages.
  Index given_shape_;

  friend class Call;
};

using Operands = std::vector<Operand>;

/// For the contents of the input that `label` names. Throws unless lowest <= value <= highest.
int64_t within(const std::string& label, int64_t value, int64_t lowest, int64_t highest);
/// Throws unless the lengths that `label` names add up to the `rows` of another input.
void require_total(const std::string& label, int64_t total, int64_t rows, std::string_view other);

inline Term reshaped(Term x, const Index& shape) { return x.reshape({shape.begin(), shape.end()}); }
inline Index shape_of(Term x) { return fixed_shape(x.shape()).value(); }

}  // namespace planish::ops
