#include "quant/activation_ranges.h"

#include "compiler/compile.h"
#include "ops/quantization.h"

namespace planish {
namespace {

constexpr double kTopCode = 127;

Term usable_scale(Term scale) { return scale.call("Max", scale.scalar(Encode::kNegligible)); }

// The scale and the zero point that spread the codes from `low` to `high`, which lie on either side of 0.
std::pair<Term, Term> grid_between(Term low, Term high) {
  const Term scale = usable_scale((high - low) / (2 * kTopCode));
  return {scale, (-low / scale).call("Round") - kTopCode};
}

Term extreme_of(Term x, const char* which, int64_t first_axis) {
  return x.reduce(which, axes_between(first_axis, x.rank())).call(which, x.scalar(0));
}

}  // namespace

Term encoded_by_image(Term x) {
  const auto [scale, zero_point] = grid_between(extreme_of(x, "Min", 1), extreme_of(x, "Max", 1));
  return x.apply(Encode{Encode::int8_with_given_scale()}, scale, zero_point);
}

std::vector<ActivationRange> observe_ranges(const Graph& graph, const Values& values,
                                            const std::vector<Sample>& samples, Compute compute) {
  std::vector<Output> wanted;
  for (Value* value : values) wanted.push_back({"value", value});
  Graph watched = graph.slice({}, wanted);
  std::vector<Output> extremes;
  for (const auto& [name, value] : watched.outputs()) {
    std::optional<Graph::InsertionPoint> early;  // so that its memory is soon free again
    if (!value->users.empty()) early.emplace(watched, *value->users.front());
    for (const char* which : {"Min", "Max"}) extremes.push_back({which, extreme_of({&watched, value}, which, 0).value});
  }
  Executor executor(compile(watched.slice({}, extremes), compute.backend), compute.threads);

  std::vector<ActivationRange> ranges(values.size());
  Progress progress("Finding the ranges of activations", samples.size());
  for (const Sample& sample : samples) {
    const Views results = executor.run(views_of(sample));
    for (size_t index = 0; index < ranges.size(); ++index) {
      const float low = *results[2 * index].as<float>();
      const float high = *results[2 * index + 1].as<float>();
      ranges[index] = {std::min(ranges[index].low, low),
                       std::isnan(high - low) ? INFINITY : std::max(ranges[index].high, high)};
    }
    progress.advance();
  }
  return ranges;
}

void fix_ranges(Graph& graph, const Recipe& recipe, const std::vector<Sample>& samples, const Compute* compute) {
  Graph numbers;
  numbers.fold_while_building();
  const auto number = [&](float value) { return Term{&numbers}.constant(make_tensor<float>(DType::f32, {}, {value})); };
  const auto stored = [&](Term folded) { return graph.add_constant("", folded.value->constant); };
  std::vector<Node*> nodes;
  for (Node& node : graph.nodes())
    if (node.op.as<Encode>()) nodes.push_back(&node);
  Values inputs;
  for (const Node* node : nodes) inputs.push_back(node->inputs[0]);
  const std::vector<ActivationRange> ranges =
      compute ? observe_ranges(graph, inputs, samples, *compute) : std::vector<ActivationRange>();
  const bool is_fp8 = recipe.activations.codes == Encoding::Codes::fp8;
  for (size_t index = 0; index < nodes.size(); ++index) {
    Node& node = *nodes[index];
    const auto [low, high] = ranges.empty() ? ActivationRange{} : ranges[index];
    if (!std::isfinite(high - low))
      fail("the model's activations are not finite on the calibration data. Check that data and its scaling.");
    if (!ranges.empty() && low == high) continue;  // nothing reached it, as with an idle expert
    Values operands{node.inputs[0]};
    if (node.inputs[Encode::kZeroPoint] && !is_fp8 && !recipe.is_for_onnx) {
      const auto [scale, zero_point] = grid_between(number(low), number(high));
      operands.insert(operands.end(), {stored(scale), stored(zero_point)});
    } else {
      operands.push_back(
          stored(usable_scale(number(std::max(-low, high)) / (is_fp8 ? Encode::kLargestFp8 : kTopCode))));
    }
    const Graph::InsertionPoint here(graph, node);
    graph.replace(node.outputs[0], graph.add(Encode{Encoding::rows_of(recipe.activations.codes)}, operands));
  }
  graph.remove_unused();
}

}  // namespace planish
