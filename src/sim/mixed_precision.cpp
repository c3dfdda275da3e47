#include "sim/mixed_precision.h"

#include <ranges>

#include "ops/convolution.h"

namespace planish::sim {
namespace {

double bits_of(const std::optional<NumberType>& type) { return type ? type->bits : 32; }

struct QuantizerGroup {
  std::optional<size_t> activation;
  std::vector<size_t> weights;
  /// On the calibration data.
  double elements = 0;
  double products = 0;

  double cost(const Precision& precision) const {
    constexpr double kBitsOfOtherOperand = 8;
    return bits_of(precision.activations) * (products * bits_of(precision.weights) + elements * kBitsOfOtherOperand);
  }
};

double places_of(const Node& product, double input_elements) {
  const Shape& shape = product.inputs[0]->shape();
  const Conv* conv = product.op.as<Conv>();
  const auto channels =
      static_cast<double>((product.op.name() == "Linear" ? shape.back() : shape[1]).known().value_or(1));
  return std::max(input_elements / channels / static_cast<double>(conv ? element_count(conv->window.strides) : 1), 1.0);
}

std::vector<QuantizerGroup> find_groups(Simulation& simulation) {
  const std::span<TensorQuantizer> all = simulation.quantizers();
  std::map<size_t, QuantizerGroup> groups;
  for (size_t place = 0; place < all.size(); ++place) {
    const TensorQuantizer& one = all[place];
    const bool is_constant = simulation.is_constant(one);
    const auto elements =
        is_constant ? simulation.model().constants.at(one.name()).numbers->size() : one.observed.count();
    if (one.is_enabled && !one.is_parameter() && (!is_constant || elements > 1))
      groups[place] = {place, {}, static_cast<double>(elements)};
  }
  const std::vector<TensorQuantizer*> weights = simulation.product_weights();
  for (const Step& step : simulation.model().outline.steps) {
    const TensorQuantizer* weight =
        step.parameters.contains("weight") ? simulation.find(step.parameters.at("weight")) : nullptr;
    if (!std::ranges::count(weights, weight)) continue;
    const TensorQuantizer* input = step.inputs.empty() ? nullptr : simulation.effective(step.inputs[0]);
    QuantizerGroup& group = groups[(input ? input : weight) - all.data()];
    const MarkedModel::HeldConstant& held = simulation.model().constants.at(weight->name());
    group.weights.push_back(weight - all.data());
    group.products += static_cast<double>(held.numbers->size()) * places_of(*held.product, group.elements);
  }
  std::vector<QuantizerGroup> listed;
  listed.reserve(groups.size());
  for (auto& entry : groups) listed.push_back(std::move(entry.second));
  return listed;
}

class PrecisionSearch {
 public:
  PrecisionSearch(Simulation& simulation, const MixedPrecision& settings)
      : simulation_(simulation),
        settings_(settings),
        first_(simulation.quantizers().begin(), simulation.quantizers().end()),
        groups_(find_groups(simulation)) {
    if (settings.candidates.size() < 2) fail<UsageError>("mixed precision needs two candidates or more.");
    best_ = *std::ranges::max_element(
        settings.candidates, {}, [](const Precision& one) { return bits_of(one.activations) * bits_of(one.weights); });
  }

  std::vector<ParetoPoint> run() {
    order_steps();
    size_t taken = 0;
    if (!settings_.least_score) {
      for (Progress progress("Judging each mix", points_.size()); taken < points_.size(); progress.advance())
        passes(taken++);
    } else if (passes(0)) {
      taken = 1;
      for (size_t end = points_.size() + 1; taken + 1 < end;) {
        const size_t count = end > points_.size() ? points_.size() : (taken + end) / 2;
        (passes(count - 1) ? taken : end) = count;
      }
    }
    for (ParetoPoint& point : std::span(points_).first(taken)) point.is_taken = true;
    go_to(std::max<size_t>(taken, 1) - 1);
    return points_;
  }

 private:
  // From the quantizer as it came, so that what a method chose for its own type is kept.
  void set(size_t place, const std::optional<NumberType>& type) {
    TensorQuantizer& one = simulation_.quantizers()[place] = first_[place];
    one.is_enabled = type.has_value();
    if (type) one.set_type(*type);
    if (type && !simulation_.is_constant(one) && !one.grid.is_fitted())
      fail("mixed precision needs the statistics of {}. Unfreeze it, and compute the encodings first.", one.name());
  }
  void set(const QuantizerGroup& group, const Precision& precision) {
    if (group.activation) set(*group.activation, precision.activations);
    for (const size_t weight : group.weights) set(weight, precision.weights);
  }

  void order_steps() {
    for (const QuantizerGroup& group : groups_) set(group, {});
    const double unharmed = settings_.rank(simulation_);
    std::multimap<double, std::pair<size_t, Precision>> by_harm;  // for each bit operation that is saved
    Progress progress("Measuring each layer's effect", groups_.size());
    double total = 0;
    for (size_t index = 0; const QuantizerGroup& group : groups_) {
      total += group.cost(best_);
      std::set<double> tried{group.cost(best_)};
      for (const Precision& candidate : settings_.candidates) {
        if (group.cost(candidate) >= group.cost(best_) || !tried.insert(group.cost(candidate)).second) continue;
        set(group, candidate);
        const double harm = unharmed - settings_.rank(simulation_);
        by_harm.emplace(std::isnan(harm) ? INFINITY : harm / (group.cost(best_) - group.cost(candidate)),
                        std::pair{index, candidate});
      }
      set(group, {});
      progress.advance();
      ++index;
    }

    points_ = {{"", best_}};
    std::vector<Precision> current(groups_.size(), best_);
    for (const auto& [index, candidate] : std::views::values(by_harm)) {
      const QuantizerGroup& group = groups_[index];
      const double saved = group.cost(current[index]) - group.cost(candidate);
      if (saved <= 0) continue;
      current[index] = candidate;
      points_.push_back({first_[group.activation ? *group.activation : group.weights[0]].name(), candidate,
                         points_.back().cost - saved / total});
      lowered_.push_back(index);
    }
  }

  void go_to(size_t point) {
    for (const QuantizerGroup& group : groups_) set(group, best_);
    for (size_t step = 1; step <= point; ++step) set(groups_[lowered_[step - 1]], points_[step].precision);
  }

  bool passes(size_t point) {
    go_to(point);
    points_[point].score = settings_.judge(simulation_);
    return points_[point].score >= settings_.least_score;
  }

  Simulation& simulation_;
  const MixedPrecision& settings_;
  std::vector<TensorQuantizer> first_;
  std::vector<QuantizerGroup> groups_;
  Precision best_;
  std::vector<ParetoPoint> points_;
  std::vector<size_t> lowered_;  // the group of each point but the first
};

}  // namespace

std::string Precision::text() const {
  return fmt::format("{} activations, {} weights", activations ? activations->text() : "float",
                     weights ? weights->text() : "float");
}

std::vector<ParetoPoint> choose_precisions(Simulation& simulation, const MixedPrecision& settings) {
  const Simulation unchanged = simulation;
  try {
    return PrecisionSearch(simulation, settings).run();
  } catch (...) {
    simulation = unchanged;
    throw;
  }
}

}  // namespace planish::sim
