// SpinQuant's rotations of the residual stream and of each attention's values, folded into the weights.

#include <random>

#include "compiler/compile.h"
#include "quant/folded_rotation.h"
#include "sim/methods.h"

namespace planish::sim {
namespace {

Term times(Term a, Term b) { return a.apply(MatMul{}, b); }

/// A constant seen as vectors of a basis, one in each row.
struct BasisView {
  const Value* constant;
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

// One step down the sum of fourth powers, along the rotations. It takes the rotation, the momentum, some vectors and an
// angle, and gives the first two again.
Graph rotation_step(int64_t period) {
  Graph graph;
  const auto input = [&](const char* name, const Shape& shape) {
    return Term{&graph, graph.add_input(name, {DType::f32, shape})};
  };
  const auto unit = [](Term x) { return x / ((x * x).reduce("Add", {0, 1}) + 1e-30).call("Sqrt"); };
  Term rotation = input("rotation", {period, period});
  const Term old_momentum = input("momentum", {period, period});
  const Term turned = times(input("vectors", {Dim::symbol("count"), period}), rotation);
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
Tensor learned_rotation(const std::vector<Tensor>& lists, int64_t period, int64_t steps, Compute compute,
                        Progress& progress) {
  constexpr int64_t kVectorsInStep = 8192;
  constexpr float kFirstAngle = 0.04F;
  std::vector<const float*> vectors;
  for (const Tensor& list : lists)
    for (int64_t first = 0; first < list.size(); first += period) vectors.push_back(&list.values<float>()[first]);
  std::vector<Tensor> state{Tensor(DType::f32, {period, period}), Tensor(DType::f32, {period, period})};
  for (int64_t i = 0; i < period; ++i) state[0].values<float>()[i * (period + 1)] = 1;
  Executor executor(compile(rotation_step(period), compute.backend), compute.threads);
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

void learn_rotation(const FoldedRotations::Basis& basis, Simulation& simulation, const MethodSettings& settings,
                    Progress& progress) {
  const Compute compute = simulation.compute();
  const std::vector<TensorQuantizer*> weights = settings.weights_of(simulation);
  int fewest_bits = NumberType::kMostBits;
  for (const TensorQuantizer* weight : weights) fewest_bits = std::min(fewest_bits, weight->grid.type.bits);
  std::vector<BasisView> views;
  std::vector<Tensor> lists;
  for (const Values* constants : {&basis.by_column, &basis.by_row}) {
    for (const Value* constant : *constants) {
      const BasisView& view = views.emplace_back(BasisView{constant, constants == &basis.by_row, basis.period});
      const TensorQuantizer* quantizer = simulation.find(constant->name);
      if (!std::ranges::count(weights, quantizer) || quantizer->grid.type.bits > fewest_bits) continue;
      // Each matrix then counts alike, and each vector by its squared length, as its error does.
      lists.push_back(view.evaluated(
          [&](Term numbers) {
            const Term powers = (view.vectors(numbers) * view.vectors(numbers)).reduce("Mean", {1});
            return view.vectors(numbers) / (powers * powers.reduce("Mean", {0}) + 1e-30).call("Sqrt").call("Sqrt");
          },
          compute));
    }
  }
  const Tensor rotation = learned_rotation(lists, basis.period, settings.steps, compute, progress);
  lists.clear();
  for (size_t index = 0; const Values* constants : {&basis.by_column, &basis.by_row}) {
    for (Value* constant : *constants) {
      const BasisView& view = views[index++];
      constant->constant = make_constant(view.evaluated(
          [&](Term numbers) { return view.numbers(times(view.vectors(numbers), numbers.constant(rotation))); },
          compute));
    }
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
  rotations.apply(simulation.compute().threads, nullptr);
  if (learns) {
    int64_t work = 0;
    for (const FoldedRotations::Basis& basis : rotations.bases()) work += basis.period * settings.steps;
    Progress progress("Learning rotations", work);
    for (const FoldedRotations::Basis& basis : rotations.bases()) learn_rotation(basis, simulation, settings, progress);
  }
  for (const auto& [constant, numbers] : before)
    if (constant->constant != numbers) simulation.change(constant->name, constant->constant->decoded());
}

}  // namespace

void rotate_by_hadamard(Simulation& simulation, const MethodSettings& settings) { rotate(simulation, settings, false); }
void rotate_as_learned(Simulation& simulation, const MethodSettings& settings) { rotate(simulation, settings, true); }

}  // namespace planish::sim
