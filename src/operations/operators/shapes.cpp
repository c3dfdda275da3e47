// The operators that move or fill elements.

#include "operations/definition.h"
#include "ops/numbers.h"

namespace planish::ops {
namespace {

Definition of_movement(std::function<Term(const Operand&)> move) {
  return {{"x"}, 1, [move = std::move(move)](Call& call) { return Operands{{move(call["x"]), call["x"].dtype()}}; }};
}

// With batch axes, the indices count through the batches' tables as one.
Term gathered(const Call& call, int64_t axis, int64_t batch_axes) {
  const Operand& x = call["x"];
  const Operand idx = call["idx"].typed({DType::i32, DType::i64, DType::u32});
  const int64_t length = x.length(axis);
  if (idx.rank() < batch_axes || !std::equal(x.shape().begin(), x.shape().begin() + batch_axes, idx.shape().begin()))
    idx.refuse(fmt::format("start with the {} batch axes of {}", batch_axes, shape_text(x.shape())));
  const auto count = [](const Operand& one, int64_t first, int64_t end) {
    return element_count(std::span(one.shape()).subspan(first, end - first));
  };
  const int64_t batches = count(x, 0, batch_axes);
  const int64_t outer = count(x, batch_axes, axis);
  const int64_t inner = count(x, axis + 1, x.rank());
  const int64_t picks = count(idx, batch_axes, idx.rank());
  const Term places = call.on_host(
      {idx.held()}, {type_with(DType::i64, {batches, picks})}, [=, label = idx.label](Views in, Views out) {
        convert_elements(in[0].data, in[0].dtype, out[0].data, DType::i64, out[0].size());
        for (int64_t at = 0; int64_t& index : std::span(out[0].as<int64_t>(), out[0].size()))
          index = within(label, index, 0, length - 1) + at++ / picks * length;
      })[0];
  const auto swapped = [&](Term four_axes) {
    return batches > 1 && outer > 1 ? four_axes.transpose({1, 0, 2, 3}) : four_axes;
  };
  const Term tables =
      reshaped(swapped(x.viewed({batches, outer, length, inner}).held()), {outer, batches * length, inner});
  Index shape(x.shape().begin(), x.shape().begin() + axis);
  shape.insert(shape.end(), idx.shape().begin() + batch_axes, idx.shape().end());
  shape.insert(shape.end(), x.shape().begin() + axis + 1, x.shape().end());
  return reshaped(swapped(tables.take(1, places)), shape);
}

}  // namespace

Definition define(const SplitParam& param) {
  constexpr int64_t kMostParts = 65536;
  const Index& sizes = param.split_sizes;
  require_option(param.split_num >= 1 && param.split_num <= kMostParts, "split_num is {}, but must be from 1 to {}.",
                 param.split_num, kMostParts);
  require_option(sizes.empty() || (std::ssize(sizes) == param.split_num && std::ranges::min(sizes) >= 1),
                 "split_sizes is {}, but must have split_num sizes of 1 or more.", shape_text(sizes));
  return {{"x"}, static_cast<size_t>(param.split_num), [=](Call& call) {
            const Operand& x = call["x"];
            const int64_t length = x.length(param.split_dim);
            const Index parts = sizes.empty() ? Index(param.split_num, length / param.split_num) : sizes;
            if (std::reduce(parts.begin(), parts.end()) != length)
              x.refuse(sizes.empty()
                           ? fmt::format("divide into {} equal parts along axis {}", param.split_num, param.split_dim)
                           : fmt::format("be as long along axis {} as the split_sizes {} together", param.split_dim,
                                         shape_text(sizes)));
            Operands results;
            for (int64_t first = 0; const int64_t size : parts) {
              results.emplace_back(x.held().slice(param.split_dim, first, first + size), x.dtype());
              first += size;
            }
            return results;
          }};
}

Definition define(const ConcatParam& param) {
  return {{"x", "y"}, 1, [axis = param.concat_dim](Call& call) {
            const Operand& x = call["x"];
            x.length(axis);
            Index shape = x.shape();
            shape[axis < 0 ? axis + x.rank() : axis] = kAny;
            const Term first = x.held();
            const Term second = call["y"].typed({x.dtype()}).shaped(shape).held();
            const DType common = first.dtype() == second.dtype() ? first.dtype() : DType::f32;
            return Operands{{concat({first.cast(common), second.cast(common)}, axis), x.dtype()}};
          }};
}

Definition define(const SliceParam& param) {
  require_option(!param.size.empty() && param.size.size() == param.offsets.size() && std::ranges::min(param.size) >= -1,
                 "offsets and size must have an entry for each axis, and no size may be below -1.");
  return of_movement([=](const Operand& x) {
    x.shaped(Index(param.size.size(), kAny));
    Index starts;
    Index ends;
    for (size_t axis = 0; const int64_t length : x.shape()) {
      const int64_t start = starts.emplace_back(param.offsets[axis] + (param.offsets[axis] < 0 ? length : 0));
      const int64_t end = ends.emplace_back(param.size[axis] < 0 ? length : start + param.size[axis]);
      if (start < 0 || start > end || end > length)
        x.refuse(fmt::format("hold the size {} at the offsets {}", shape_text(param.size), shape_text(param.offsets)));
      ++axis;
    }
    const Term all = x.held();
    return all.with(all.graph->add(
        Slice{}, {all.value, all.integers(starts).value, all.integers(ends).value,
                  all.integers(axes_between(0, x.rank())).value, all.integers(Index(x.rank(), 1)).value}));
  });
}

Definition define(const GatherParam& param) {
  require_option(param.batch_dims >= 0 && param.batch_dims <= param.axis,
                 "batch_dims is {} and axis is {}, but 0 <= batch_dims <= axis must hold.", param.batch_dims,
                 param.axis);
  return {{"x", "idx"}, 1, [=](Call& call) {
            return Operands{{gathered(call, param.axis, param.batch_dims), call["x"].dtype()}};
          }};
}

Definition define(const TransposeParam& param) {
  require_option(!param.perm.empty() && param.perm.size() <= 8 &&
                     std::ranges::is_permutation(param.perm, axes_between(0, std::ssize(param.perm))),
                 "perm is {}, but must list each axis once.", shape_text(param.perm));
  return of_movement(
      [perm = param.perm](const Operand& x) { return x.shaped(Index(perm.size(), kAny)).held().transpose(perm); });
}

Definition define(const AsStridedParam& param) {
  require_option(!param.size.empty() && param.size.size() <= 8 && std::ranges::min(param.size) > 0,
                 "size must have 1 to 8 entries, each above 0.");
  require_option(param.stride.size() == param.size.size() && std::ranges::min(param.stride) >= 0,
                 "stride must have an entry of 0 or more for each size.");
  require_option(param.offset.size() == 1 && param.offset[0] >= 0, "offset must have one entry, of 0 or more.");
  element_count(param.size);
  return of_movement([=](const Operand& x) {
    Wide last = param.offset[0];
    for (size_t axis = 0; axis < param.size.size(); ++axis) last += Wide{param.size[axis] - 1} * param.stride[axis];
    if (last >= x.size()) x.refuse("hold all that the offset, size and stride reach");
    const Term flat = x.viewed({kAny}).held();
    Term places = flat.integer(param.offset[0]);
    for (size_t axis = 0; axis < param.size.size(); ++axis)
      places = places.unsqueeze({-1}) + flat.integer(param.size[axis]).count_up() * flat.integer(param.stride[axis]);
    return flat.take(0, places);
  });
}

Definition define(const CumsumParam& param) {
  require_option(param.axes.size() == 1, "axes is {}, but must have one entry.", shape_text(param.axes));
  return of_movement([=](const Operand& x) {
    x.typed({DType::f32, DType::f16, DType::bf16, DType::i8, DType::u8, DType::i16, DType::i32, DType::i64})
        .length(param.axes[0]);
    const Term wide = x.held().cast(is_float(x.dtype()) ? DType::f32 : DType::i64);
    const Term sums = wide.apply(Accumulate{"Add", param.exclusive, param.reverse}, wide.integer(param.axes[0]));
    return is_float(x.dtype()) ? sums : sums.cast(x.dtype());
  });
}

Definition define(const FillParam& param) {
  require_option(!param.value.empty(), "value is empty. Give one.");
  const Tensor value = make_tensor<double>(DType::f64, {}, {param.value[0]});
  if (param.with_mask)
    return {
        {"x", "mask"}, 1, [=](Call& call) {
          const Operand x = call["x"].of_numbers();
          const Term mask =
              call["mask"].typed({DType::boolean, DType::i8}).broadcasting_to(x.shape()).held().cast(DType::boolean);
          const Term kept = x.held();
          return Operands{
              {mask.choose(kept.constant(converted(converted(value, x.dtype()), kept.dtype())), kept), x.dtype()}};
        }};
  require_option(!param.out_dim.empty() && param.out_dim.size() <= 8 && std::ranges::min(param.out_dim) >= 0,
                 "out_dim is {}, but must have 1 to 8 lengths of 0 or more.", shape_text(param.out_dim));
  return {{}, 1, [=](Call& call) {
            return Operands{
                call.graph().constant(converted(value, DType::f16)).expand(call.graph().integers(param.out_dim))};
          }};
}

}  // namespace planish::ops
