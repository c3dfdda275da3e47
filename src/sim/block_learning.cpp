#include "sim/block_learning.h"

#include "compiler/compile.h"
#include "ops/gradient.h"
#include "quant/tuning_cuts.h"

namespace planish::sim {
namespace {

using Results = std::vector<std::vector<Tensor>>;

class BlockLearner {
 public:
  BlockLearner(Simulation& simulation, const MethodSettings& settings, const BlockLearning& learning)
      : simulation_(simulation),
        settings_(settings),
        learning_(learning),
        compute_(simulation.compute()),
        model_(simulation.exact()),
        cuts_(model_),
        exact_(settings.samples.begin(),
               settings.samples.begin() + std::min(settings.steps, std::ssize(settings.samples))),
        drifted_(exact_) {}

  void run() {
    if (cuts_.blocks() == 0)
      return warn(
          fmt::format("the model has no blocks whose results can be compared, so {} was left out", learning_.label));
    cuts_.warn_of_weights_left_out(learning_.label);
    // A language model's head gives more logits than memory holds.
    const size_t blocks = cuts_.blocks() - (cuts_.final_loss() == TuningLoss::divergence ? 1 : 0);
    Progress progress(learning_.label, blocks * settings_.steps);
    for (size_t index = 0; index < blocks; ++index) {
      const Graph block = cuts_.graph(index, index + 1);
      const Results targets = results_of(block.clone(), exact_);
      try {
        learn(block, targets, progress);
      } catch (const NoGradient& error) {
        warn(fmt::format("a block is rounded to nearest: {}", error.what()));
      }
      if (index + 1 == blocks) break;
      move_on(drifted_, results_of(rounded(block), drifted_));
      move_on(exact_, targets);
    }
  }

 private:
  Graph rounded(const Graph& block) const {
    Graph graph = block.clone();
    simulation_.apply(graph, [](const TensorQuantizer& one) { return one.is_parameter(); });
    return graph;
  }

  Results results_of(Graph graph, std::span<const Sample> inputs) const {
    Executor executor(compile(std::move(graph), compute_.backend), compute_.threads);
    Results results;
    for (const Sample& sample : inputs) results.push_back(executor.run_and_keep(views_of(sample)));
    return results;
  }

  void move_on(std::vector<Sample>& samples, const Results& results) const {
    for (size_t index = 0; index < samples.size(); ++index) {
      samples[index].resize(model_.inputs().size());
      samples[index].push_back(results[index][0]);
    }
  }

  double loss_of(const Graph& block, const Results& targets) const {
    constexpr size_t kMostSamples = 4;
    std::vector<Sample> inputs(drifted_.begin(),
                               drifted_.begin() + std::min<ptrdiff_t>(kMostSamples, std::ssize(drifted_)));
    for (size_t index = 0; index < inputs.size(); ++index)
      inputs[index].insert(inputs[index].end(), targets[index].begin(), targets[index].end());
    double sum = 0;
    for (const std::vector<Tensor>& loss : results_of(loss_graph(rounded(block), learning_.loss), inputs))
      sum += loss[0].values<float>()[0];
    return sum;
  }

  std::vector<TensorQuantizer*> weights_in(const Graph& block) const {
    const Values constants = block.constants();
    std::vector<TensorQuantizer*> weights = settings_.weights_of(simulation_);
    std::erase_if(
        weights, [&](const TensorQuantizer* one) { return !std::ranges::count(constants, one->name(), &Value::name); });
    return weights;
  }

  std::vector<Tunables::Port> attach(Graph& graph, const Graph& block,
                                     std::span<TensorQuantizer* const> weights) const {
    Variables variables(graph);
    const Values constants = graph.constants();
    {
      const Graph::InsertionPoint first(graph, graph.nodes().front());
      const Proposal proposal = learning_.propose(block, weights, variables, false);
      for (Value* constant : constants) {
        const std::string name = constant->name;
        if (!proposal.rounded.contains(name) && !proposal.changed.contains(name)) continue;
        const Term numbers =
            proposal.rounded.contains(name) ? proposal.rounded.at(name).numbers : proposal.changed.at(name);
        constant->name.clear();
        graph.replace(constant, numbers.reshape(constant->shape()).value);
      }
    }
    return variables.ports;
  }

