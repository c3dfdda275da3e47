#include "ops/movement.h"

#include "ops/checks.h"
#include "ops/gradient.h"
#include "ops/indexing.h"

namespace planish {
namespace {

struct SlicedAxis {
  int64_t first;
  int64_t count;

  SlicedAxis(int64_t start, int64_t end, int64_t step, int64_t length) {
    require(step != 0, "a step is 0");
    const auto place = [&](int64_t index, int64_t lowest, int64_t highest) {
      return std::min(std::max(index < 0 ? index + length : index, lowest), highest);
    };
    first = place(start, 0, step > 0 ? length : length - 1);
    const int64_t span = step > 0 ? place(end, 0, length) - first : first - place(end, -1, length - 1);
    count = span > 0 ? 1 + std::abs((span - 1) / step) : 0;
  }
};

Dim sliced_length(const Integers& bounds, const Dim& length) {
  if (const auto fixed = fixed_integers(bounds); fixed && length.known())
    return SlicedAxis((*fixed)[0], (*fixed)[1], (*fixed)[2], *length.known()).count;
  const bool starts_at_zero = bounds[0] == Dim(0) && bounds[1] && bounds[2] == Dim(1);
  if (starts_at_zero && bounds[1]->known() >= INT32_MAX) return length;
  const bool is_inside = starts_at_zero && bounds[1]->is_never_negative() && (length - *bounds[1]).is_never_negative();
  return is_inside ? *bounds[1] : Dim::unknown();
}

// What a Slice leaves out, as Pad lists it, if that is known and the rest lies together.
std::optional<Index> amounts_cut_off(const Backward& pass) {
  const Term x = pass.in(0);
  const auto list = [&](size_t operand) { return fixed_integers(listed(pass.in(operand).value->type)); };
  const auto starts = list(1), ends = list(2), steps = list(4);
  const auto axes = listed_axes(pass.in(3).value->type, x.rank());
  if (!starts || !ends || !steps || !axes) return std::nullopt;
  Index amounts(2 * x.rank());
  for (size_t index = 0; index < axes->size(); ++index) {
    const int64_t axis = (*axes)[index];
    const std::optional<int64_t> length = x.shape()[axis].known();
    if (!length || (*steps)[index] != 1) return std::nullopt;
    const SlicedAxis range((*starts)[index], (*ends)[index], 1, *length);
    amounts[axis] = range.first;
    amounts[x.rank() + axis] = *length - range.first - range.count;
  }
  return amounts;
}

}  // namespace

TensorType Transpose::infer(OperandTypes in) const {
  TensorType result{in[0]->dtype};
  require(std::ssize(perm) == in[0]->rank(), "perm must list every axis once");
  for (const int64_t axis : perm) {
    require(axis >= 0 && axis < in[0]->rank() && std::ranges::count(perm, axis) == 1, "perm must list every axis once");
    result.shape.push_back(in[0]->shape[axis]);
  }
  return result;
}

void Transpose::evaluate(Views in, Views out) const {
  const Index source = strides_of(in[0].shape);
  Index strides;
  for (const int64_t axis : perm) strides.push_back(source[axis]);
  copy_strided(in[0], 0, strides, out[0]);
}

void Transpose::gradient(Backward& pass) const {
  Index inverse(perm.size());
  for (int64_t place = 0; const int64_t axis : perm) inverse[axis] = place++;
  pass.give(0, pass.seed().transpose(inverse));
}

TensorType Slice::infer(OperandTypes in) const {
  const Integers starts = listed(*in[1]);
  const Integers ends = listed(*in[2]);
  const Integers steps = listed(*in[4]);
  const auto axes = listed_axes(*in[3], in[0]->rank());
  for (const TensorType* list : in.subspan(2))
    require(list->integer_count() == std::ssize(starts), "starts, ends, axes and steps must be equally long");
  TensorType result{in[0]->dtype, axes ? in[0]->shape : unknown_shape(in[0]->rank())};
  for (size_t index = 0; axes && index < starts.size(); ++index) {
    Dim& length = result.shape[(*axes)[index]];
    length = sliced_length({starts[index], ends[index], steps[index]}, length);
  }
  if (in[0]->integers.empty() || starts.size() != 1) return result;
  if (const auto fixed = fixed_integers({starts[0], ends[0], steps[0]}); fixed && axes) {
    const SlicedAxis range((*fixed)[0], (*fixed)[1], (*fixed)[2], std::ssize(in[0]->integers));
    for (int64_t i = 0; i < range.count; ++i) result.integers.push_back(in[0]->integers[range.first + i * (*fixed)[2]]);
  }
  return result;
}

void Slice::narrow(Views in, int64_t& first, std::span<int64_t> strides) {
  for (int64_t index = 0; index < in[1].size(); ++index) {
    const auto entry = [&](int list) { return in[list].as<int64_t>()[index]; };
    const int64_t axis = checked_axis(entry(3), std::ssize(in[0].shape));
    const SlicedAxis range(entry(1), entry(2), entry(4), in[0].shape[axis]);
    first += range.first * strides[axis];
    strides[axis] *= range.count > 1 ? entry(4) : 0;
  }
}

void Slice::evaluate(Views in, Views out) const {
  Index strides = strides_of(in[0].shape);
  int64_t first = 0;
  narrow(in, first, strides);
  copy_strided(in[0], first, strides, out[0]);
}

void Slice::gradient(Backward& pass) const {
  const Term seed = pass.seed();
  const std::optional<Index> amounts = amounts_cut_off(pass);
  if (!amounts) return pass.give_to_picked();
  pass.give(0, seed.apply(Pad{}, seed.integers(*amounts), seed.scalar(0)));
}

TensorType Concat::infer(OperandTypes in) const {
  TensorType result{in[0]->dtype, in[0]->shape};
  const int64_t joined = checked_axis(axis, result.rank());
  // A sum of many open lengths, such as a detector's boxes of each class, would outgrow what a Dim holds.
  constexpr size_t kMaxSummedTerms = 4;
  bool is_intricate = false;
  for (const TensorType* part : in.subspan(1)) {
    require(part && agree_but_for_lengths(*part, result), "operands must agree in dtype and rank");
    for (int64_t other = 0; other < result.rank(); ++other)
      if (other != joined)
        result.shape[other] = same_length(result.shape[other], part->shape[other], "only the joined axis may differ");
    if (!is_intricate) result.shape[joined] = result.shape[joined] + part->shape[joined];
    is_intricate = result.shape[joined].terms().size() > kMaxSummedTerms;
  }
  if (is_intricate) result.shape[joined] = Dim::unknown();
  if (!result.integer_count()) return result;
  for (const TensorType* part : in) {
    const size_t end = result.integers.size() + *part->integer_count();
    result.integers.insert(result.integers.end(), part->integers.begin(), part->integers.end());
    result.integers.resize(end);
  }
  return result;
}

void Concat::evaluate(Views in, Views out) const {
  const AxisSplit to(out[0].shape, axis);
  int64_t start = 0;
  for (const TensorView& part : in) {
    const AxisSplit from(part.shape, axis);
    for (int64_t outer = 0; outer < to.outer; ++outer)
      copy_elements(part, from.at(outer, 0), out[0], to.at(outer, start), from.length * from.inner);
    start += from.length;
  }
}

void Concat::gradient(Backward& pass) const {
  const Term seed = pass.seed();
  Term start = seed.integers({0});
  for (size_t part = 0; part < pass.operands(); ++part) {
    const Term end = start + sizes_of(pass.in(part)).take(0, seed.integers({axis}));
    pass.give(part, seed.slice(axis, start, end));
    start = end;
  }
}

TensorType Pad::infer(OperandTypes in) const {
  require(mode == "constant" || mode == "edge" || mode == "reflect" || mode == "wrap", "the mode is unknown");
  const Integers amounts = listed(*in[1]);
  require(std::ssize(amounts) == 2 * in[0]->rank(), "each axis needs two amounts");
  require(in[2]->dtype == in[0]->dtype && product(in[2]->shape) == 1, "the filler must be one element");
  for (const std::optional<Dim>& amount : amounts) {
    const int64_t known = amount.value_or(0).known().value_or(0);
    require(known >= -kMaxElements && known <= kMaxElements, "an amount is too large");
  }
  TensorType result{in[0]->dtype};
  for (int64_t axis = 0; axis < in[0]->rank(); ++axis) {
    const std::optional<Dim>& before = amounts[axis];
    const std::optional<Dim>& after = amounts[in[0]->rank() + axis];
    result.shape.push_back(before && after ? in[0]->shape[axis] + *before + *after : Dim::unknown());
    require(result.shape.back().known().value_or(0) >= 0, "more is cut than there is");
  }
  return result;
}

int64_t Pad::source_of(int64_t place, int64_t length) const {
  if (mode == "edge") return std::clamp<int64_t>(place, 0, length - 1);
  const int64_t period = mode == "wrap" ? length : std::max<int64_t>(2 * length - 2, 1);
  const int64_t phase = (place % period + period) % period;
  return phase < length ? phase : period - phase;
}

void Pad::evaluate(Views in, Views out) const {
  const Index strides = strides_of(in[0].shape);
  const int64_t* amounts = in[1].as<int64_t>();
  const bool fills = mode == "constant";
  for_each_index(out[0].shape, [&](const Index& index, int64_t flat) {
    int64_t source = 0;
    for (size_t axis = 0; axis < index.size(); ++axis) {
      // Cutting comes first.
      const int64_t cut = std::max<int64_t>(-amounts[axis], 0);
      const int64_t length = in[0].shape[axis] - cut + std::min<int64_t>(amounts[index.size() + axis], 0);
      int64_t place = index[axis] - amounts[axis] - cut;
      if (place < 0 || place >= length) {
        if (fills) return copy_elements(in[2], 0, out[0], flat, 1);
        require(length > 0, "an empty axis has nothing to repeat");
        place = source_of(place, length);
      }
      source += (cut + place) * strides[axis];
    }
    copy_elements(in[0], source, out[0], flat, 1);
  });
}

void Pad::gradient(Backward& pass) const {
  if (mode != "constant") return pass.wants(0) ? pass.give_to_picked() : void();
  const Term seed = pass.seed();
  const Term inside = seed.apply(Pad{}, pass.in(1) * -1, seed.scalar(0));
  const Index axes = axes_between(0, seed.rank());
  pass.give(0, inside);
  pass.give(2, seed.reduce("Add", axes) - inside.reduce("Add", axes));
}

TensorType Gather::infer(OperandTypes in) const {
  require(in[1]->dtype == DType::i64, "the indices must be i64");
  TensorType result{in[0]->dtype, in[0]->shape};
  const auto place = result.shape.erase(result.shape.begin() + checked_axis(axis, result.rank()));
  result.shape.insert(place, in[1]->shape.begin(), in[1]->shape.end());
  if (in[0]->integers.empty()) return result;
  for (const std::optional<Dim>& index : in[1]->integers) {
    const std::optional<int64_t> known = index ? index->known() : std::nullopt;
    result.integers.push_back(known ? in[0]->integers[resolve(*known, std::ssize(in[0]->integers))] : std::nullopt);
  }
  return result;
}

int64_t Gather::resolve(int64_t index, int64_t length) {
  if (index < -length || index >= length) fail("index {} is out of range for a table of {} rows", index, length);
  return index < 0 ? index + length : index;
}

void Gather::evaluate(Views in, Views out) const {
  const AxisSplit from(in[0].shape, axis);
  const int64_t count = in[1].size();
  for (int64_t outer = 0; outer < from.outer; ++outer)
    for (int64_t i = 0; i < count; ++i)
      copy_elements(in[0], from.at(outer, resolve(in[1].as<int64_t>()[i], from.length)), out[0],
                    (outer * count + i) * from.inner, from.inner);
}

void Gather::gradient(Backward& pass) const { pass.give_to_picked(); }

}  // namespace planish
