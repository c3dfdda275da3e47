// Operators that join or rank the elements along axes.

#include "backends/cuda/kernels.h"
#include "base/scratch.h"
#include "ops/checks.h"
#include "ops/indexing.h"
#include "ops/reduction.h"
#include "ops/selection.h"

namespace planish::cuda {
namespace {

bool has_reduction(const Node& node) {
  const std::string& function = node.op.as<Reduce>()->function;
  return function != "LogAddExp" &&
         (first_is_f32(node) || (node.inputs[0]->type.dtype == DType::i64 && function != "Mean"));
}

// A long line goes in parts, and then its parts likewise. That fills the card, and keeps chains of additions short.
void run_reduction(const KernelCall& call, Function function, bool takes_mean) {
  constexpr int64_t kLongestPart = 1024;
  const TensorView& x = call.inputs[0];
  Axes kept;
  Axes joined;
  std::ranges::copy(x.shape, kept.begin());
  joined.fill(1);
  for (const int64_t listed : std::span(call.inputs[1].as<int64_t>(), call.inputs[1].size())) {
    const int64_t axis = checked_axis(listed, std::ssize(x.shape));
    joined[axis] = x.shape[axis];
    kept[axis] = 1;
  }
  const auto along = [&](const Axes& lengths) {
    return indexing_of<1>(std::span(lengths).first(x.shape.size()), {dense_strides(x.shape)});
  };
  ReduceJob job{function, x.dtype, x.data, nullptr, 1, 1, along(kept), along(joined)};
  const int64_t lines = job.kept.size;
  const float divisor = takes_mean ? static_cast<float>(job.joined.size) : 1;
  if (job.joined.size > kLongestPart) {
    const int64_t bytes = lines * ceil_div(job.joined.size, kLongestPart) * bytes_in(x.dtype);
    auto [next, spare] = Scratch::carve(call.scratch, [&](Scratch& scratch) {
      return std::pair{scratch.take<std::byte>(bytes), scratch.take<std::byte>(bytes)};
    });
    for (; job.joined.size > kLongestPart; std::swap(next, spare)) {
      const int64_t parts = ceil_div(job.joined.size, kLongestPart);
      job.parts = static_cast<int>(parts);
      job.out = next;
      launch(call, job);
      job = {
          function, x.dtype, next, nullptr, 1, 1, {1, lines, {lines}, {Axes{parts}}}, {1, parts, {parts}, {Axes{1}}}};
    }
  }
  job.out = call.outputs[0].data;
  job.divisor = divisor;
  launch(call, job);
}

std::unique_ptr<Kernel> make_reduction(const Node& node, const KernelContext&) {
  const std::string& name = node.op.as<Reduce>()->function;
  const Function function = name == "Mul"   ? Function::mul
                            : name == "Max" ? Function::max
                            : name == "Min" ? Function::min
                                            : Function::add;
  return kernel_from(node, Shapes::to_check, [function, takes_mean = name == "Mean"](const KernelCall& call) {
    run_reduction(call, function, takes_mean);
  });
}

Lines lines_of(const TensorView& x, int64_t axis) {
  const AxisSplit split(x.shape, axis);
  return {x.as<float>(), split.outer, split.length, split.inner};
}

std::unique_ptr<Kernel> make_softmax(const Node& node, const KernelContext&) {
  return kernel_from(node, Shapes::proved, [axis = node.op.as<Softmax>()->axis](const KernelCall& call) {
    launch(call, SoftmaxJob{lines_of(call.inputs[0], axis), call.outputs[0].as<float>()});
  });
}

// The kernel passes over the line once for each result.
bool picks_few(const Node& node) {
  constexpr int64_t kMostPicked = 64;
  const int64_t axis = checked_axis(node.op.as<TopK>()->axis, node.inputs[0]->type.rank());
  return first_is_f32(node) && node.outputs[0]->shape()[axis].known().value_or(INT64_MAX) <= kMostPicked;
}

std::unique_ptr<Kernel> make_top(const Node& node, const KernelContext&) {
  return kernel_from(node, Shapes::to_check, [op = *node.op.as<TopK>()](const KernelCall& call) {
    const Lines lines = lines_of(call.inputs[0], op.axis);
    require(lines.length <= INT32_MAX, "the axis is too long for the GPU");
    launch(call, TopJob{lines, *call.inputs[1].as<int64_t>(), op.largest != 0, call.outputs[0].as<float>(),
                        call.outputs[1].as<int64_t>()});
  });
}

std::unique_ptr<Kernel> make_histogram(const Node& node, const KernelContext&) {
  return kernel_from(node, Shapes::proved, [](const KernelCall& call) {
    const Views in = call.inputs;
    const TensorView& out = call.outputs[0];
    call.queue->clear(out.data, out.bytes());
    launch(call, HistogramJob{in[0].as<float>(), in[0].size(), in[1].as<float>(), in[2].as<float>(),
                              static_cast<int>(out.size()), out.as<int64_t>()});
  });
}

std::unique_ptr<Kernel> make_running_sum(const Node& node, const KernelContext&) {
  return kernel_from(node, Shapes::to_check, [op = *node.op.as<Accumulate>()](const KernelCall& call) {
    const TensorView& x = call.inputs[0];
    const AxisSplit split(x.shape, *call.inputs[1].as<int64_t>());
    launch(call, ScanJob{x.dtype, x.data, call.outputs[0].data, split.outer, split.length, split.inner,
                         op.exclusive != 0, op.reverse != 0});
  });
}

bool has_running_sum(const Node& node) {
  return node.op.as<Accumulate>()->function == "Add" &&
         (first_is_f32(node) || node.inputs[0]->type.dtype == DType::i64);
}

}  // namespace

std::vector<KernelEntry> reduction_kernels() {
  return {{Accumulate::kName, make_running_sum, has_running_sum, only_second},
          {Histogram::kName, make_histogram},
          {Reduce::kName, make_reduction, has_reduction, only_second},
          {Softmax::kName, make_softmax, first_is_f32},
          {TopK::kName, make_top, picks_few, only_second}};
}

}  // namespace planish::cuda
