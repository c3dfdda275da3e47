// Kernels that move elements of any type. Most are one strided copy, or a few.

#include "backends/cpu/kernels.h"
#include "ops/checks.h"
#include "ops/elementwise.h"
#include "ops/movement.h"
#include "ops/scattering.h"
#include "ops/shaping.h"

namespace planish::cpu {
namespace {

/// Elements of a tensor that start at `first` and lie `strides` apart.
struct Strided {
  const TensorView& tensor;
  int64_t first = 0;
  PerAxis strides = strides_at_rank(tensor.shape, tensor.shape.size());
};

enum Side { kTo, kFrom };

// Where the source runs along `across` and the result along the walk's inner axis, tiles use whole cache lines of both.
template <class Word>
void copy_in_tiles(ThreadPool& threads, const Walk<2>& walk, const Walk<2>::Axis& across, const Word* from, Word* to) {
  constexpr int64_t kTile = 16;
  const Walk<2>::Axis inner = walk.axes()[0];
  Walk<2> rows;
  rows.add_outer(across);
  for (const Walk<2>::Axis& axis : walk.axes().subspan(1))
    if (&axis != &across) rows.add_outer(axis);
  const auto copy_rows = [&, inner, row_step = across.strides[kTo]](const Walk<2>::Offsets& at, int64_t count) {
    for (int64_t start = 0; start < inner.length; start += kTile) {
      const int64_t width = std::min(kTile, inner.length - start);
      for (int64_t row = 0; row < count; ++row) {
        const Word* source = from + at[kFrom] + row + start * inner.strides[kFrom];
        Word* target = to + at[kTo] + row * row_step + start;
        for (int64_t i = 0; i < width; ++i) target[i] = source[i * inner.strides[kFrom]];
      }
    }
  };
  rows.for_each_run(threads, copy_rows, round_up(ceil_div(kElementsPerTask, inner.length), kTile));
}

void copy_box(ThreadPool& threads, std::span<const int64_t> shape, const Strided& source, const Strided& target) {
  const Walk<2> walk(shape, {target.strides, source.strides});
  if (walk.size() == 0) return;
  const int64_t to_step = walk.steps()[kTo];
  const int64_t from_step = walk.steps()[kFrom];
  const auto across =
      std::ranges::find_if(walk.axes(), [](const Walk<2>::Axis& axis) { return axis.strides[kFrom] == 1; });
  with_word_of(target.tensor.dtype, [&]<class Word>(Word) {
    const Word* from = source.tensor.as<Word>() + source.first;
    Word* to = target.tensor.as<Word>() + target.first;
    if (to_step == 1 && from_step > 1 && across != walk.axes().end())
      return copy_in_tiles(threads, walk, *across, from, to);
    walk.for_each_run(threads, [=](Walk<2>::Offsets at, int64_t count) {
      if (to_step == 1 && from_step == 1)
        std::copy_n(from + at[kFrom], count, to + at[kTo]);
      else if (to_step == 1 && from_step == 0)
        std::fill_n(to + at[kTo], count, from[at[kFrom]]);
      else
        for (int64_t i = 0; i < count; ++i) to[at[kTo] + i * to_step] = from[at[kFrom] + i * from_step];
    });
  });
}

void fill_result(const KernelCall& call, const Strided& source) {
  copy_box(call.threads, call.outputs[0].shape, source, {call.outputs[0]});
}

std::unique_ptr<Kernel> make_transpose(const Node& node, const KernelContext&) {
  return kernel_from(node, Shapes::proved, [perm = node.op.as<Transpose>()->perm](const KernelCall& call) {
    Strided source{call.inputs[0]};
    const PerAxis strides = source.strides;
    for (size_t axis = 0; axis < perm.size(); ++axis) source.strides[axis] = strides[perm[axis]];
    fill_result(call, source);
  });
}

std::unique_ptr<Kernel> make_expand(const Node& node, const KernelContext&) {
  return kernel_from(node, Shapes::to_check, [](const KernelCall& call) {
    fill_result(call, {call.inputs[0], 0, strides_at_rank(call.inputs[0].shape, call.outputs[0].shape.size())});
  });
}

std::unique_ptr<Kernel> make_slice(const Node& node, const KernelContext&) {
  return kernel_from(node, Shapes::to_check, [](const KernelCall& call) {
    Strided source{call.inputs[0]};
    Slice::narrow(call.inputs, source.first, source.strides);
    fill_result(call, source);
  });
}

std::unique_ptr<Kernel> make_concat(const Node& node, const KernelContext&) {
  const int64_t axis = checked_axis(node.op.as<Concat>()->axis, node.inputs[0]->type.rank());
  return kernel_from(node, Shapes::to_check, [axis](const KernelCall& call) {
    Strided target{call.outputs[0]};
    for (const TensorView& part : call.inputs) {
      copy_box(call.threads, part.shape, {part}, target);
      target.first += part.shape[axis] * target.strides[axis];
    }
  });
}

// What is kept is copied to its place, and then grows along one axis after the other.
void run_pad(const Pad& op, const KernelCall& call) {
  const TensorView& out = call.outputs[0];
  const size_t rank = out.shape.size();
  const int64_t* amounts = call.inputs[1].as<int64_t>();
  PerAxis lengths{};
  const std::span box = std::span(lengths).first(rank);
  Strided source{call.inputs[0]};
  Strided done{out};
  const Strided filler{call.inputs[2], 0, {}};
  for (size_t axis = 0; axis < rank; ++axis) {
    box[axis] = out.shape[axis] - std::max<int64_t>(amounts[axis], 0) - std::max<int64_t>(amounts[rank + axis], 0);
    if (box[axis] <= 0) {
      require(op.mode == "constant", "an empty axis has nothing to repeat");
      return fill_result(call, filler);
    }
    source.first += std::max<int64_t>(-amounts[axis], 0) * source.strides[axis];
    done.first += std::max<int64_t>(amounts[axis], 0) * done.strides[axis];
  }
  copy_box(call.threads, box, source, done);

  for (size_t axis = 0; axis < rank; ++axis) {
    const int64_t kept = box[axis];
    const int64_t before = std::max<int64_t>(amounts[axis], 0);
    const auto at = [&](int64_t place) { return Strided{out, done.first + place * done.strides[axis]}; };
    for (const auto& [first, end] : {std::pair{-before, int64_t{0}}, {kept, out.shape[axis] - before}}) {
      const bool fills = op.mode == "constant";
      box[axis] = fills ? end - first : 1;
      for (int64_t place = first; place < end; place += box[axis])
        copy_box(call.threads, box, fills ? filler : at(op.source_of(place, kept)), at(place));
    }
    box[axis] = out.shape[axis];
    done.first -= before * done.strides[axis];
  }
}

std::unique_ptr<Kernel> make_pad(const Node& node, const KernelContext&) {
  return kernel_from(node, Shapes::to_check, [op = *node.op.as<Pad>()](const KernelCall& call) { run_pad(op, call); });
}

std::unique_ptr<Kernel> make_any_gather(const Node& node, const KernelContext&) {
  return kernel_from(node, Shapes::proved, [axis = node.op.as<Gather>()->axis](const KernelCall& call) {
    const AxisSplit table(call.inputs[0].shape, axis);
    Walk<3> picks;  // through the result, the table and the indices
    picks.add_outer({call.inputs[1].size(), {table.inner, 0, 1}});
    picks.add_outer({table.outer, {call.inputs[1].size() * table.inner, table.length * table.inner, 0}});
    with_word_of(call.inputs[0].dtype, [&]<class Word>(Word) {
      const auto pick = [&, steps = picks.steps()](const Walk<3>::Offsets& at, int64_t count) {
        for (int64_t i = 0; i < count; ++i) {
          const int64_t index = Gather::resolve(call.inputs[1].as<int64_t>()[at[2] + i * steps[2]], table.length);
          const Word* from = call.inputs[0].as<Word>() + at[kFrom] + i * steps[kFrom] + index * table.inner;
          std::copy_n(from, table.inner, call.outputs[0].as<Word>() + at[kTo] + i * table.inner);
        }
      };
      picks.for_each_run(call.threads, pick, ceil_div(kElementsPerTask, table.inner));
    });
  });
}

std::unique_ptr<Kernel> make_gather_elements(const Node& node, const KernelContext&) {
  const int64_t axis = checked_axis(node.op.as<GatherElements>()->axis, node.inputs[0]->type.rank());
  return kernel_from(node, Shapes::to_check, [axis](const KernelCall& call) {
    Strided source{call.inputs[0]};
    const int64_t stride = std::exchange(source.strides[axis], 0);
    const int64_t length = source.tensor.shape[axis];
    const Walk<2> walk(call.outputs[0].shape, {Strided{call.outputs[0]}.strides, source.strides});
    with_word_of(source.tensor.dtype, [&]<class Word>(Word) {
      walk.for_each_run(call.threads, [&, step = walk.steps()[kFrom]](const Walk<2>::Offsets& at, int64_t count) {
        const Word* from = source.tensor.as<Word>() + at[kFrom];
        const int64_t* indices = call.inputs[1].as<int64_t>() + at[kTo];
        Word* to = call.outputs[0].as<Word>() + at[kTo];
        for (int64_t i = 0; i < count; ++i) to[i] = from[i * step + Gather::resolve(indices[i], length) * stride];
      });
    });
  });
}

// Their definitions are plain copies.
std::unique_ptr<Kernel> make_copier(const Node& node, const KernelContext&) {
  return kernel_from(node, Shapes::proved,
                     [op = node.op](const KernelCall& call) { op.evaluate(call.inputs, call.outputs); });
}

std::unique_ptr<Kernel> make_sizes(const Node& node, const KernelContext&) {
  return kernel_from(node, Shapes::proved, [](const KernelCall& call) {
    std::ranges::copy(call.inputs[0].shape, call.outputs[0].as<int64_t>());
  });
}

template <class T, class Sum>
void count_up(const KernelCall& call) {
  const auto start = static_cast<Sum>(*call.inputs[0].as<T>());
  const auto step = static_cast<Sum>(*call.inputs[2].as<T>());
  T* out = call.outputs[0].as<T>();
  for_each_stretch(call.threads, call.outputs[0].size(), [=](int64_t first, int64_t count) {
    for (int64_t i = first; i < first + count; ++i) out[i] = static_cast<T>(start + static_cast<Sum>(i) * step);
  });
}

std::unique_ptr<Kernel> make_range(const Node& node, const KernelContext&) {
  const DType dtype = node.inputs[0]->type.dtype;
  return kernel_from(node, Shapes::to_check,
                     dtype == DType::f32   ? count_up<float, double>
                     : dtype == DType::i32 ? count_up<int32_t, uint32_t>
                                           : count_up<int64_t, uint64_t>);
}

bool counts_in_common_type(const Node& node) {
  const DType dtype = node.inputs[0]->type.dtype;
  return takes_plain(node) && (dtype == DType::f32 || dtype == DType::i32 || dtype == DType::i64);
}

}  // namespace

std::vector<KernelEntry> movement_kernels() {
  return {
      {BitCast::kName, make_copier, takes_plain},
      {Concat::kName, make_concat, takes_plain},
      {Expand::kName, make_expand, takes_plain},
      {Gather::kName, make_any_gather, takes_plain},
      {GatherElements::kName, make_gather_elements, takes_plain},
      {Pad::kName, make_pad, takes_plain},
      {Range::kName, make_range, counts_in_common_type},
      {Sizes::kName, make_sizes},
      {Slice::kName, make_slice, takes_plain},
      {Transpose::kName, make_transpose, takes_plain},
      {WriteRows::kName, make_copier},
  };
}

}  // namespace planish::cpu
