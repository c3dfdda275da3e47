#include "quant/quantizer.h"

#include <cmath>

#include "base/error.h"
#include "compiler/precision.h"
#include "ir/rewrite.h"
#include "ops/control_flow.h"
#include "ops/layers.h"
#include "ops/quantization.h"
#include "quant/activation_ranges.h"
#include "quant/folded_scales.h"
#include "quant/site_rounding.h"
#include "quant/statistics.h"
#include "quant/walk_team.h"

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

// A model that was quantized before keeps its transforms, and has its activations encoded afresh.
Graph without_rounded_activations(const Graph& model, Recipe& recipe) {
  Graph graph = model.clone();
  rewrite_nodes(graph, [&](const Node& node) {
    if (node.op.as<Rotate>())
      std::tie(recipe.scaling, recipe.rotation) = std::pair{Recipe::Scaling::none, Recipe::Rotation::none};
    return node.op.as<Encode>() ? Values{node.inputs[0]} : Values{};
  });
  keep_state_in(DType::f32, graph);
  return graph;
}

}  // namespace

Quantizer::Quantizer(const Graph& model, Recipe recipe)
    : recipe_(std::move(recipe)),
      model_(without_rounded_activations(model, recipe_), recipe_),
      menu_(model_.sites, recipe_) {
  for (const Site& site : model_.sites) weights_.insert(weights_.end(), site.weights.begin(), site.weights.end());
  if (recipe_.rotation == Recipe::Rotation::folded)
    rotations_ = {model_.graph, [&](const Value& weight) { return is_excluded(weight, recipe_); }};

  Recipe inner = recipe_;
  inner.weights = recipe_.weights.value_or(Encoding::integer_weights(8));
  inner.fixes_ranges = false;
  inner.tuning.reset();
  if (inner.rotation == Recipe::Rotation::folded) inner.rotation = Recipe::Rotation::none;
  inner.scaling = Recipe::Scaling::none;
  inner.assumes_patches = recipe_.assumes_patches || recipe_.rounding == Recipe::Rounding::gptq;
  inner.rounding = Recipe::Rounding::nearest;
  for (const Node& node : model_.graph.nodes())
    for (const Subgraph& body : bodies_of(node.op)) bodies_[body] = std::make_unique<Quantizer>(*body, inner);
}

bool Quantizer::has_weight(const std::string& pattern) const {
  const auto fits = [&](const Value* constant) { return constant->type.rank() > 1 && name_holds(*constant, pattern); };
  return std::ranges::any_of(model_.graph.constants(), fits) ||
         std::ranges::any_of(bodies_, [&](const auto& body) { return body.second->has_weight(pattern); });
}

void Quantizer::check_exclusions() const {
  for (const std::string& pattern : recipe_.exclude)
    if (!has_weight(pattern))
      fail<UsageError>("the pattern '{}' fits no weight. `planish inspect MODEL --ir graph` lists their names.",
                       pattern);
}

void Quantizer::check_values(ThreadPool& threads) const {
  const bool to_half = recipe_.weights == Encoding::floats(DType::f16);
  for (const Value* value : model_.graph.constants()) {
    if (!belongs_to_layers(*value)) continue;
    const float largest = largest_magnitude(*value->constant, threads);
    if (std::isinf(largest)) fail("the tensor {} holds NaN or infinity. Fetch or export the model again.", value->name);
    if (to_half && largest > kLargestHalf && std::ranges::count(weights_, value))
      fail("the tensor {} holds {}, which is too large for f16. Use --weights bf16.", value->name, largest);
    check_interrupt();
  }
  for (const auto& body : bodies_) body.second->check_values(threads);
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
  for (const Site& site : model_.sites)
    if (site.assumes_patches(recipe_)) filters.push_back(site.weights[0]->constant);
  for (const auto& body : bodies_)
    std::ranges::copy(body.second->filters_with_assumed_patches(), std::back_inserter(filters));
  return filters;
}

Graph Quantizer::assemble(std::span<const Replacement> replacements,
                          const std::function<Graph(const Quantizer&)>& convert) const {
  Graph graph = model_.graph.clone();
  for (Node& node : graph.nodes()) {
    Attributes attributes = node.op.attributes();
    for (auto& entry : attributes)
      if (Subgraph* body = std::get_if<Subgraph>(&entry.second))
        *body = std::make_shared<const Graph>(convert(*bodies_.at(*body)));
    node.op = node.op.with(attributes);
  }
  substitute(graph, replacements, recipe_);
  if (recipe_.slots) fold_input_scales(graph);
  if (recipe_.rounds_to_codes() && !recipe_.is_for_onnx && !recipe_.slots) narrow_vectors(graph);
  if (!recipe_.activations.is_plain() && !recipe_.is_for_onnx) keep_state_in(DType::f16, graph);
  graph.remove_unused();
  return graph;
}

