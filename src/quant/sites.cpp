#include "quant/sites.h"

#include <cmath>
#include <set>

#include "base/error.h"
#include "calib/joins.h"
#include "ir/rewrite.h"
#include "ops/builder.h"
#include "ops/convolution.h"
#include "ops/experts.h"
#include "ops/layers.h"
#include "ops/quantization.h"
#include "quant/activation_ranges.h"
#include "quant/folded_scales.h"

namespace planish {
namespace {

// A router is small, and an error in it sends a token to another expert.
bool picks_experts(const Value& weight) {
  const Node* node = weight.users[0];
  for (int step = 0; step < 3; ++step) {  // past the product, the softmax and the choice
    if (node->outputs.back()->users.empty()) return false;
    if (is_used_by(*node->outputs.back(), Dispatch::kName)) return step == 2;
    node = node->outputs.back()->users[0];
  }
  return false;
}

// fix_ranges() may come after.
Value* encoded(Term x, const Node& product, const Recipe& recipe) {
  if (recipe.activations.is_plain()) return x.value;
  // ONNX Runtime's dynamic convolutions are slower than its float ones.
  if (product.op.as<Conv>()) return recipe.is_for_onnx && !recipe.fixes_ranges ? x.value : encoded_by_image(x).value;
  if (recipe.activations == SpanningGrid::encoding()) return SpanningGrid::encode(*x.graph, x.value);
  return x.apply(Encode{recipe.activations}).value;
}

Site site_of(Graph& model, size_t block, const Node& node) {
  const Conv* conv = node.op.as<Conv>();
  if (!conv) return {block, node.op.as<Linear>() ? node.inputs[0] : nullptr};
  const Graph::InsertionPoint here(model, *node.position);
  return {block, model.add(Patches{conv->window}, {node.inputs[0]}), {}, element_count(conv->window.kernel)};
}

std::vector<Site> find_sites(Graph& model, const std::vector<Block>& blocks, const Recipe& recipe) {
  std::set<std::string_view> in_slots;
  for (const WeightSlot& slot : recipe.slots ? std::span(*recipe.slots) : std::span<const WeightSlot>())
    if (slot.options.empty() || slot.options[0].encoding.is_packed() || !recipe.rounds_to_codes())
      in_slots.insert(slot.weights.begin(), slot.weights.end());
  std::vector<Site> sites;
  std::set<const Value*> seen;
  const auto is_spared = [&](const Value& weight) {
    return weight.constant->columns() < kShortestUsefulRow || model.is_output(&weight) || picks_experts(weight) ||
           (recipe.slots && !in_slots.contains(weight.name)) ||
           !std::ranges::all_of(
               weight.users, [&](const Node* user) { return weight_of(*user) == &weight; }) ||
           is_excluded(weight, recipe);
  };
  for (size_t block = 0; block < blocks.size(); ++block) {
    for (const Node* node : blocks[block].weighted_nodes) {
      Value* weight = weight_of(*node);
      // A tied table goes where it is multiplied, since only there does it have statistics.
      if (node->op.as<Gather>() && is_used_by(*weight, Linear::kName)) continue;
      if (!seen.insert(weight).second || is_spared(*weight)) continue;
      const Site site = site_of(model, block, *node);
      const auto same = site.input ? std::ranges::find(sites, site.input, &Site::input) : sites.end();
      (same == sites.end() ? sites.emplace_back(site) : *same).weights.push_back(weight);
    }
  }
  return sites;
}

void find_stages(const Graph& model, std::vector<Site>& sites) {
  constexpr int kLastStage = 2;  // each costs a pass over its block
  std::map<const Value*, Site*> by_weight;
  for (Site& site : sites)
    for (const Value* weight : site.weights) by_weight[weight] = &site;
  std::map<const Value*, std::pair<size_t, int>> first_free;  // the block, and the stage in it
  for (const Node& node : model.nodes()) {
    std::pair<size_t, int> next{};
    for (const Value* input : node.inputs) next = std::max(next, first_free[input]);
    const auto found = by_weight.find(weight_of(node));
    if (found != by_weight.end() && (node.op.as<Gather>() != nullptr) == !found->second->input) {
      Site& site = *found->second;
      if (next.first == site.block) site.stage = std::min(next.second, kLastStage);
      next = std::max(next, {site.block, site.stage + 1});
    }
    for (const Value* output : node.outputs) first_free[output] = next;
  }
}

// The narrower side of the product is the cheaper to watch. One result in each block may be watched in the residual
// stream.
Value* anchor_of(const Site& site, const Block& block, std::set<const Value*>& taken) {
  const auto is_unknown = [](const Dim& dim) { return dim.has_unknown(); };  // such as an expert's rows
  if (!site.input || site.taps || std::ranges::any_of(site.input->shape(), is_unknown) ||
      std::ranges::any_of(site.weights, [](const Value* weight) { return weight->users.size() > 1; }))
    return nullptr;
  const EncodedTensor& weight = *site.weights[0]->constant;
  if (site.weights.size() > 1 || weight.rows() > weight.columns()) return site.input;
  Value* result = site.weights[0]->users[0]->outputs[0];
  Value* sum = sum_joined_by(*result);
  const bool joins = sum && std::ranges::count(sum->producer->inputs, block.input) &&
                     block.input->shape() == result->shape() && taken.insert(block.input).second;
  return joins ? sum : result;
}

bool can_fold_factors(const Site& site, std::span<const Site> neighbours) {
  const Value* holder = site.input ? holder_of_factors(*site.input) : nullptr;
  if (!holder || site.input->users.size() != site.weights.size() || site.is_also_table()) return false;
  if (holder->type.rank() == 1) return true;
  // A matrix takes them into its scales, so it must be one that gets scales.
  const auto is_rounded = [&](const Site& other) { return std::ranges::count(other.weights, holder) > 0; };
  return std::ranges::any_of(neighbours, is_rounded);
}

}  // namespace

std::shared_ptr<const InputTransform> Site::transform(std::vector<float> factors, const Recipe& recipe) const {
  return std::make_shared<InputTransform>(weights[0]->constant->columns(), std::move(factors),
                                          recipe.rotation == Recipe::Rotation::at_run_time && !taps);
}

bool Site::may_scale(const Recipe& recipe) const {
  return recipe.scaling != Recipe::Scaling::none && (!recipe.slots || folds_factors);
}

bool Site::assumes_patches(const Recipe& recipe) const {
  return recipe.assumes_patches && taps && weights[0]->constant->columns() <= kWidestUnaskedHessian;
}

bool Site::is_also_table() const {
  return std::ranges::any_of(weights, [](const Value* weight) { return is_used_by(*weight, Gather::kName); });
}

bool is_excluded(const Value& weight, const Recipe& recipe) {
  return std::ranges::any_of(recipe.exclude, [&](const std::string& pattern) { return name_holds(weight, pattern); });
}

bool is_used_by(const Value& weight, std::string_view op) {
  return std::ranges::any_of(weight.users, [&](const Node* user) { return user->op.name() == op; });
}

SitedModel::SitedModel(Graph model, const Recipe& recipe) : graph(std::move(model)) {
  flatten_filters(graph);
  blocks = find_blocks(graph);
  sites = find_sites(graph, blocks, recipe);
  find_stages(graph, sites);
  std::set<const Value*> taken;
  for (Site& site : sites) {
    site.anchor = anchor_of(site, blocks[site.block], taken);
    site.folds_factors = can_fold_factors(site, sites_in(site.block));
  }
}

void substitute(Graph& graph, std::span<const Replacement> replacements, const Recipe& recipe) {
  std::map<Constant, const Replacement*> by_source;
  for (const Replacement& replacement : replacements) by_source[replacement.weight->constant] = &replacement;
  std::map<Constant, Value*> added;
  const auto constant = [&](const std::string& name, const Constant& data) {
    Value*& value = added[data];
    return Term{&graph, value ? value : value = graph.add_constant(name, data)};
  };
  std::map<std::pair<const Value*, const InputTransform*>, Value*> prepared;

  rewrite_nodes(graph, [&](const Node& node) -> Values {
    const Value* source = weight_of(node);
    const auto found = source ? by_source.find(source->constant) : by_source.end();
    if (found == by_source.end()) return {};
    const InputTransform* transform = found->second->transform.get();
    const auto scaled = [&](Term x) {
      if (!transform || !transform->factors()) return x;
      const Term factors = constant(source->name + kInputScaleEnding, transform->factors());
      if (!node.op.as<Conv>()) return x * factors;
      Shape by_channel(x.rank() - 1, 1);
      by_channel[0] = x.shape()[1];
      return x * factors.reshape(by_channel);
    };
    const auto rotated = [&](Term x) {
      return transform && transform->rotation_block() ? x.apply(Rotate{transform->rotation_block()}) : x;
    };

    const Term weight = constant(source->name, found->second->rounded);
    if (node.op.as<Gather>()) return {scaled(rotated(weight.apply(node.op, weight.with(node.inputs[1])))).value};
    Value*& input = prepared[{node.inputs[0], transform}];
    if (!input) input = encoded(rotated(scaled(weight.with(node.inputs[0]))), node, recipe);
    return graph.add_node(node.op, {input, weight.value, node.inputs[2]});
  });
}

}  // namespace planish
