#include "convert/onnx/sequence.h"

namespace planish::onnx {
namespace {

constexpr int64_t kMaxPackedRank = 8;
constexpr int64_t kTableWidth = 1 + kMaxPackedRank;

std::optional<int64_t> known_position(Term position) {
  const auto known = fixed_integers(position.value->type.integers);
  return known && known->size() == 1 ? std::optional((*known)[0]) : std::nullopt;
}

Term table_row(Term element) {
  if (element.rank() > kMaxPackedRank) fail("planish lacks sequences of tensors with over {} axes", kMaxPackedRank);
  const Term padding = element.integers(Index(kMaxPackedRank - element.rank()));
  return element.list({element.sizes().reduce("Mul", {0}), element.sizes(), padding}).reshape({1, kTableWidth});
}

}  // namespace

SequenceKind SequenceKind::merged(const SequenceKind& other) const {
  if (lacks_start_of != other.lacks_start_of) throw NeedsStart{lacks_start_of ? lacks_start_of : other.lacks_start_of};
  require(is_optional == other.is_optional, "planish lacks optional sequences that may be absent");
  if (!shape || !other.shape) return shape ? *this : other;
  require(dtype == other.dtype && shape->size() == other.shape->size(),
          "planish needs the elements of this sequence to agree in type and in number of axes");
  SequenceKind both = *this;
  for (size_t axis = 0; axis < shape->size(); ++axis)
    if ((*shape)[axis] != (*other.shape)[axis]) (*both.shape)[axis] = -1;
  return both;
}

Sequence::Sequence(Term builder, SequenceKind empty_kind, Terms elements)
    : builder_(builder), kind_(std::move(empty_kind)), elements_(std::move(elements)) {
  if (std::ssize(*elements_) > kMaxListed) *this = packed();
}

Sequence::Sequence(SequenceKind kind, Term data, Term table)
    : builder_(data), kind_(std::move(kind)), data_(data), table_(table) {
  offsets_ = data.list({0, table.take(1, data.integer(0)).apply(Accumulate{}, data.integer(0))});
}

std::vector<Sequence> Sequence::generate(Term count, size_t results, const std::function<Terms(Body&, Term)>& make) {
  std::vector<SequenceKind> kinds;
  const auto build = [&](Body& body, const Values& in) {
    Values outputs{in[Loop::kCondition]};
    const Terms elements = make(body, {&body.graph(), in[Loop::kCount]});
    require(elements.size() == results, "its graph gives another number of results");
    for (const Term& element : elements) {
      const Sequence one(element, {}, {element});
      kinds.push_back(one.kind());
      for (Value* part : one.parts()) outputs.push_back(part);
    }
    return outputs;
  };
  const Values parts = add_loop(*count.graph, count.value, nullptr, {}, build, kParts * static_cast<int64_t>(results));
  std::vector<Sequence> sequences;
  sequences.reserve(results);
  for (size_t index = 0; index < results; ++index)
    sequences.emplace_back(kinds[index], count.with(parts[kParts * index]), count.with(parts[kParts * index + 1]));
  return sequences;
}

SequenceKind Sequence::kind() const {
  SequenceKind all = kind_;
  for (const Term& element : elements_.value_or(Terms{})) {
    SequenceKind one{element.dtype(), Index{}, kind_.is_optional, kind_.lacks_start_of};
    for (const Dim& dim : element.shape()) one.shape->push_back(dim.known().value_or(-1));
    all = all.merged(one);
  }
  return all;
}

Values Sequence::parts() const {
  if (!elements_) return {data_.value, table_.value};
  if (elements_->empty())
    return {builder_.constant(Tensor(kind_.dtype, {0})).value,
            builder_.constant(Tensor(DType::i64, {0, kTableWidth})).value};
  Terms data;
  Terms rows;
  for (const Term& element : *elements_) {
    data.push_back(element.reshape_to({-1}));
    rows.push_back(table_row(element));
  }
  return {concat(data, 0).value, concat(rows, 0).value};
}

Sequence Sequence::packed() const {
  if (!elements_) return *this;
  const Values both = parts();
  return {kind(), builder_.with(both[0]), builder_.with(both[1])};
}

Sequence Sequence::captured_by(Body& body) const {
  const Term inside{&body.graph()};
  if (elements_ && elements_->empty()) return {inside, kind_};
  Sequence result = packed();
  result.builder_ = inside;
  for (Term* part : {&result.data_, &result.table_, &result.offsets_}) *part = inside.with(body.capture(part->value));
  return result;
}

Sequence Sequence::followed_by(const Sequence& other) const {
  if (elements_ && other.elements_) {
    Terms both = *elements_;
    both.insert(both.end(), other.elements_->begin(), other.elements_->end());
    return {builder_, kind_, std::move(both)};
  }
  Sequence rest = other.packed();
  rest.kind_.lacks_start_of = kind_.lacks_start_of;
  if (elements_ && elements_->empty()) return rest;
  const Sequence start = packed();
  return {start.kind_.merged(rest.kind_), concat({start.data_, rest.data_}, 0), concat({start.table_, rest.table_}, 0)};
}

void Sequence::require_start() const {
  if (kind_.lacks_start_of) throw NeedsStart{kind_.lacks_start_of};
}

const Terms* Sequence::elements() const {
  require_start();
  return elements_ ? &*elements_ : nullptr;
}

Term Sequence::length() const {
  return elements() ? builder_.integer(std::ssize(*elements_)) : table_.size(0).reshape({});
}

Term Sequence::from_start(Term position) const {
  const Term index = position.reshape_to({});
  return (index < 0).choose(index + length(), index);
}

Term Sequence::shape_at(Term position) const {
  require(kind_.shape.has_value(), "planish needs a sequence that is read to be given an element first");
  const Term row = table_.take(0, position);
  std::vector<Size> sizes;
  for (const int64_t length : *kind_.shape)
    sizes.push_back(length >= 0 ? Size(length) : row.take(0, row.integer(1 + std::ssize(sizes))));
  return row.list(sizes);
}

Term Sequence::at(Term position) const {
  if (const auto known = known_position(position); elements() && known)
    return (*elements_)[Gather::resolve(*known, std::ssize(*elements_))];
  if (elements_) return packed().at(position);
  const Term index = from_start(position);
  // Read from the table, which refuses a position that is out of range.
  const Term size = table_.take(0, position.reshape_to({})).take(0, index.integer(0));
  const Term start = offsets_.take(0, index);
  return data_.slice(0, start, start + size).view(ReshapeAs{}, shape_at(index));
}

Sequence Sequence::between(Term first, Term end) const {
  const std::optional<int64_t> from = known_position(first);
  const std::optional<int64_t> to = known_position(end);
  if (elements() && from && to) {
    require(0 <= *from && *from <= *to && *to <= std::ssize(*elements_), "the position is out of range");
    return {builder_, kind_, {elements_->begin() + *from, elements_->begin() + *to}};
  }
  if (elements_) return packed().between(first, end);
  return {kind_, data_.slice(0, offsets_.take(0, first), offsets_.take(0, end)), table_.slice(0, first, end)};
}

Sequence Sequence::inserted(Term element, Term position) const {
  const Term index = from_start(position);
  return between(index.integer(0), index).followed_by({builder_, {}, {element}}).followed_by(between(index, length()));
}

Sequence Sequence::erased(Term position) const {
  const Term index = from_start(position);
  return between(index.integer(0), index).followed_by(between(index + 1, length()));
}

Term Sequence::concatenated(int64_t axis, bool adds_axis) const {
  if (elements()) {
    require(!elements_->empty(), "the sequence is empty");
    Terms all = *elements_;
    for (Term& element : all) element = adds_axis ? element.unsqueeze({axis}) : element;
    return concat(all, axis);
  }
  const Term first = shape_at(builder_.integer(0));
  if (adds_axis) return data_.reshape_to({length(), first}).move_axis(0, axis);

  axis = checked_axis(axis, std::ssize(*kind_.shape));
  const auto turn = [&](Body& body, Term index) { return Terms{captured_by(body).at(index).move_axis(axis, 0)}; };
  const Term rows = axis == 0 ? data_ : generate(length(), 1, turn)[0].data_;
  const Term total = table_.take(1, first.integer(1 + axis)).reduce("Add", {0});
  return rows.reshape_to({total, first.slice(0, 0, axis), first.slice(0, axis + 1, INT64_MAX)}).move_axis(0, axis);
}

Value* Item::as_tensor() const {
  require(tensor != nullptr, "planish needs a tensor where there is a sequence, an optional or nothing");
  return tensor;
}

}  // namespace planish::onnx
