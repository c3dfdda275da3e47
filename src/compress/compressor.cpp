#include "compress/compressor.h"

#include <cmath>

#include "base/error.h"
#include "calib/joins.h"
#include "compiler/paging.h"
#include "compress/assembly.h"
#include "eval/sample_scorer.h"
#include "ir/rewrite.h"
#include "ops/builder.h"
#include "ops/convolution.h"

namespace planish::compression {
namespace {

BlockWalk::Tap tap_for(Graph& graph, const Node& node) {
  const Conv* conv = node.op.as<Conv>();
  Term rows{&graph, node.inputs[0]};
  Term result{&graph, node.outputs[0]};
  if (Value* sum = sum_joined_by(*result.value)) result.value = sum;
  if (conv) {
    rows = rows.apply(Patches{conv->window});
    result = result.move_axis(1, -1);
  }
  Index pads(2 * rows.rank());
  pads.back() = 1;
  // An expert's rows, for one, differ between two models.
  const bool can_compare = std::ranges::none_of(result.shape(), [](const Dim& dim) { return dim.has_unknown(); });
  return {rows.apply(Pad{}, rows.integers(pads), rows.scalar(1)).value, can_compare ? result.value : nullptr};
}

/// Sets the outputs of changed models against the source's.
class Probe {
 public:
  Probe(const Graph& model, const Sample& sample, Compute compute)
      : sample_(sample), compute_(compute), gives_tokens_(is_language_model(model)), expected_(outputs_of(model)) {}

  double harm_of(const Graph& changed) const {
    const std::vector<Tensor> outputs = outputs_of(changed);
    if (gives_tokens_) {
      SampleScorer scorer({"logits"}, 0);
      scorer.add({outputs.data(), 1}, {expected_.data(), 1}, {});
      return scorer.scores().kl.value_or(Estimate{}).value;
    }
    double harm = 0;
    for (size_t index = 0; index < outputs.size(); ++index)
      harm += std::pow(relative_distance(outputs[index], expected_.at(index)), 2);
    return harm;
  }

 private:
  std::vector<Tensor> outputs_of(const Graph& model) const {
    return run_once(model.slice({}, telling_outputs(model)), sample_, compute_.backend, compute_.threads);
  }

