#include "calib/block_walk.h"

#include "compiler/compile.h"
#include "ops/builder.h"
#include "ops/layers.h"

namespace planish {
namespace {

// Adds what gathers a tap's statistics to a graph, and adds up the results of its runs.
class TapGatherer {
 public:
  TapGatherer(Graph& graph, Value* tap, Value* anchor, bool measures_sizes, std::vector<Output>& outputs)
      : first_input_(graph.inputs().size()), first_output_(outputs.size()) {
    const Term x{&graph, tap};
    {
      // Early, since patches are large, and their memory can then serve the next ones.
      std::optional<Graph::InsertionPoint> here;
      if (const Node* maker = tap->producer; maker && maker != &graph.nodes().back())
        here.emplace(graph, *std::next(maker->position));
      const Term total = x.with(graph.add_input("total", {DType::f32, {x.width(), x.width()}}));
      outputs.push_back({"rows", total.apply(AddGram{}, x).value});
      if (measures_sizes) {
        for (const char* function : {"Add", "Max"})
          outputs.push_back({function, as_matrix(x).call("Abs").reduce(function, {0}).value});
        statistics_.mean_sizes = Tensor(DType::f32, {x.width()});
        statistics_.peaks = Tensor(DType::f32, {x.width()});
      }
    }
    if (!anchor) return;
    const Term drift = x.with(graph.add_input("exact", {DType::f32, anchor->shape()})) - x.with(anchor);
    outputs.push_back({"drift", as_matrix(drift).transpose({1, 0}).apply(MatMul{}, as_matrix(x)).value});
    statistics_.drift = Tensor(DType::f32, {drift.width(), x.width()});
  }

  /// The sum lies wherever it is computed.
  void start(const Executor& executor, int64_t width) { total_ = executor.zeros_for(first_input_, {width, width}); }
  const Tensor& total() const { return total_; }

  void add(Views results) {
    const TensorView* next = &results[first_output_];
    statistics_.rows += *next++->as<int64_t>();
    const auto join = [&](const Tensor& into, auto function) {
      const std::span<float> values = into.values<float>();
      if (!values.empty()) std::transform(values.begin(), values.end(), next++->as<float>(), values.begin(), function);
    };
    join(statistics_.mean_sizes, std::plus{});
    join(statistics_.peaks, [](float a, float b) { return std::max(a, b); });
    join(statistics_.drift, std::plus{});
  }

  TapStatistics finish(const Executor& executor) {
    statistics_.hessian = total_;
    if (executor.program().is_on_device(executor.program().inputs[first_input_])) {
      statistics_.hessian = Tensor(DType::f32, total_.shape());
      executor.copy(statistics_.hessian.data(), total_.data(), total_.bytes());
    }
    for (const Tensor& sums : {statistics_.hessian, statistics_.drift, statistics_.mean_sizes})
      for (const auto count = static_cast<float>(statistics_.rows); float& sum : sums.values<float>()) sum /= count;
    total_ = {};
    return std::move(statistics_);
  }

 private:
  size_t first_input_;
  size_t first_output_;
  Tensor total_;
  TapStatistics statistics_;
};

}  // namespace

Sample token_sample(std::span<const Window> windows) {
  std::vector<int64_t> tokens;
  for (const Window& window : windows) tokens.insert(tokens.end(), window.begin(), window.end());
  return {make_tensor(DType::i64, {std::ssize(windows), std::ssize(windows[0])}, tokens)};
}

BlockWalk::BlockWalk(const Graph& model, std::vector<Sample> samples, Compute compute)
    : model_(model), samples_(std::move(samples)), compute_(compute) {}

std::vector<TapStatistics> BlockWalk::run(const Block& block, const Pass& pass, Progress& progress, uint64_t work) {
  kept_.clear();
  const bool moves = pass.moves_on && !block.is_last;
  if (samples_.empty() || (pass.taps.empty() && pass.kept.empty() && !moves)) {
    progress.advance(work * samples_.size());
    return std::vector<TapStatistics>(pass.taps.size());
  }
  Values watched = pass.kept;
  for (const Tap& tap : pass.taps) watched.insert(watched.end(), {tap.input, tap.anchor ? tap.anchor : tap.input});
  Graph graph = block.graph(model_, watched);
  if (pass.change) pass.change(graph);

  auto found = graph.outputs().begin() + 1 + std::ssize(pass.kept);
  std::vector<Output> outputs(graph.outputs().begin() + 1, found);
  std::optional<Executor> executor;  // outlasts the gatherers' sums
  std::vector<TapGatherer> gatherers;
  for (const Tap& tap : pass.taps) {
    gatherers.emplace_back(graph, found[0].value, tap.anchor ? found[1].value : nullptr, pass.measures_sizes, outputs);
    found += 2;
  }
  if (moves) outputs.push_back(graph.outputs()[0]);
  executor.emplace(compile(graph.slice({}, outputs), compute_.backend), compute_.threads);
  for (size_t tap = 0; tap < gatherers.size(); ++tap)
    gatherers[tap].start(*executor, *pass.taps[tap].input->shape().back().known());

  for (size_t index = 0; Sample & sample : samples_) {
    std::vector<TensorView> inputs(sample.begin(), sample.end());
    for (size_t tap = 0; tap < gatherers.size(); ++tap) {
      inputs.emplace_back(gatherers[tap].total());
      if (pass.taps[tap].anchor) inputs.emplace_back(pass.exact->kept_.at(pass.taps[tap].anchor)[index]);
    }
    const Views results = executor->run(inputs);
    for (TapGatherer& gatherer : gatherers) gatherer.add(results);
    const Tensor carried = moves ? results.back().copy() : Tensor();
    for (size_t place = 0; const Value* value : pass.kept) {
      kept_[value].push_back(moves && value == block.output ? carried : results[place].copy());
      ++place;
    }
    if (moves) {
      sample.resize(model_.inputs().size() + 1);
      sample.back() = carried;
    }
    ++index;
    progress.advance(work);
  }
  for (const Node* node : block.weighted_nodes) weight_of(*node)->constant->release();
  std::vector<TapStatistics> all;
  all.reserve(gatherers.size());
  for (TapGatherer& gatherer : gatherers) all.push_back(gatherer.finish(*executor));
  return all;
}

std::vector<Tensor> BlockWalk::carried() const {
  std::vector<Tensor> all;
  all.reserve(samples_.size());
  for (const Sample& sample : samples_) all.push_back(sample.back());
  return all;
}

void BlockWalk::jump_to(std::span<const Tensor> carried) {
  for (size_t index = 0; Sample & sample : samples_) {
    sample.resize(model_.inputs().size() + 1);
    sample.back() = carried[index++];
  }
}

}  // namespace planish
