#include "calib/block_walk.h"

#include "compiler/compile.h"
#include "ops/layers.h"

namespace planish {

Sample token_sample(std::span<const Window> windows) {
  std::vector<int64_t> tokens;
  for (const Window& window : windows) tokens.insert(tokens.end(), window.begin(), window.end());
  return {make_tensor(DType::i64, {std::ssize(windows), std::ssize(windows[0])}, tokens)};
}

BlockWalk::BlockWalk(const Graph& model, std::vector<Sample> samples, Compute compute)
    : model_(model), samples_(std::move(samples)), compute_(compute) {}

std::vector<Tensor> BlockWalk::advance(const Block& block, const Values& taps, Progress& progress, uint64_t work) {
  const bool is_last = block.output == model_.outputs()[0].value;
  Graph graph = block.graph(model_, taps);
  std::vector<Output> outputs;
  std::vector<Tensor> sums;
  for (const Output& tap : std::span(graph.outputs()).subspan(1)) {
    outputs.insert(outputs.end(), {tap, {"gram", graph.add(Gram{}, {tap.value})}});
    const int64_t width = *tap.value->shape().back().known();
    sums.emplace_back(DType::f32, std::vector{width, width});
  }
  if (!is_last) outputs.push_back(graph.outputs()[0]);

  Executor executor(compile(graph.slice({}, outputs), compute_.backend), compute_.threads);
  std::vector<int64_t> rows(taps.size());
  for (Sample& sample : samples_) {
    const Views results = executor.run(std::vector<TensorView>(sample.begin(), sample.end()));
    for (size_t tap = 0; tap < taps.size(); ++tap) {
      rows[tap] += results[2 * tap].rows();
      const int64_t width = results[2 * tap].columns();
      compute_.threads.for_each(width, [&](int64_t row, int) {
        float* sum = sums[tap].values<float>().data() + row * width;
        std::transform(sum, sum + width, results[2 * tap + 1].as<float>() + row * width, sum, std::plus{});
      });
    }
    if (!is_last) {
      Tensor carried = results.back().copy();
      sample.resize(model_.inputs().size() + 1);
      sample.back() = std::move(carried);
    }
    progress.advance(work);
  }
  for (size_t tap = 0; tap < taps.size(); ++tap)
    for (const auto count = static_cast<float>(rows[tap]); float& sum : sums[tap].values<float>()) sum /= count;
  for (const Node* node : block.weighted_nodes) weight_of(*node)->constant->release();
  return sums;
}

}  // namespace planish
