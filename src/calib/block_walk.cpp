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
  Graph graph = block.graph(model_, taps);
  std::vector<Output> outputs;
  const size_t first_total = graph.inputs().size();
  for (const Output& tap : std::span(graph.outputs()).subspan(1)) {
    // Early, since patches are large, and their memory can then serve the next ones.
    std::optional<Graph::InsertionPoint> here;
    if (const Node* maker = tap.value->producer; maker && maker != &graph.nodes().back())
      here.emplace(graph, *std::next(maker->position));
    const Dim& width = tap.value->shape().back();
    outputs.push_back(
        {"rows", graph.add(AddGram{}, {graph.add_input("total", {DType::f32, {width, width}}), tap.value})});
  }
  if (!block.is_last) outputs.push_back(graph.outputs()[0]);

  Executor executor(compile(graph.slice({}, outputs), compute_.backend), compute_.threads);
  std::vector<Tensor> sums;  // wherever they are computed
  for (size_t input = first_total; input < graph.inputs().size(); ++input)
    sums.push_back(executor.zeros_for(input, *fixed_shape(graph.inputs()[input]->shape())));
  std::vector<int64_t> rows(taps.size());
  for (Sample& sample : samples_) {
    std::vector<TensorView> inputs(sample.begin(), sample.end());
    for (const Tensor& sum : sums) inputs.emplace_back(sum);
    const Views results = executor.run(inputs);
    for (size_t tap = 0; tap < taps.size(); ++tap) rows[tap] += *results[tap].as<int64_t>();
    if (!block.is_last) {
      Tensor carried = results.back().copy();
      sample.resize(model_.inputs().size() + 1);
      sample.back() = std::move(carried);
    }
    progress.advance(work);
  }
  for (size_t tap = 0; tap < taps.size(); ++tap) {
    if (executor.program().is_on_device(executor.program().inputs[first_total + tap])) {
      const Tensor on_device = std::exchange(sums[tap], Tensor(DType::f32, sums[tap].shape()));
      executor.copy(sums[tap].data(), on_device.data(), on_device.bytes());
    }
    for (const auto count = static_cast<float>(rows[tap]); float& sum : sums[tap].values<float>()) sum /= count;
  }
  for (const Node* node : block.weighted_nodes) weight_of(*node)->constant->release();
  return sums;
}

}  // namespace planish
