// SeqMSE and GPTQ, which fit one layer after another to the second moments of its inputs.

#include "backends/cpu/isa.h"
#include "compiler/compile.h"
#include "ops/layers.h"
#include "quant/site_rounding.h"
#include "quant/statistics.h"
#include "sim/methods.h"

namespace planish::sim {
namespace {

/// Rounds to a grid that is fitted already.
class GridRounder final : public Rounder {
 public:
  GridRounder(const Grid& grid, const Index& shape)
      : result(DType::f32, shape), grid_(grid), blocks_(grid.blocks_in_row(shape)) {}

  void start_row(int64_t, std::span<const float>) override {}

  void round_group(const GroupProblem& problem, Lanes* rounded) override {
    const int64_t width = result.shape()[1];
    const int64_t rows = std::min(cpu::kPanelWidth, result.shape()[0] - problem.first_row);
    std::array<Lanes, cpu::kGroup> targets;
    std::copy_n(problem.targets, cpu::kGroup, targets.begin());
    for (int64_t step = 0; step < cpu::kGroup; ++step) {
      const int64_t column = problem.columns[step];
      Lanes errors{};
      rounded[step] = {};
      for (int64_t lane = 0; column < width && lane < rows; ++lane) {
        const int64_t row = problem.first_row + lane;
        const int64_t entry =
            (grid_.axis == Grid::kWholeTensor ? 0 : row) * blocks_ + (grid_.block ? column / grid_.block % blocks_ : 0);
        grid_.round(&targets[step][lane], 1, entry, &rounded[step][lane]);
        result.values<float>()[row * width + column] = rounded[step][lane];
        errors[lane] = problem.weights[step][lane] - rounded[step][lane];
      }
      for (int64_t later = step + 1; problem.gains && later < cpu::kGroup; ++later)
        for (int lane = 0; lane < cpu::kPanelWidth; ++lane)
          targets[later][lane] += problem.gains[later * problem.gain_stride + step] * errors[lane];
    }
  }

  Tensor result;

 private:
  const Grid& grid_;
  int64_t blocks_;
};

/// Gives what each error of a weight adds to the squared error of the product's results.
class ErrorCosts {
 public:
  /// Without `joins_columns`, or without a Hessian, the inputs count as unrelated.
  ErrorCosts(const Tensor& hessian, bool joins_columns, Compute compute) {
    Graph graph;
    const int64_t width = hessian.size() ? hessian.shape()[0] : 1;
    const Term errors{&graph, graph.add_input("errors", {DType::f32, {Dim::symbol("rows"), width}})};
    const Term pulls = !hessian.size() ? errors
                       : joins_columns
                           ? errors.apply(Linear{}, errors.constant(hessian))
                           : errors * errors.constant(make_tensor(DType::f32, {width}, diagonal_of(hessian)));
    graph.add_output("costs", (errors * pulls).value);
    executor_.emplace(compile(std::move(graph), compute.backend), compute.threads);
    width_ = width;
  }

  const float* operator()(const Tensor& errors) {
    return executor_->run(views_of({errors.reshaped({errors.size() / width_, width_})}))[0].as<float>();
  }

 private:
  std::optional<Executor> executor_;
  int64_t width_ = 1;
};

// Each entry keeps the best of some shares of its full range.
void choose_ranges(Grid& grid, const Tensor& weight, int64_t candidates, ErrorCosts& costs) {
  const auto [lows, highs] = extremes_by_entry(grid, weight);
  const auto fit = [&grid, &weight, &all_lows = lows, &all_highs = highs](const std::vector<float>& shares) {
    std::vector<float> low(shares.size());
    std::vector<float> high(shares.size());
    std::ranges::transform(all_lows, shares, low.begin(), std::multiplies{});
    std::ranges::transform(all_highs, shares, high.begin(), std::multiplies{});
    grid.fit(low, high, grid.blocks_in_row(weight.shape()));
  };
  std::vector<float> best(lows.size(), 1);
  std::vector<double> least(lows.size(), INFINITY);
  // Once no entry has gained for some steps, clipping only does more harm.
  constexpr int64_t kPatience = 3;
  for (int64_t step = candidates, last_gain = step; step > 0 && last_gain - step <= kPatience; --step) {
    check_interrupt();
    const float share = static_cast<float>(step) / static_cast<float>(candidates);
    fit(std::vector<float>(lows.size(), share));
    const Tensor errors = grid.rounded(weight);
    std::ranges::transform(errors.values<float>(), weight.values<float>(), errors.values<float>().begin(),
                           std::minus{});
    std::vector<double> losses(lows.size());
    grid.for_each_run(weight.shape(), [&, each = costs(errors)](int64_t first, int64_t count, int64_t entry) {
      losses[entry] += cpu::chosen_isa().sum(each + first, count);
    });
    for (size_t entry = 0; entry < losses.size(); ++entry)
      if (losses[entry] < least[entry])
        std::tie(least[entry], best[entry], last_gain) = std::tuple{losses[entry], share, step};
  }
  fit(best);
}

class LayerFitter {
 public:
  LayerFitter(Simulation& simulation, const MethodSettings& settings, bool sweeps)
      : simulation_(simulation),
        settings_(settings),
        sweeps_(sweeps),
        model_(simulation.model().graph.clone(), recipe_),
        exact_(model_.graph, {settings.samples.begin(), settings.samples.end()}, simulation.compute()),
        drifted_(model_.graph, {settings.samples.begin(), settings.samples.end()}, simulation.compute()),
        progress_(sweeps ? "Rounding layer by layer" : "Choosing ranges layer by layer",
                  model_.blocks.size() * settings.samples.size()) {
    for (TensorQuantizer* weight : settings.weights_of(simulation)) open_.insert(weight->name());
    std::erase_if(model_.sites, [&](const Site& site) {
      return !site.input ||
             std::ranges::none_of(site.weights, [&](const Value* weight) { return open_.contains(weight->name); });
    });
    for (Site& site : model_.sites) {
      if (sweeps && site.taps && site.weights[0]->users.size() == 1)
        site.anchor = Term{&model_.graph, site.weights[0]->users[0]->outputs[0]}.move_axis(1, -1).value;
      if (!sweeps) site.anchor = nullptr;
    }
  }

