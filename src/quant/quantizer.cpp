#include "quant/quantizer.h"

#include <cmath>

#include "base/error.h"
#include "compiler/precision.h"
#include "ir/rewrite.h"
#include "ops/control_flow.h"
#include "ops/layers.h"
#include "ops/quantization.h"
#include "quant/activation_ranges.h"
#include "quant/allocation.h"
#include "quant/sensitivity.h"
#include "quant/statistics.h"

namespace planish {
namespace {

constexpr float kLargestHalf = 65504;

// Other constants, such as masks, may well be infinite.
bool belongs_to_layers(const Value& constant) {
  return !constant.users.empty() && std::ranges::all_of(constant.users, [&](const Node* user) {
    return user->op.as<Linear>() || user->op.as<LayerNorm>() || user->op.as<RmsNorm>() || weight_of(*user) == &constant;
  });
}

// Gains and biases in f16 lose nothing that integer weights have not lost many times over.
void narrow_vectors(Graph& graph) {
  for (Value* value : graph.constants()) {
    if (value->type.rank() != 1 || !value->type.encoding.is_plain() || !belongs_to_layers(*value) ||
        graph.is_output(value))
      continue;
    const Tensor& wide = value->constant->codes();
    if (!wide.data())
      graph.replace(value, graph.add_constant(value->name, make_constant(Tensor(DType::f16, wide.shape()))));
    else if (std::ranges::all_of(wide.values<float>(), [](float x) { return std::abs(x) <= kLargestHalf; }))
      graph.replace(value, graph.add_constant(value->name, make_constant(converted(wide, DType::f16))));
  }
}

}  // namespace

Quantizer::Quantizer(const Graph& model, Recipe recipe) : model_(model.clone()), recipe_(std::move(recipe)) {
  // A model that was quantized before keeps its transforms, and has its activations encoded afresh.
  rewrite_nodes(model_, [&](const Node& node) {
    if (node.op.as<Rotate>()) recipe_.smooth = recipe_.rotate = false;
    return node.op.as<Encode>() ? Values{node.inputs[0]} : Values{};
  });
  keep_state_in(DType::f32, model_);
  flatten_filters(model_);
  blocks_ = find_blocks(model_);
  sites_ = find_sites(model_, blocks_, recipe_.exclude);
  for (const Site& site : sites_) weights_.insert(weights_.end(), site.weights.begin(), site.weights.end());

  Recipe inner = recipe_;
  inner.weights = recipe_.weights.value_or(Encoding::integer_weights(8));
  inner.fixes_ranges = inner.smooth = false;
  inner.assumes_patches = recipe_.assumes_patches || recipe_.rounding == Recipe::Rounding::gptq;
  inner.rounding = Recipe::Rounding::nearest;
  for (const Node& node : model_.nodes())
    for (const Subgraph& body : bodies_of(node.op)) bodies_[body] = std::make_unique<Quantizer>(*body, inner);
}

bool Quantizer::has_weight(const std::string& pattern) const {
  const auto fits = [&](const Value* constant) { return constant->type.rank() > 1 && name_holds(*constant, pattern); };
  return std::ranges::any_of(model_.constants(), fits) ||
         std::ranges::any_of(bodies_, [&](const auto& body) { return body.second->has_weight(pattern); });
}

void Quantizer::check_exclusions() const {
  for (const std::string& pattern : recipe_.exclude)
    if (!has_weight(pattern))
      fail<UsageError>("the pattern '{}' fits no weight. `planish inspect MODEL --ir graph` lists their names.",
                       pattern);
}

Encoding Quantizer::smallest_encoding() const {
  return recipe_.weights.value_or(Encoding::integer_weights(kWeightBits[0]));
}

Encoding Quantizer::stored_encoding(const Value& weight, const Encoding& chosen) const {
  const bool is_table = std::ranges::any_of(weight.users, [](const Node* user) { return user->op.as<Gather>(); });
  return recipe_.prefers_bytes && chosen == Encoding::integer_weights(8) && !is_table ? Encoding::byte_weights()
                                                                                      : chosen;
}

uint64_t Quantizer::sketch_weight_bytes() const {
  uint64_t bytes = 0;
  for (const Value* weight : weights_)
    bytes += EncodedTensor::stored_bytes(weight->constant->shape(), stored_encoding(*weight, smallest_encoding()));
  return bytes;
}

int64_t Quantizer::weight_count() const {
  int64_t count = 0;
  for (const Value* weight : weights_) count += weight->constant->size();
  for (const auto& body : bodies_) count += body.second->weight_count();
  return count;
}

int64_t Quantizer::widest_input() const {
  int64_t widest = 0;
  for (const Value* weight : weights_) widest = std::max(widest, weight->constant->columns());
  return widest;
}

std::vector<Constant> Quantizer::filters_with_assumed_patches() const {
  std::vector<Constant> filters;
  for (const Site& site : sites_)
    if (site.assumes_patches(recipe_)) filters.push_back(site.weights[0]->constant);
  for (const auto& body : bodies_)
    std::ranges::copy(body.second->filters_with_assumed_patches(), std::back_inserter(filters));
  return filters;
}

Graph Quantizer::assemble(std::span<const Replacement> replacements,
                          const std::function<Graph(const Quantizer&)>& convert) const {
  Graph graph = model_.clone();
  for (Node& node : graph.nodes()) {
    Attributes attributes = node.op.attributes();
    for (auto& entry : attributes)
      if (Subgraph* body = std::get_if<Subgraph>(&entry.second))
        *body = std::make_shared<const Graph>(convert(*bodies_.at(*body)));
    node.op = node.op.with(attributes);
  }
  substitute(graph, replacements, recipe_);
  if (recipe_.rounds_to_codes() && !recipe_.is_for_onnx) narrow_vectors(graph);
  if (!recipe_.activations.is_plain() && !recipe_.is_for_onnx) keep_state_in(DType::f16, graph);
  graph.remove_unused();
  return graph;
}

Graph Quantizer::sketch() const {
  std::vector<Replacement> replacements;
  for (const Site& site : sites_) {
    const std::vector<float> factors(recipe_.smooth ? site.channels() : 0, 1);
    const auto transform = recipe_.rounds_to_codes() ? site.transform(factors, recipe_) : nullptr;
    for (const Value* weight : site.weights)
      replacements.push_back({weight->constant,
                              std::make_shared<EncodedTensor>(EncodedTensor::without_data(
                                  weight->constant->shape(), stored_encoding(*weight, smallest_encoding()))),
                              transform});
  }
  Graph graph = assemble(replacements, &Quantizer::sketch);
  if (recipe_.fixes_ranges) fix_ranges(graph, recipe_, {}, nullptr);
  return graph;
}

std::map<const Value*, int> Quantizer::choose_bits(Calibration& calibration, uint64_t spare_bytes,
                                                   Compute compute) const {
  std::map<const Value*, int> bits;
  for (const Value* weight : weights_) bits[weight] = smallest_encoding().bits;
  if (recipe_.weights || spare_bytes == 0) return bits;

  Sensitivities sensitivities =
      calibration.probe.empty() ? assumed_sensitivities(blocks_, sites_)
                                : measure_sensitivities(model_, blocks_, sites_, std::move(calibration.trial_samples),
                                                        calibration.probe, recipe_, compute);
  std::vector<std::vector<Choice>> items;
  for (const Value* weight : weights_) {
    std::vector<Choice>& choices = items.emplace_back();
    for (const int width : kWeightBits)  // each further bit halves the error, and so quarters the loss
      choices.push_back({EncodedTensor::stored_bytes(weight->constant->shape(), Encoding::integer_weights(width)),
                         sensitivities[weight] * std::pow(4.0, kProbeBits - width)});
  }
  const std::vector<size_t> picks = allocate_budget(items, sketch_weight_bytes() + spare_bytes);
  for (size_t index = 0; index < picks.size(); ++index) bits[weights_[index]] = kWeightBits[picks[index]];
  return bits;
}

Graph Quantizer::run(Calibration calibration, uint64_t spare_bytes, Compute compute,
                     std::map<std::string, double>* errors) const {
  const bool to_half = smallest_encoding().codes == Encoding::Codes::f16;
  for (const Value* value : model_.constants()) {
    if (!belongs_to_layers(*value)) continue;
    const float largest = largest_magnitude(*value->constant, compute.threads);
    if (std::isinf(largest)) fail("the tensor {} holds NaN or infinity. Fetch or export the model again.", value->name);
    if (to_half && largest > kLargestHalf && std::ranges::count(weights_, value))
      fail("the tensor {} holds {}, which is too large for f16. Use --weights bf16.", value->name, largest);
    check_interrupt();
  }

  const auto run_body = [&](const Quantizer& body) { return body.run({}, 0, compute, errors); };
  std::vector<Replacement> replacements;
  if (!recipe_.rounds_to_codes()) {
    const DType dtype = smallest_encoding().float_type();
    Progress progress("Converting", weight_count());
    for (const Value* weight : weights_) {
      const EncodedTensor& source = *weight->constant;
      replacements.push_back(
          {weight->constant,
           make_constant(converted(source.encoding().is_packed() ? source.decoded() : source.codes(), dtype))});
      source.release();
      progress.advance(source.size());
    }
    return assemble(replacements, run_body);
  }

  const std::map<const Value*, int> bits = choose_bits(calibration, spare_bytes, compute);
  const char* label = calibration.samples.empty() ? "Rounding" : "Calibrating and rounding";
  std::vector<const Value*> plain;
  walk_sites(model_, blocks_, sites_, calibration.samples, recipe_, compute, label,
             [&](const Site& site, const SiteRounding& rounding) {
               for (const Value* weight : site.weights) {
                 if (rounding.fell_back()) plain.push_back(weight);
                 const Encoding chosen = recipe_.weights.value_or(Encoding::integer_weights(bits.at(weight)));
                 replacements.push_back(rounding.round(*weight, stored_encoding(*weight, chosen)));
                 if (errors) (*errors)[weight->name] = replacements.back().error;
               }
             });
  if (!plain.empty())
    warn(fmt::format("{} of {} weights, such as {}, saw no samples or no usable statistics, and were rounded plainly",
                     plain.size(), weights_.size(), plain[0]->name));
  Graph graph = assemble(replacements, run_body);
  if (recipe_.fixes_ranges) fix_ranges(graph, recipe_, calibration.samples, &compute);
  return graph;
}

}  // namespace planish