Graph Quantizer::sketch(const Mix& mix) const {
  std::vector<Replacement> replacements;
  for (const Site& site : model_.sites) {
    const std::vector<float> factors(site.may_scale(recipe_) && !recipe_.slots ? site.channels() : 0, 1);
    const auto transform = recipe_.rounds_to_codes() ? site.transform(factors, recipe_) : nullptr;
    for (const Value* weight : site.weights)
      replacements.push_back(
          {weight,
           std::make_shared<EncodedTensor>(EncodedTensor::without_data(weight->constant->shape(), mix.at(weight))),
           transform});
  }
  Graph graph = assemble(replacements, [](const Quantizer& body) { return body.sketch(body.menu_.smallest()); });
  if (recipe_.fixes_ranges) fix_ranges(graph, recipe_, {}, nullptr);
  return graph;
}

Sensitivities Quantizer::sensitivities(const Calibration& calibration, Compute compute,
                                       const WorkFolder* folder) const {
  constexpr const char* kStep = "sensitivity";
  if (calibration.probe.empty()) return assumed_sensitivities(model_);
  Sensitivities found;
  if (const auto stored = folder ? folder->load(kStep) : std::nullopt) {
    for (const double* next = stored->front().values<double>().data(); const Value* weight : weights_)
      found[weight] = {*next++, *next++};
    return found;
  }
  found = measure_sensitivities(model_, menu_, calibration.trial_samples, calibration.probe, recipe_, compute);
  const Tensor in_order(DType::f64, {std::ssize(weights_), 2});
  for (double* next = in_order.values<double>().data(); const Value* weight : weights_) {
    *next++ = found.at(weight).to_weight;
    *next++ = found.at(weight).to_input;
  }
  if (folder) folder->save(kStep, {&in_order, 1});
  return found;
}

void Quantizer::help(Compute compute) const { help_with_walks(model_, recipe_, compute); }

std::vector<Replacement> Quantizer::converted_weights() const {
  std::vector<Replacement> replacements;
  Progress progress("Converting", weight_count());
  for (const Value* weight : weights_) {
    const EncodedTensor& source = *weight->constant;
    replacements.push_back(
        {weight, make_constant(converted(source.encoding().is_packed() ? source.decoded() : source.codes(),
                                         recipe_.weights->float_type()))});
    source.release();
    progress.advance(source.size());
  }
  return replacements;
}

void Quantizer::tune_result(Graph& graph, const Mix& mix, const std::vector<Sample>& samples, Compute compute,
                            const WorkFolder* folder) const {
  const std::string step = "tuning-" + name_of_mix(model_, mix);
  TuningHooks hooks;
  if (folder) {
    hooks.resumed = folder->load_named(step).value_or(TuningState{});
    hooks.save = [&](const TuningState& state) { folder->save_named(step, state); };
  }
  if (const auto outcome = tune(graph, model_.graph, samples, *recipe_.tuning, compute, hooks))
    note(fmt::format("Tuning took the loss on held-out samples from {:.4g} to {:.4g}", outcome->loss_before,
                     outcome->loss_after));
}

std::vector<QuantizedGraph> Quantizer::run(const std::vector<Sample>& samples, std::span<const Mix> mixes,
                                           Compute compute, const WorkFolder* folder) const {
  std::vector<std::vector<Replacement>> all(mixes.size());
  if (recipe_.rounds_to_codes())
    round_sites({model_, samples, recipe_, compute, samples.empty() ? "Rounding" : "Calibrating and rounding", folder},
                mixes, [&](size_t mix, const Replacement& replacement) { all[mix].push_back(replacement); });
  else
    std::ranges::fill(all, converted_weights());
  warn_of_trouble(all[0]);

  std::vector<QuantizedGraph> results;
  for (const std::vector<Replacement>& replacements : all) {
    QuantizedGraph& result = results.emplace_back();
    for (const Replacement& replacement : replacements)
      if (replacement.transform) result.errors[replacement.weight->name] = replacement.error;
    result.graph = assemble(replacements, [&](const Quantizer& body) {
      QuantizedGraph inner =
          std::move(body.run({}, std::array{body.menu_.smallest()}, {compute.backend, compute.threads})[0]);
      result.errors.merge(inner.errors);
      return std::move(inner.graph);
    });
    if (recipe_.fixes_ranges) fix_ranges(result.graph, recipe_, samples, &compute);
    if (recipe_.tuning) tune_result(result.graph, mixes[results.size() - 1], samples, compute, folder);
  }
  return results;
}

}  // namespace planish