  void run() {
    // Filters that are no matrices have no statistics.
    std::set<std::string> unsited = open_;
    for (const Site& site : model_.sites)
      for (const Value* weight : site.weights) unsited.erase(weight->name);
    ErrorCosts plain({}, false, simulation_.compute());
    for (const std::string& name : unsited) fit(name, plain, nullptr);
    for (size_t index = 0; index < model_.blocks.size() && !open_.empty(); ++index)
      fit_block(model_.blocks[index], model_.sites_in(index));
    warn_of_trouble(fitted_);
  }

 private:
  void fit_block(const Block& block, std::span<const Site> sites) {
    const auto rounded = [&](Graph& part) {
      simulation_.apply(part, [&](const TensorQuantizer& one) {
        return simulation_.is_constant(one) ? one.is_parameter() && !open_.contains(one.name()) : false;
      });
    };
    BlockWalk::Pass anchoring{.change = [&](Graph& part) { simulation_.apply(part, Simulation::nothing); }};
    int stages = 0;
    for (const Site& site : sites) {
      if (site.anchor && !std::ranges::count(anchoring.kept, site.anchor)) anchoring.kept.push_back(site.anchor);
      stages = std::max(stages, site.stage + 1);
    }
    if (sweeps_) exact_.run(block, anchoring, progress_, 0);
    for (int stage = 0; stage < stages; ++stage) {
      BlockWalk::Pass pass{.exact = &exact_, .change = rounded, .moves_on = false};
      for (const Site& site : sites)
        if (site.stage == stage) pass.taps.push_back({site.input, site.anchor});
      std::vector<TapStatistics> all = drifted_.run(block, pass, progress_, 0);
      for (auto next = all.begin(); const Site& site : sites)
        if (site.stage == stage) fit_site(site, std::move(*next++));
    }
    drifted_.run(block, {.change = rounded}, progress_, 1);
  }

  void fit_site(const Site& site, TapStatistics statistics) {
    using enum Replacement::Trouble;
    Replacement::Trouble trouble = statistics.rows == 0 ? no_samples : none;
    if (trouble == no_samples) statistics.hessian = {};
    if (!std::ranges::all_of(statistics.hessian.values<float>(), [](float entry) { return std::isfinite(entry); }))
      fail("the input of {} is not finite on the calibration data. Check that data and its scaling.",
           site.weights[0]->name);
    const auto has_blocks = [&](const Value* weight) {
      return open_.contains(weight->name) && simulation_.at(weight->name).grid.block;
    };
    // A sweep takes back what neighbouring errors share.
    ErrorCosts costs(statistics.hessian, !sweeps_ && std::ranges::none_of(site.weights, has_blocks),
                     simulation_.compute());
    std::optional<SiteRounding> rounding;
    if (sweeps_) rounding.emplace(site, std::move(statistics), false, recipe_, simulation_.compute().threads);
    if (rounding && trouble == none) trouble = rounding->trouble();
    for (const Value* weight : site.weights) {
      if (!open_.contains(weight->name)) continue;
      fit(weight->name, costs, rounding ? &*rounding : nullptr);
      fitted_.push_back({.weight = weight, .trouble = trouble});
    }
  }

  void fit(const std::string& name, ErrorCosts& costs, const SiteRounding* rounding) {
    TensorQuantizer& weight = simulation_.at(name);
    const Tensor numbers = simulation_.numbers(name);
    simulation_.grid_of(weight);
    if (!weight.is_frozen) {
      choose_ranges(weight.grid, numbers, settings_.candidates, costs);
      weight.fitted = {weight.grid};
    }
    weight.is_frozen = true;
    if (rounding) {
      GridRounder rounder(weight.grid, numbers.shape());
      rounding->round(EncodedTensor(numbers), rounder);
      weight.fitted = {weight.grid, rounder.result};
    }
    open_.erase(name);
  }

  Simulation& simulation_;
  const MethodSettings& settings_;
  bool sweeps_;
  Recipe recipe_{.scaling = Recipe::Scaling::none, .rotation = Recipe::Rotation::none};
  SitedModel model_;
  BlockWalk exact_;
  BlockWalk drifted_;
  Progress progress_;
  std::set<std::string> open_;
  std::vector<Replacement> fitted_;  // only their troubles
};

}  // namespace

void apply_seq_mse(Simulation& simulation, const MethodSettings& settings) {
  LayerFitter(simulation, settings, false).run();
}
void apply_gptq(Simulation& simulation, const MethodSettings& settings) {
  LayerFitter(simulation, settings, true).run();
}

}  // namespace planish::sim
