#include "quant/sites.h"

#include <fnmatch.h>

#include <cmath>
#include <set>

#include "base/error.h"
#include "ir/rewrite.h"
#include "ops/builder.h"
#include "ops/convolution.h"
#include "ops/experts.h"
#include "ops/layers.h"
#include "ops/quantization.h"
#include "quant/activation_ranges.h"
#include "quant/byte_rounder.h"
#include "quant/integer_rounder.h"
#include "quant/statistics.h"

namespace planish {
namespace {

bool is_used_by(const Value& weight, std::string_view op) {
  return std::ranges::any_of(weight.users, [&](const Node* user) { return user->op.name() == op; });
}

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

// The shares of a channel's own power and of the usual power that are added to it. The customary share of the mean
// would let a few huge channels drown the rest.
struct Damping {
  float own;
  float usual;
};
constexpr Damping kDamping{0.002F, 0.02F};
constexpr Damping kTiedDamping{1e-4F, 0.1F};

void damp(const Tensor& hessian, Damping damping) {
  const std::vector<float> powers = diagonal_of(hessian);
  const float usual = typical(powers);
  for (size_t i = 0; i < powers.size(); ++i)
    hessian.values<float>()[i * (powers.size() + 1)] += damping.own * powers[i] + damping.usual * usual;
}

// A convolution's weights say little of its work: a network's stages cost about alike, on ever smaller images.
uint64_t work_in(const Block& block) {
  constexpr uint64_t kConvWork = 1 << 20;
  uint64_t count = 0;
  for (const Node* node : block.weighted_nodes)
    count += node->op.as<Conv>() ? kConvWork : node->op.as<Linear>() ? weight_of(*node)->constant->size() : 0;
  return count;
}

// Rows are padded to a group, so shorter ones than this would grow.
constexpr int64_t kShortestRoundedRow = 9;

Constant as_filter_matrix(const Tensor& filter) {
  const AxisSplit split(filter.shape(), 1);
  if (!filter.data()) return make_constant({DType::f32, {split.outer, split.inner * split.length}, nullptr, nullptr});
  const Tensor matrix(DType::f32, {split.outer, split.inner, split.length});
  copy_strided(TensorView(filter), 0, {split.length * split.inner, 1, split.inner}, TensorView(matrix));
  return make_constant(matrix.reshaped({split.outer, split.inner * split.length}));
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

}  // namespace

std::shared_ptr<const InputTransform> Site::transform(std::vector<float> factors, const Recipe& recipe) const {
  return std::make_shared<InputTransform>(weights[0]->constant->columns(), std::move(factors),
                                          recipe.rotate && !recipe.is_for_onnx && !taps);
}

bool Site::assumes_patches(const Recipe& recipe) const {
  return recipe.assumes_patches && taps && weights[0]->constant->columns() <= kWidestUnaskedHessian;
}

bool name_holds(const Value& weight, const std::string& pattern) {
  return fnmatch(("*" + pattern + "*").c_str(), weight.name.c_str(), 0) == 0;
}

void flatten_filters(Graph& model) {
  std::map<const Value*, Value*> matrices;
  rewrite_nodes(model, [&](const Node& node) -> Values {
    const Conv* conv = node.op.as<Conv>();
    const Value* filter = conv ? node.inputs[1] : nullptr;
    if (!conv || conv->groups != 1 || !filter->constant || filter->type.dtype != DType::f32 ||
        filter->type.rank() < 3 || filter->type.rank() > 4 || filter->shape()[1] != node.inputs[0]->shape()[1] ||
        filter->constant->size() < kShortestRoundedRow * std::max<int64_t>(filter->constant->shape()[0], 1))
      return {};
    Value*& matrix = matrices[filter];
    if (!matrix) matrix = model.add_constant(filter->name, as_filter_matrix(filter->constant->decoded()));
    return model.add_node(*conv, {node.inputs[0], matrix, node.inputs[2]});
  });
}

std::vector<Site> find_sites(Graph& model, const std::vector<Block>& blocks, const std::vector<std::string>& exclude) {
  std::vector<Site> sites;
  std::set<const Value*> seen;
  const auto is_spared = [&](const Value& weight) {
    return weight.constant->columns() < kShortestRoundedRow || model.is_output(&weight) || picks_experts(weight) ||
           !std::ranges::all_of(
               weight.users, [&](const Node* user) { return weight_of(*user) == &weight; }) ||
           std::ranges::any_of(exclude, [&](const std::string& pattern) { return name_holds(weight, pattern); });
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

void substitute(Graph& graph, std::span<const Replacement> replacements, const Recipe& recipe) {
  std::map<Constant, const Replacement*> by_source;
  for (const Replacement& replacement : replacements) by_source[replacement.source] = &replacement;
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
      const Term factors = constant(source->name + ":input_scale", transform->factors());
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

SiteRounding::SiteRounding(const Site& site, const Tensor& hessian, const Recipe& recipe, ThreadPool& threads)
    : threads_(threads) {
  const bool is_finite = std::ranges::all_of(hessian.values<float>(), [](float entry) { return std::isfinite(entry); });
  const bool has_statistics = hessian.size() > 0 && is_finite;
  std::vector<Constant> weights;
  for (const Value* weight : site.weights) weights.push_back(weight->constant);

  if (has_statistics) {
    // Errors that cancel in a product do not when a row of a tied table is read alone.
    const bool is_also_table =
        std::ranges::any_of(site.weights, [](const Value* weight) { return is_used_by(*weight, Gather::kName); });
    damp(hessian, is_also_table ? kTiedDamping : kDamping);
  }
  std::vector<float> factors;
  if (has_statistics && recipe.smooth) factors = balancing_factors(weights, diagonal_of(hessian), site.taps);
  transform_ = site.transform(std::move(factors), recipe);
  // Other pictures wake features that these did not.
  constexpr float kAssumedShare = 0.1F;
  if (has_statistics && site.taps)
    add_assumed_patches(hessian, site.taps, kAssumedShare * typical(diagonal_of(hessian)));
  if (has_statistics) transform_->apply_to_hessian(hessian, threads);
  feedback_ = Feedback::none(weights[0]->columns(), has_statistics ? diagonal_of(hessian) : std::vector<float>{});
  if (site.assumes_patches(recipe))
    feedback_ = Feedback::from_hessian(assumed_patch_hessian(site.taps, site.channels()), threads).value_or(feedback_);
  if (recipe.rounding != Recipe::Rounding::gptq || hessian.size() == 0) return;

  for (const float more : {0.01F, 0.1F, 1.0F}) {
    if (std::optional<Feedback> feedback = is_finite ? Feedback::from_hessian(hessian, threads) : std::nullopt) {
      feedback_ = std::move(*feedback);
      return;
    }
    if (is_finite) damp(hessian, {more, more});
  }
  fell_back_ = true;
}

Replacement SiteRounding::round(const Value& weight, const Encoding& encoding) const {
  const auto round_by = [&](auto rounder) {
    const double error = sweep(*weight.constant, *transform_, feedback_, rounder, threads_);
    return Replacement{weight.constant, rounder.result(), transform_, error};
  };
  const std::vector<int64_t>& shape = weight.constant->shape();
  return encoding.scales[0].dtype == DType::f32 ? round_by(ByteRounder(shape, encoding))
                                                : round_by(IntegerRounder(shape, encoding));
}

void walk_sites(const Graph& model, const std::vector<Block>& blocks, const std::vector<Site>& sites,
                std::vector<Sample> samples, const Recipe& recipe, Compute compute, const std::string& label,
                const std::function<void(const Site&, const SiteRounding&)>& visit) {
  const size_t sample_count = samples.size();
  // The head is not run, and a visit costs about as much as two samples.
  const auto sample_work = [&](const Block& block) { return block.is_last ? 0 : work_in(block); };
  uint64_t total = 0;
  for (const Block& block : blocks) total += sample_work(block) * sample_count + 2 * work_in(block);
  Progress progress(label, total);

  BlockWalk walk(model, std::move(samples), compute);
  auto site = sites.begin();
  for (size_t index = 0; index < blocks.size(); ++index) {
    Values taps;
    for (auto next = site; next != sites.end() && next->block == index; ++next)
      if (next->input) taps.push_back(next->input);
    std::vector<Tensor> hessians(taps.size());
    if (sample_count) hessians = walk.advance(blocks[index], taps, progress, sample_work(blocks[index]));
    for (auto hessian = hessians.begin(); site != sites.end() && site->block == index; ++site)
      visit(*site,
            SiteRounding(*site, site->input ? std::exchange(*hessian++, {}) : Tensor(), recipe, compute.threads));
    progress.advance(2 * work_in(blocks[index]));
  }
}

}  // namespace planish