  const Sample& sample_;
  Compute compute_;
  bool gives_tokens_;
  std::vector<Tensor> expected_;
};

// Tries about the middle rank, or a lower one until the harm stands out from rounding: dead channels go for nothing.
double harm_per_error(std::span<const Option> options, const Factoring& factoring,
                      const std::function<double(int64_t)>& harm_at) {
  size_t index = options.size() / 2;
  while (index > 0 && factoring.error(options[index].step.rank) < 1e-3) --index;
  for (;; index /= 2) {
    const int64_t rank = options[index].step.rank;
    const double ratio = harm_at(rank) / (factoring.error(rank) + 1e-9);
    if (index == 0 || ratio > 1e-6) return ratio;
  }
}

}  // namespace

Compressor::Compressor(const Graph& model, Settings settings, const Sample& batch, Compute compute)
    : settings_(std::move(settings)),
      compute_(compute),
      model_(model.clone()),
      layers_(find_layers(model_, batch, compute)),
      options_(layers_.size()),
      walked_(model_.clone()) {
  const auto require_match = [&](const std::string& pattern) {
    if (std::ranges::none_of(layers_, [&](const Layer& layer) { return name_holds(layer.weight(), pattern); }))
      fail("no layer's weight has '{}' in its name. `planish inspect --weights` lists them.", pattern);
  };
  std::ranges::for_each(settings_.exclude, require_match);
  for (const auto& [pattern, share] : settings_.layer_shares) require_match(pattern);
  find_sites();
  list_options();
  plan_from(options_);
}

void Compressor::find_sites() {
  flatten_filters(walked_);
  blocks_ = find_blocks(walked_);
  std::map<const Node*, size_t> places;
  for (const Node& node : walked_.nodes())
    if (is_layer(node)) places.emplace(&node, places.size());
  PLANISH_CHECK(places.size() == layers_.size());

  const auto is_excluded = [&](size_t place) {
    return std::ranges::any_of(
        settings_.exclude, [&](const std::string& pattern) { return name_holds(layers_[place].weight(), pattern); });
  };
  for (const Block& block : blocks_) {
    std::vector<Site>& sites = sites_.emplace_back();
    for (const Node* node : block.weighted_nodes) {
      if (!is_layer(*node)) continue;
      const size_t place = places.at(node);
      Layer& layer = layers_[place];
      // Pruning would take rows from those.
      const auto must_stay = [&](size_t other) {
        return is_excluded(other) || layers_[other].weight().users.size() > 1;
      };
      if (std::ranges::any_of(layer.feeders, must_stay)) layer.channel_makers.clear();
      if (must_stay(place) || layer.shape.columns() > kWidestLayer || (node->inputs[2] && !node->inputs[2]->constant) ||
          (settings_.share >= 1 && !share_of(layer)))
        continue;
      sites.push_back({place, node, tap_for(walked_, *node)});
    }
  }
}

void Compressor::list_options() {
  for (const std::vector<Site>& sites : sites_)
    for (const Site& site : sites)
      for (const Method method : settings_.methods)
        if (layers_[site.place].suits(method))
          for (const int64_t rank : ranks_to_try(layers_[site.place], method, settings_.measure, settings_.multiple))
            options_[site.place].push_back({{method, rank}});
}

std::optional<double> Compressor::share_of(const Layer& layer) const {
  std::optional<double> least;
  for (const auto& [pattern, share] : settings_.layer_shares)
    if (name_holds(layer.weight(), pattern)) least = std::min(share, least.value_or(1));
  return least;
}

std::vector<Step> Compressor::plan_from(std::vector<std::vector<Option>> options) const {
  const Measure measure = settings_.measure;
  const char* unit = measure == &Cost::macs ? "MACs" : "parameters";
  std::vector<Step> plan(layers_.size());
  for (size_t place = 0; place < layers_.size(); ++place) {
    const Layer& layer = layers_[place];
    const std::optional<double> share = share_of(layer);
    if (!share) continue;
    std::vector<Option> own = std::exchange(options[place], {});
    if (*share >= 1) continue;
    const auto cost = [&](Step step) { return layer.cost(step, layer.shape.outputs).*measure; };
    std::erase_if(own, [&](const Option& option) { return cost(option.step) > *share * cost({}); });
    if (own.empty())
      fail<BudgetError>("these methods cannot bring '{}' to {} of its {}. Allow more, or leave that layer out.",
                        layer.weight().name, *share, unit);
    plan[place] = std::ranges::min(own, {}, &Option::harm).step;
  }
  if (settings_.share >= 1) return plan;

  const double whole = source_cost().*measure;
  double left = whole;
  for (size_t place = 0; place < layers_.size(); ++place)
    left -=
        layers_[place].cost({}, layers_[place].shape.outputs).*measure - cost_in_plan(layers_, plan, place).*measure;
  const double excess = left - settings_.share * whole;
  if (const double saved = save_greedily(layers_, options, measure, excess, plan); saved < excess)
    fail<BudgetError>("these methods can bring the model to {} of its {}, but not to {}. Allow that much.",
                      std::ceil(1000 * (left - saved) / whole) / 1000, unit, settings_.share);
  return plan;
}

Factoring Compressor::factoring(const Site& site, Method method, const TapStatistics& statistics) const {
  // For an expert that got no token, its weights alone decide.
  if (statistics.rows == 0)
    return factoring(site, method, {.hessian = Tensor(DType::f32, statistics.hessian.shape()), .rows = 1});
  for (const Tensor& sums : {statistics.hessian, statistics.drift})
    if (!std::ranges::all_of(sums.values<float>(), [](float sum) { return std::isfinite(sum); }))
      fail("the input of '{}' is not finite on the calibration data. Check that data and its scaling.",
           site.node->inputs[1]->name);
  const Value* bias = site.node->inputs[2];
  return {method,
          layers_[site.place].shape,
          site.node->inputs[1]->constant->decoded(),
          bias ? bias->constant->decoded() : Tensor(),
          statistics,
          compute_};
}

std::vector<Step> Compressor::choose(const std::vector<Sample>& samples, const Sample& probe_sample) const {
  const Probe probe(model_, probe_sample, compute_);
  std::vector<std::vector<Option>> options = options_;
  BlockWalk walk(walked_, samples, compute_);
  Progress progress("Trying each layer", layers_.size());
  for (size_t index = 0; index < blocks_.size(); ++index) {
    BlockWalk::Pass pass;
    for (const Site& site : sites_[index]) pass.taps.push_back({site.tap.input});
    const std::vector<TapStatistics> all = walk.run(blocks_[index], pass, progress, 0);
    for (const TapStatistics* statistics = all.data(); const Site& site : sites_[index]) {
      for (std::span<Option> rest = options[site.place]; !rest.empty();) {
        const Method method = rest[0].step.method;
        const std::span own =
            rest.first(std::ranges::count(rest, method, [](const Option& each) { return each.step.method; }));
        rest = rest.subspan(own.size());
        const Factoring factored = factoring(site, method, *statistics);
        const auto harm_at = [&](int64_t rank) {
          return probe.harm_of(assemble(model_, layers_, {{site.place, factored.at(rank)}}));
        };
        // An expert that got no token may matter elsewhere, so its whole error counts.
        const double factor = statistics->rows == 0 ? 1 : harm_per_error(own, factored, harm_at);
        for (Option& option : own) option.harm = factor * factored.error(option.step.rank);
      }
      ++statistics;
      progress.advance();
    }
  }
  return plan_from(std::move(options));
}

Graph Compressor::run(std::span<const Step> plan, const std::vector<Sample>& samples) const {
  std::map<size_t, Factors> factors;
  std::map<Constant, std::pair<Constant, Constant>> changed;  // in this block: the weight and the bias for a weight
  const auto change = [&](Graph& graph) {
    rewrite_nodes(graph, [&](const Node& node) -> Values {
      const auto found = is_layer(node) ? changed.find(node.inputs[1]->constant) : changed.end();
      if (found == changed.end()) return {};
      const auto& [weight, bias] = found->second;
      return graph.add_node(node.op, {node.inputs[0], graph.add_constant("", weight), graph.add_constant("", bias)});
    });
  };
  BlockWalk exact(walked_, samples, compute_);
  BlockWalk cheaper(walked_, samples, compute_);
  Progress progress("Fitting the layers", plan.size() - std::ranges::count(plan, Step{}));
  for (size_t index = 0; index < blocks_.size(); ++index) {
    std::vector<Site> sites = sites_[index];
    std::erase_if(sites, [&](const Site& site) { return plan[site.place] == Step{}; });
    BlockWalk::Pass keeping;
    for (const Site& site : sites)
      if (site.tap.anchor) keeping.kept.push_back(site.tap.anchor);
    exact.run(blocks_[index], keeping, progress, 0);
    for (const Site& site : sites) {
      const BlockWalk::Pass pass{.taps = {site.tap}, .exact = &exact, .change = change, .moves_on = false};
      const Step step = plan[site.place];
      Factors& made = factors[site.place] =
          factoring(site, step.method, cheaper.run(blocks_[index], pass, progress, 0)[0]).at(step.rank);
      changed[site.node->inputs[1]->constant] = {make_constant(std::exchange(made.whole, {})),
                                                 make_constant(made.bias)};
      progress.advance();
    }
    cheaper.run(blocks_[index], {.change = change}, progress, 0);
    changed.clear();
  }
  return assemble(model_, layers_, factors);
}

}  // namespace planish::compression
