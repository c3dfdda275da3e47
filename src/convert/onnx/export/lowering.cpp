#include "convert/onnx/export/lowering.h"

#include <numbers>

#include "compiler/fixed_grids.h"
#include "convert/onnx/export/graph_writer.h"
#include "ir/rewrite.h"
#include "ops/attention.h"
#include "ops/builder.h"
#include "ops/layers.h"
#include "ops/quantization.h"
#include "ops/sampling.h"

namespace planish::onnx {
namespace {

Term is_zero(Term x) { return x.call("Equal", x.scalar(0)); }

// Both formulas keep the precision that their functions exist for, near 0.
Term spelled_expm1(Term x) { return (x * 0.5).call("Tanh") * (x.call("Exp") + 1); }

Term spelled_log1p(Term x) {
  const Term sum = x + 1;
  const Term logarithm = sum.call("Log");
  return is_zero(sum - 1).choose(x, (x < 1).choose(logarithm * (x / (sum - 1)), logarithm));
}

Term spelled_floored_mod(Term a, Term b) {
  const Term rest = a.call("Fmod", b);
  return is_zero(rest).choose(b.call("Sign") * 0, (rest * b.call("Sign") < 0).choose(rest + b, rest));
}

Term spelled_function(std::string_view name, Term x, Term other) {
  const auto wide = [](Term term) { return size_of(term.dtype()) < 4 ? term.cast(DType::f32) : term; };
  if (name == "Expm1") return spelled_expm1(wide(x)).cast(x.dtype());
  if (name == "Log1p") return spelled_log1p(wide(x)).cast(x.dtype());
  if (name == "Mod" && is_float(x.dtype())) return spelled_floored_mod(wide(x), wide(other)).cast(x.dtype());
  return {};
}

// Known scales stay constants, from which the result's shape follows.
Term scales_in_direction(Term scales, bool growing) {
  if (!scales.value->type.elements) return scales.call(growing ? "Max" : "Min", scales.scalar(1));
  std::vector<double> numbers = known_numbers(scales.value->type);
  for (double& number : numbers) number = growing ? std::max(number, 1.0) : std::min(number, 1.0);
  return scales.constant(converted(make_tensor(DType::f64, {std::ssize(numbers)}, numbers), scales.dtype()));
}

// Opset 10 rounds up along the axes that shrink, and down along the others.
Term resized_by_direction(Resize op, Term x, Term scales) {
  op.rounding = "floor";
  const Term absent = x.with(nullptr);
  const bool only_grows = scales.value->type.elements && std::ranges::min(known_numbers(scales.value->type)) >= 1;
  if (op.mode != "nearest" || only_grows) return x.apply(op, absent, scales);
  const Term grown = x.apply(op, absent, scales_in_direction(scales, true));
  op.rounding = "ceil";
  return grown.apply(op, absent, scales_in_direction(scales, false));
}

}  // namespace

Values lowered_node(Graph& graph, const Node& node, int64_t opset) {
  const Term x{&graph, node.inputs.empty() ? nullptr : node.inputs[0]};
  if (const Term y = spelled_function(node.op.name(), x, x.with(node.inputs.back())); y.value) return {y.value};
  if (node.op.as<Positions>()) return {x.size(1).reshape({}).count_up().expand(x.sizes().slice(0, 0, 2)).value};
  // As PyTorch spells it, since that is what runtimes recognise.
  if (const auto* activation = node.op.as<Activation>(); activation && activation->kind() == ActivationKind::gelu)
    return {(x * ((x / std::numbers::sqrt2).call("Erf") + 1) * 0.5).value};
  if (const auto* resize = node.op.as<Resize>();
      resize && resize->rounding == "by_direction" && node.inputs[Resize::kScales])
    return {resized_by_direction(*resize, x, x.with(node.inputs[Resize::kScales])).value};

  const bool is_written = node.op.as<LayerNorm>() ? opset >= 17
                          : node.op.as<Encode>()  ? quantized_axis(node) || grid_of_activation(*node.outputs[0])
                                                  : node_writers().contains(node.op.name());
  return is_written ? Values{} : node.op.decompose(graph, node.inputs);
}

void lower_for_export(Graph& graph, int64_t opset) {
  rewrite_nodes(graph, [&](const Node& node) { return lowered_node(graph, node, opset); });
}

}  // namespace planish::onnx