  void learn(const Graph& block, const Results& targets, Progress& progress) {
    const std::vector<TensorQuantizer*> weights = weights_in(block);
    int64_t size = 0;
    const auto attach_counting = [&](Graph& graph) {
      const std::vector<Tunables::Port> ports = attach(graph, block, weights);
      if (ports.empty()) fail<NoGradient>("it has no grid that {} can learn", learning_.label);
      size = ports.back().first + ports.back().size;
      return ports;
    };
    if (weights.empty()) return progress.skip(settings_.steps);
    std::vector<Tensor> state;
    {
      std::vector<Graph> links;
      links.push_back(block.clone());
      GradientChain chain(std::move(links), attach_counting, learning_.loss, compute_);
      Descent descent(learning_.rate, settings_.steps, compute_);
      state = Descent::start(size);
      for (int64_t step = 0; step < settings_.steps; ++step) {
        const size_t sample = step % drifted_.size();
        const Tensor gradient = chain.gradient(drifted_[sample], views_of(targets[sample]), state[0]);
        if (learning_.regularize)
          learning_.regularize(static_cast<double>(step) / static_cast<double>(settings_.steps), state[0], gradient);
        descent.take_step(step, gradient, state);
        progress.advance();
      }
    }
    const double before = loss_of(block, targets);
    const Simulation unchanged = simulation_;
    keep(block, weights, state[0]);
    if (!(loss_of(block, targets) < before)) simulation_ = unchanged;
  }

  void keep(const Graph& block, std::span<TensorQuantizer* const> weights, const Tensor& learned) {
    Graph graph;
    Variables variables(graph);
    const Proposal proposal = learning_.propose(block, weights, variables, true);
    for (const auto& [name, numbers] : proposal.changed) graph.add_output(name, numbers.value);
    for (const auto& [name, weight] : proposal.rounded)
      for (const Term part : {weight.numbers, weight.scales, weight.zero_points})
        if (part.value) graph.add_output(name, part.value);
    std::vector<Tensor> inputs;
    inputs.reserve(variables.ports.size());
    for (const Tunables::Port& port : variables.ports)
      inputs.emplace_back(DType::f32, Index{port.size}, &learned.values<float>()[port.first], nullptr);
    const std::vector<Tensor> results = run_once(std::move(graph), inputs, compute_.backend, compute_.threads);

    auto next = results.begin();
    for (const auto& entry : proposal.changed) simulation_.change(entry.first, *next++);
    for (const auto& [name, weight] : proposal.rounded) {
      TensorQuantizer& quantizer = simulation_.at(name);
      const Tensor numbers = next++->reshaped(simulation_.model().constants.at(name).numbers->shape());
      for (std::vector<float>* entries : {&quantizer.grid.scales, &quantizer.grid.zero_points}) {
        if (!weight.scales.value) continue;
        entries->assign(next->values<float>().begin(), next->values<float>().end());
        ++next;
      }
      quantizer.fitted = {quantizer.grid, quantizer.grid.rounded(numbers)};
      quantizer.is_frozen = true;
    }
  }

  Simulation& simulation_;
  const MethodSettings& settings_;
  const BlockLearning& learning_;
  Compute compute_;
  Graph model_;
  TuningCuts cuts_;
  std::vector<Sample> exact_;  // the model's inputs, and then the value at the cut
  std::vector<Sample> drifted_;
};

}  // namespace

Term Variables::next(const Index& shape) {
  const int64_t count = element_count(shape);
  ports.push_back({graph_.add_input("variables", {DType::f32, {count}}), size(), count});
  return Term{&graph_, ports.back().input}.reshape({shape.begin(), shape.end()});
}

void learn_by_block(Simulation& simulation, const MethodSettings& settings, const BlockLearning& learning) {
  BlockLearner(simulation, settings, learning).run();
}

}  // namespace planish::sim
