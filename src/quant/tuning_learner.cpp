#include "quant/tuning_learner.h"

#include "compiler/compile.h"
#include "ops/adam.h"
#include "ops/gradient.h"

namespace planish {
namespace {

// A run cannot bind the symbols in x's sizes if they are found late, or lie in sums, so this has its own.
Term input_shaped_like(Term x) {
  Shape shape = x.shape();
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (!shape[axis].known()) shape[axis] = Dim::symbol(fmt::format("input{}_{}", x.graph->inputs().size(), axis));
  return shaped_like(x.with(x.graph->add_input("like", {DType::f32, shape})), x);
}

Term mean_of_all(Term x) { return x.apply(Reduce{"Mean", 0}, x.integers(axes_between(0, x.rank()))); }

struct Discrepancy {
  Term loss;
  /// The loss's gradient with respect to the output, times a number that is the same for all samples of one size.
  Term slope;
};

Discrepancy logit_divergence(Term logits, Term target) {
  const auto log_shares = [](Term x) {
    const Term lowered = x - x.reduce("Max", {-1});
    return lowered - lowered.call("Exp").reduce("Add", {-1}).call("Log");
  };
  const Term shares = target.apply(Softmax{});
  return {mean_of_all((shares * (log_shares(target) - log_shares(logits))).reduce("Add", {-1})),
          logits.apply(Softmax{}) - shares};
}

// A few rows of a transformer are a thousand times longer than the rest, and would be all that a plain sum sees. The
// floor keeps a row of zeros from doing the same.
Discrepancy relative_squared_error(Term output, Term target) {
  constexpr double kFloor = 0.01;
  const Index axes = axes_between(output.rank() > 3 ? 1 : std::max<int64_t>(output.rank() - 1, 0), output.rank());
  const Term powers = (target * target).reduce("Add", axes);
  const Term usual_length = mean_of_all(powers.call("Sqrt"));
  const Term error = output - target;
  const Term slope = error / (powers + usual_length * usual_length * kFloor + 1e-30);
  return {mean_of_all((error * slope).reduce("Add", axes)), slope};
}

Discrepancy summed_squared_error(Term output, Term target) {
  const Term error = output - target;
  const Index channels = output.rank() ? Index{output.rank() > 3 ? 1 : output.rank() - 1} : Index{};
  const Term squares = (error * error).reduce("Add", channels);
  const Term places = sizes_of(squares).apply(Reduce{"Mul", 0}, error.integers({0})).cast(DType::f32);
  return {mean_of_all(squares), error * (error.scalar(2) / places)};
}

// Adds an input for the target.
Discrepancy discrepancy_of(Term output, TuningLoss loss) {
  const Term target = input_shaped_like(output);
  if (loss == TuningLoss::squared_error) return summed_squared_error(output, target);
  return loss == TuningLoss::divergence ? logit_divergence(output, target) : relative_squared_error(output, target);
}

std::vector<TensorView> with_changes(const Sample& inputs, const std::vector<Tunables::Port>& ports,
                                     const Tensor& changes) {
  std::vector<TensorView> views = views_of(inputs);
  for (const Tunables::Port& port : ports)
    views.emplace_back(changes.values<float>().data() + port.first, DType::f32, std::span(&port.size, 1));
  return views;
}

}  // namespace

Graph loss_graph(Graph graph, TuningLoss loss) {
  Term total;
  for (const Output& output : graph.outputs()) {
    const Term part = discrepancy_of({&graph, output.value}, loss).loss / static_cast<double>(graph.outputs().size());
    total = total.value ? total + part : part;
  }
  return graph.slice({}, {{"loss", total.value}});
}

GradientChain::GradientChain(std::vector<Graph> links, const Attach& attach, TuningLoss loss, Compute compute)
    : model_inputs_(links.back().inputs().size() - 1), compute_(compute) {
  for (Graph& graph : links) {
    Value* cut = links_.empty() ? nullptr : graph.inputs().back();
    const bool is_last = &graph == &links.back();
    Link& link = links_.emplace_back();
    link.ports = attach(graph);
    if (!is_last) link.forward = compile(graph.clone(), compute.backend);

    std::vector<Seed> seeds;
    for (const Output& output : graph.outputs()) {
      const Term result{&graph, output.value};
      seeds.push_back({output.value, (is_last ? discrepancy_of(result, loss).slope : input_shaped_like(result)).value});
    }
    Values sources;
    for (Tunables::Port& port : link.ports) sources.push_back(std::exchange(port.input, nullptr));
    if (cut) sources.push_back(cut);
    std::vector<Output> outputs;
    for (Value* gradient : add_gradients(graph, seeds, sources)) outputs.push_back({"gradient", gradient});
    link.backward = compile(graph.slice({}, outputs), compute.backend);
  }
}

Tensor GradientChain::gradient(const Sample& inputs, Views targets, const Tensor& changes) {
  std::vector<Sample> cuts{inputs};
  for (const Link& link : std::span(links_).first(links_.size() - 1)) {
    executor_.reset();
    Sample next(inputs.begin(), inputs.begin() + static_cast<ptrdiff_t>(model_inputs_));
    next.push_back(
        Executor(link.forward, compute_.threads).run(with_changes(cuts.back(), link.ports, changes))[0].copy());
    cuts.push_back(std::move(next));
  }

  Tensor gradient(DType::f32, changes.shape());
  Tensor carried;
  for (size_t index = links_.size(); index-- > 0; cuts.pop_back()) {
    const Link& link = links_[index];
    std::vector<TensorView> views = with_changes(cuts.back(), link.ports, changes);
    if (index + 1 == links_.size())
      views.insert(views.end(), targets.begin(), targets.end());
    else
      views.emplace_back(carried);
    if (!executor_ || links_.size() > 1) executor_.emplace(link.backward, compute_.threads);
    const Views results = executor_->run(views);
    for (size_t port = 0; port < link.ports.size(); ++port) {
      const std::span<float> sums = gradient.values<float>().subspan(link.ports[port].first, link.ports[port].size);
      std::transform(sums.begin(), sums.end(), results[port].as<float>(), sums.begin(), std::plus{});
    }
    if (index > 0) carried = results.back().copy();
  }
  return gradient;
}

Descent::Descent(float rate, int64_t steps, Compute compute)
    : rate_(rate), steps_(steps), adam_(compile(adam_step(), compute.backend), compute.threads) {}

std::vector<Tensor> Descent::start(int64_t size) {
  return {Tensor(DType::f32, {size}), Tensor(DType::f32, {size}), Tensor(DType::f32, {size})};
}

void Descent::take_step(int64_t step, const Tensor& gradient, std::vector<Tensor>& state) {
  if (!std::ranges::all_of(gradient.values<float>(), [](float slope) { return std::isfinite(slope * slope); })) return;
  // Adam's first steps have their full length however noisy the gradient is.
  constexpr double kRisingShare = 0.1;
  const double done = (static_cast<double>(step) + 0.5) / static_cast<double>(steps_);
  auto rate = static_cast<float>(rate_ * std::min(done / kRisingShare, (1 - done) / (1 - kRisingShare)));
  auto count = static_cast<float>(step + 1);
  std::vector<TensorView> inputs = views_of(state);
  inputs.insert(inputs.end(), {TensorView(gradient), {&rate, DType::f32, {}}, {&count, DType::f32, {}}});
  state = adam_.run_and_keep(inputs);
}

}  // namespace planish
