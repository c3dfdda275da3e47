#include "operations/operand.h"

#include <fmt/ranges.h>

namespace planish::ops {
namespace {

std::string pattern_text(const Index& shape) {
  std::vector<std::string> lengths;
  for (const int64_t length : shape) lengths.push_back(length == kAny ? "*" : std::to_string(length));
  return fmt::format("[{}]", fmt::join(lengths, ", "));
}

}  // namespace

Operand::Operand(Term numbers, DType dtype)
    : storage_(std::make_shared<Storage>(Storage{numbers, dtype})), shape_(shape_of(numbers)), given_shape_(shape_) {}

int64_t Operand::length(int64_t axis) const {
  if (axis < -rank() || axis >= rank()) refuse(fmt::format("have an axis {}", axis));
  return shape_[axis < 0 ? axis + rank() : axis];
}

Operand Operand::viewed(Index shape) const {
  if (const auto rest = std::ranges::find(shape, kAny); rest != shape.end()) {
    *rest = 1;
    *rest = size() / std::max<int64_t>(element_count(shape), 1);
  }
  if (element_count(shape) != size()) refuse(fmt::format("fill the shape {}", shape_text(shape)));
  Operand view = *this;
  view.shape_ = std::move(shape);
  return view;
}

Operand Operand::holding(Term numbers) const {
  Operand other(numbers, dtype());
  other.label = label;
  other.given_shape_ = given_shape_;
  return other;
}

Term Operand::held() const {
  const Term numbers = storage_->numbers;
  return shape_of(numbers) == shape_ ? numbers : reshaped(numbers, shape_);
}

Operand Operand::typed(DTypes dtypes) const {
  if (std::ranges::count(dtypes, dtype())) return *this;
  std::vector<std::string_view> names;
  for (const DType one : dtypes) names.push_back(name_of(one));
  refuse(fmt::format("be {}", fmt::join(names, " or ")));
}

Operand Operand::shaped_as_any(const std::vector<Index>& shapes) const {
  const auto fits = [](int64_t wanted, int64_t length) { return wanted == kAny || wanted == length; };
  std::vector<std::string> texts;
  for (const Index& shape : shapes) {
    if (std::ranges::equal(shape, shape_, fits)) return *this;
    texts.push_back(pattern_text(shape));
  }
  refuse(fmt::format("have the shape {}", fmt::join(texts, " or ")));
}

Operand Operand::broadcasting_to(const Index& shape) const {
  const auto fits = [](int64_t own, int64_t length) { return own == 1 || own == length; };
  if (shape_.size() > shape.size() || !std::equal(shape_.rbegin(), shape_.rend(), shape.rbegin(), fits))
    refuse(fmt::format("broadcast to {}", shape_text(shape)));
  return *this;
}

void Operand::refuse(std::string_view need) const {
  fail<UsageError>("{} is {}{}, but must {}.", label, name_of(dtype()), shape_text(given_shape_), need);
}

int64_t within(const std::string& label, int64_t value, int64_t lowest, int64_t highest) {
  if (value < lowest || value > highest)
    fail<UsageError>("{} holds {}, which is out of range: it may be from {} to {}.", label, value, lowest, highest);
  return value;
}

void require_total(const std::string& label, int64_t total, int64_t rows, std::string_view other) {
  if (total != rows) fail<UsageError>("{} asks for {} tokens, but '{}' has {}.", label, total, other, rows);
}

}  // namespace planish::ops
