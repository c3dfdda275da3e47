// SpinQuant's rotations of the residual stream and of each attention's values, folded into the weights.

#include <numbers>
#include <random>

#include "compiler/compile.h"
#include "ops/layers.h"
#include "quant/folded_rotation.h"
#include "sim/methods.h"

namespace planish::sim {
namespace {

Term times(Term a, Term b) { return a.apply(MatMul{}, b); }

/// A constant seen as vectors of a basis, one in each row.
struct BasisView {
  Value* constant;
  bool is_by_row;
  int64_t period;

  Term vectors(Term numbers) const {
    return (is_by_row ? numbers.transpose({1, 0}) : numbers).reshape({constant->constant->size() / period, period});
  }
  Term numbers(Term vectors) const {
    const Shape& shape = constant->shape();
    return is_by_row ? vectors.reshape({shape[1], shape[0]}).transpose({1, 0}) : vectors.reshape(shape);
  }
  /// What `formula` makes of the constant's numbers.
  Tensor evaluated(const std::function<Term(Term)>& formula, Compute compute) const {
    Graph graph;
    graph.add_output("result", formula({&graph, graph.add_input("numbers", {DType::f32, constant->shape()})}).value);
    return run_once(std::move(graph), {constant->constant->decoded()}, compute.backend, compute.threads)[0];
  }
};

Values gains_of(const FoldedRotations::Basis& basis) {
  Values gains;
  for (const Value* weight : basis.by_column)
    if (basis.gains.contains(weight) && !std::ranges::count(gains, basis.gains.at(weight)))
      gains.push_back(basis.gains.at(weight));
  return gains;
}

// Each channel's share of the normalized stream's power, where 1 is the mean.
std::vector<float> measured_powers(const Graph& model, const Values& gains, std::span<const Sample> samples,
                                   Compute compute) {
  constexpr size_t kMostSamples = 4;
  samples = samples.first(std::min(samples.size(), kMostSamples));
  std::vector<Output> streams;
  for (const Value* gain : gains) streams.push_back({"stream", gain->users[0]->inputs[0]});
  Graph graph = model.slice({}, streams);
  std::vector<Output> means;
  for (const Output& stream : graph.outputs()) {
    const Term squares = Term{&graph, stream.value} * Term{&graph, stream.value};
    const Term shares = squares / (squares.reduce("Mean", {-1}) + 1e-30);
    means.push_back({"mean", shares.reduce("Mean", axes_between(0, shares.rank() - 1)).value});
  }
  Executor executor(compile(graph.slice({}, means), compute.backend), compute.threads);
  std::vector<float> powers(gains[0]->constant->size());
  for (const Sample& sample : samples)
    for (const TensorView& mean : executor.run(views_of(sample)))
      for (size_t channel = 0; channel < powers.size(); ++channel)
        powers[channel] += mean.as<float>()[channel] / static_cast<float>(samples.size() * gains.size());
  return powers;
}

// Training gives a loud channel small gains.
std::vector<float> guessed_powers(const Values& gains) {
  std::vector<float> powers(gains[0]->constant->size(), 1);
  for (const Value* gain : gains) {
    const Tensor numbers = gain->constant->decoded();
    std::vector<float> squares;
    for (const float number : numbers.values<float>()) squares.push_back(number * number + 1e-12F);
    std::vector<float> sorted = squares;
    std::ranges::sort(sorted);
    for (size_t channel = 0; channel < powers.size(); ++channel)
      powers[channel] *= std::pow(sorted[sorted.size() / 2] / squares[channel], 1 / static_cast<float>(gains.size()));
  }
  return powers;
}

// The loudest channels keep their places and gains of their own. Turned, they would amplify the error of every weight.
Index channels_to_turn(const std::vector<float>& powers) {
  constexpr float kLoud = 2.5F;
  const int64_t period = std::ssize(powers);
  Index channels = axes_between(0, period);
  std::ranges::stable_sort(channels, {},
                           [&](int64_t channel) { return std::isnan(powers[channel]) ? 0 : powers[channel]; });
  while (std::ssize(channels) > period - period / 16 && powers[channels.back()] > kLoud) channels.pop_back();
  return channels;
}

// The 4-norm of each column of the weights behind a gain, with that folded in and each row of unit size.
std::vector<float> column_sizes(const Values& weights, const Tensor& gain, Compute compute) {
  std::vector<float> sizes(gain.size());
  for (Value* weight : weights) {
    const Tensor sums = BasisView{weight}.evaluated(
        [&](Term numbers) {
          const Term squares = numbers * numbers * (numbers.constant(gain) * numbers.constant(gain));
          const Term shares = squares / (squares.reduce("Mean", {1}) + 1e-30);
          return (shares * shares).reduce("Add", {0});
        },
        compute);
    std::ranges::transform(sizes, sums.values<float>(), sizes.begin(), std::plus{});
  }
  for (float& size : sizes) size = std::pow(size, 0.25F);
  return sizes;
}

// The turned channels get one gain. With `lifts_others`, the others' columns become a little larger than theirs, so
// that they are rounded finely and yet seldom are the peak of a row.
void fold_gain(Value& gain, const Values& weights, const Index& turned, bool lifts_others, Compute compute) {
  constexpr float kLift = 1.5F;
  const auto rms_of_turned = [&](std::span<const float> numbers) {
    float power = 1e-30F;
    for (const int64_t channel : turned) power += numbers[channel] * numbers[channel];
    return std::sqrt(power / static_cast<float>(turned.size()));
  };
  const Tensor old = gain.constant->decoded();
  const float common = rms_of_turned(old.values<float>());
  std::vector<float> gains(old.values<float>().begin(), old.values<float>().end());
  if (lifts_others) {
    gains = column_sizes(weights, old, compute);
    for (const float unit = common / (kLift * rms_of_turned(gains)); float& each : gains) each *= unit;
  }
  for (const int64_t channel : turned) gains[channel] = common;
  gain.constant = make_constant(make_tensor(DType::f32, old.shape(), gains));
  std::ranges::transform(old.values<float>(), gains, gains.begin(),
                         [](float before, float after) { return after == 0 ? 0 : before / after; });
  const Tensor factors = make_tensor(DType::f32, old.shape(), gains);
  for (Value* weight : weights)
    weight->constant = make_constant(
        BasisView{weight}.evaluated([&](Term numbers) { return numbers * numbers.constant(factors); }, compute));
}

// Hartley's transform after random signs. It spreads a channel as Hadamard's does, and exists in every size.
Tensor fixed_rotation(int64_t period, const Index& turned) {
  const Tensor rotation(DType::f32, {period, period});
  for (int64_t i = 0; i < period; ++i) rotation.values<float>()[i * (period + 1)] = 1;
  const int64_t count = std::ssize(turned);
  std::mt19937 random(1);
  for (int64_t row = 0; row < count; ++row) {
    const double size = (random() % 2 ? 1 : -1) / std::sqrt(count);
    for (int64_t column = 0; column < count; ++column) {
      const double angle =
          2 * std::numbers::pi * static_cast<double>(row * column % count) / static_cast<double>(count);
      rotation.values<float>()[turned[row] * period + turned[column]] =
          static_cast<float>(size * (std::cos(angle) + std::sin(angle)));
    }
  }
  return rotation;
}

// One step down the sum of fourth powers, along the rotations of some channels. It takes the rotation, the momentum,
// some vectors and an angle, and gives the first two again.
Graph rotation_step(int64_t period, const Index& channels) {
  const Tensor mask(DType::f32, {period});
  for (const int64_t channel : channels) mask.values<float>()[channel] = 1;
  Graph graph;
  const auto input = [&](const char* name, const Shape& shape) {
    return Term{&graph, graph.add_input(name, {DType::f32, shape})};
  };
  const auto unit = [](Term x) { return x / ((x * x).reduce("Add", {0, 1}) + 1e-30).call("Sqrt"); };
  Term rotation = input("rotation", {period, period});
  const Term old_momentum = input("momentum", {period, period});
  const Term turned = times(input("vectors", {Dim::symbol("count"), period}), rotation) * rotation.constant(mask);
  const Term slope = times(turned.transpose({1, 0}), turned * turned * turned);
  const Term momentum = old_momentum * 0.8 + unit(slope - slope.transpose({1, 0}));
  rotation = rotation - times(rotation, unit(momentum) * input("angle", {}) * std::sqrt(period));
  // Newton's iteration takes it back among the orthogonal matrices.
  for (int round = 0; round < 3; ++round)
    rotation = rotation * 1.5 - times(rotation, times(rotation.transpose({1, 0}), rotation)) * 0.5;
  graph.add_output("rotation", rotation.value);
  graph.add_output("momentum", momentum.value);
  return graph;
}

// A grid's step follows the peak of its row, and fourth powers stand for peaks.
Tensor learned_rotation(const Tensor& start, const Index& turned, const std::vector<Tensor>& lists, int64_t steps,
                        Compute compute, Progress& progress) {
  const int64_t period = start.shape()[0];
  constexpr int64_t kVectorsInStep = 8192;
  constexpr float kFirstAngle = 0.04F;
  std::vector<const float*> vectors;
  for (const Tensor& list : lists)
    for (int64_t first = 0; first < list.size(); first += period) vectors.push_back(&list.values<float>()[first]);
  std::vector<Tensor> state{start, Tensor(DType::f32, {period, period})};
  Executor executor(compile(rotation_step(period, turned), compute.backend), compute.threads);
  const Tensor batch(DType::f32, {std::min(kVectorsInStep, std::ssize(vectors)), period});
  std::mt19937 random(1);
  for (int64_t step = 0; step < steps && !vectors.empty(); ++step) {
    for (int64_t row = 0; row < batch.shape()[0]; ++row) {
      std::swap(vectors[row], vectors[row + random() % (vectors.size() - row)]);
      std::copy_n(vectors[row], period, &batch.values<float>()[row * period]);
    }
    const float angle = kFirstAngle * (1 - static_cast<float>(step + 1) / static_cast<float>(steps));
    state = executor.run_and_keep(views_of({state[0], state[1], batch, make_tensor<float>(DType::f32, {}, {angle})}));
    progress.advance(period);
  }
  return state[0];
}

// Those of the weights with the fewest bits. Each matrix counts alike, and each vector by its squared length, as its
// error does.
std::vector<Tensor> vectors_to_flatten(const std::vector<BasisView>& views, Simulation& simulation,
                                       const MethodSettings& settings) {
  const std::vector<TensorQuantizer*> weights = settings.weights_of(simulation);
  int fewest_bits = NumberType::kMostBits;
  for (const TensorQuantizer* weight : weights) fewest_bits = std::min(fewest_bits, weight->grid.type.bits);
  std::vector<Tensor> lists;
  for (const BasisView& view : views) {
    const TensorQuantizer* quantizer = simulation.find(view.constant->name);
    if (!std::ranges::count(weights, quantizer) || quantizer->grid.type.bits > fewest_bits) continue;
    lists.push_back(view.evaluated(
        [&](Term numbers) {
          const Term powers = (view.vectors(numbers) * view.vectors(numbers)).reduce("Mean", {1});
          return view.vectors(numbers) / (powers * powers.reduce("Mean", {0}) + 1e-30).call("Sqrt").call("Sqrt");
        },
        simulation.compute()));
  }
  return lists;
}

void rotate_basis(const Graph& graph, const FoldedRotations::Basis& basis, Simulation& simulation,
                  const MethodSettings& settings, bool learns, Progress& progress) {
  const Compute compute = simulation.compute();
  const Values gains = gains_of(basis);
  // A norm between attention and its projection spans all heads, which share one rotation. So no channel can stay out.
  const bool turns_all = gains.empty() || std::ranges::any_of(gains, [&](const Value* gain) {
                           return gain->constant->size() != basis.period;
                         });
  const Index turned = turns_all ? axes_between(0, basis.period)
                       : settings.samples.empty()
                           ? channels_to_turn(guessed_powers(gains))
                           : channels_to_turn(measured_powers(graph, gains, settings.samples, compute));
  for (Value* gain : gains) {
    Values weights = basis.by_column;
    std::erase_if(weights, [&](const Value* one) { return !basis.gains.contains(one) || basis.gains.at(one) != gain; });
    fold_gain(*gain, weights, turns_all ? axes_between(0, gain->constant->size()) : turned,
              !turns_all && !settings.samples.empty(), compute);
  }
  std::vector<BasisView> views;
  for (const Values* constants : {&basis.by_column, &basis.by_row})
    for (Value* constant : *constants) views.push_back({constant, constants == &basis.by_row, basis.period});
  Tensor rotation = fixed_rotation(basis.period, turned);
  if (learns)
    rotation = learned_rotation(rotation, turned, vectors_to_flatten(views, simulation, settings), settings.steps,
                                compute, progress);
  for (const BasisView& view : views) {
    view.constant->constant = make_constant(view.evaluated(
        [&](Term numbers) { return view.numbers(times(view.vectors(numbers), numbers.constant(rotation))); }, compute));
    progress.advance(basis.period);
  }
}

void rotate(Simulation& simulation, const MethodSettings& settings, bool learns) {
  Graph graph = simulation.exact();
  std::map<const Value*, Constant> before;
  for (Value* constant : graph.constants())
    if (constant->type.dtype == DType::f32)
      before[constant] = constant->constant = make_constant(constant->constant->decoded());
  const FoldedRotations rotations(
      graph, [&](const Value& constant) { return !simulation.model().constants.contains(constant.name); });
  if (rotations.bases().empty())
    return warn(
        "the model has no residual stream with RMS norms alone, and no attention, that a rotation could be folded "
        "into");
  int64_t work = 0;
  for (const FoldedRotations::Basis& basis : rotations.bases())
    work += basis.period * ((learns ? settings.steps : 0) + std::ssize(basis.by_column) + std::ssize(basis.by_row));
  Progress progress("Rotating", work);
  for (const FoldedRotations::Basis& basis : rotations.bases())
    rotate_basis(graph, basis, simulation, settings, learns, progress);
  for (const auto& [constant, numbers] : before)
    if (constant->constant != numbers) simulation.change(constant->name, constant->constant->decoded());
}

}  // namespace

void rotate_as_fixed(Simulation& simulation, const MethodSettings& settings) { rotate(simulation, settings, false); }
void rotate_as_learned(Simulation& simulation, const MethodSettings& settings) { rotate(simulation, settings, true); }

}  // namespace planish::sim
