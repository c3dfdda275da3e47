#include "calib/block_walk.h"

#include "compiler/compile.h"
#include "ops/layers.h"
#include "ops/shaping.h"

namespace planish {

Sample token_sample(std::span<const Window> windows) {
  std::vector<int64_t> tokens;
  for (const Window& window : windows) tokens.insert(tokens.end(), window.begin(), window.end());
  return {make_tensor(DType::i64, {std::ssize(windows), std::ssize(windows[0])}, tokens)};
}

BlockWalk::BlockWalk(const Graph& model, std::vector<Sample> samples, Compute compute)
    : model_(model), samples_(std::move(samples)), compute_(compute) {}

std::vector<Tensor> BlockWalk::advance(const Block& block, const Values& taps, Progress& progress, uint64_t work) {
  Graph graph = block.graph(model_, taps);
  std::vector<Output> outputs;
  std::vector<Tensor> sums;
  for (const Output& tap : std::span(graph.outputs()).subspan(1)) {
    // Early, since patches are large, and their memory can then serve the next ones.
    std::optional<Graph::InsertionPoint> here;
    if (const Node* maker = tap.value->producer; maker && maker != &graph.nodes().back())
      here.emplace(graph, *std::next(maker->position));
    outputs.push_back({"shape", graph.add(Sizes{}, {tap.value})});
    outputs.push_back({"gram", graph.add(Gram{}, {tap.value})});
    const int64_t width = *tap.value->shape().back().known();
    sums.emplace_back(DType::f32, std::vector{width, width});
  }
  if (!block.is_last) outputs.push_back(graph.outputs()[0]);

  Executor executor(compile(graph.slice({}, outputs), compute_.backend), compute_.threads);
  std::vector<int64_t> rows(taps.size());
  for (Sample& sample : samples_) {
    const Views results = executor.run(std::vector<TensorView>(sample.begin(), sample.end()));
    for (size_t tap = 0; tap < taps.size(); ++tap) {
      const std::span<const int64_t> shape(results[2 * tap].as<int64_t>(), results[2 * tap].size());
      rows[tap] += element_count(shape.first(shape.size() - 1));
      const int64_t width = shape.back();
      compute_.threads.for_each(width, [&](int64_t row, int) {
        float* sum = sums[tap].values<float>().data() + row * width;
        std::transform(sum, sum + width, results[2 * tap + 1].as<float>() + row * width, sum, std::plus{});
      });
    }
    if (!block.is_last) {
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
