#include "quant/walk_team.h"

#include "base/json.h"
#include "quant/stored_replacements.h"

namespace planish {
namespace {

void join_in_place(comm::Group& ranks, const TensorView& tensor, comm::Reduction reduction) {
  const Tensor own = tensor.copy();
  ranks.run({comm::Exchange::Kind::all_reduce, reduction, 0, tensor.dtype, own.data(), tensor.data, tensor.size()},
            tensor.shape);
}

Values weights_of(const SitedModel& model) {
  Values weights;
  for (const Site& site : model.sites) weights.insert(weights.end(), site.weights.begin(), site.weights.end());
  return weights;
}

}  // namespace

WalkTeam::WalkTeam(comm::Group* ranks, std::vector<Sample>& samples)
    : ranks_(ranks), divides_samples_(ranks && std::ssize(samples) >= ranks->size()) {
  if (!divides_samples_) return;
  const auto start = [&](int rank) { return samples.begin() + std::ssize(samples) * rank / ranks->size(); };
  samples = std::vector(start(ranks->rank()), start(ranks->rank() + 1));
}

// The costliest first, each to the rank that would be done soonest. A rank factors a site's Hessian once.
void WalkTeam::assign(std::span<const Site> sites) {
  if (!ranks_) return;
  std::vector<std::pair<const Site*, const Value*>> weights;
  for (const Site& site : sites)
    for (const Value* weight : site.weights) weights.emplace_back(&site, weight);
  const auto cost_of = [](const Value* weight, bool factors) {
    const auto columns = static_cast<double>(weight->constant->columns());
    return columns * columns * (static_cast<double>(weight->constant->rows()) + (factors ? columns / 2 : 0));
  };
  std::ranges::stable_sort(weights, std::greater{}, [&](const auto& entry) { return cost_of(entry.second, true); });
  owners_.clear();
  std::vector<double> loads(ranks_->size());
  for (const auto& [site, weight] : weights) {
    std::vector<double> after = loads;
    for (int rank = 0; double& load : after) {
      const auto is_there = [&](const Value* other) { return owners_.contains(other) && owners_.at(other) == rank; };
      load += cost_of(weight, std::ranges::none_of(site->weights, is_there));
      ++rank;
    }
    const int owner = owners_[weight] = static_cast<int>(std::ranges::min_element(after) - after.begin());
    loads[owner] = after[owner];
  }
}

bool WalkTeam::owns_any_of(const Site& site) const {
  return std::ranges::any_of(site.weights, [&](const Value* weight) { return owns(weight); });
}

void WalkTeam::pool(std::vector<TapStatistics>& all) const {
  for (TapStatistics& statistics : divides_samples_ ? std::span(all) : std::span<TapStatistics>()) {
    const int64_t own_rows = statistics.rows;
    join_in_place(*ranks_, {&statistics.rows, DType::i64, {}}, comm::Reduction::sum);
    if (statistics.rows == 0) continue;
    const float share = static_cast<float>(own_rows) / static_cast<float>(statistics.rows);
    for (const Tensor& means : {statistics.hessian, statistics.drift, statistics.mean_sizes}) {
      for (float& mean : means.values<float>()) mean = own_rows ? mean * share : 0;  // an idle expert's are NaN
      join_in_place(*ranks_, TensorView(means), comm::Reduction::sum);
    }
    join_in_place(*ranks_, TensorView(statistics.peaks), comm::Reduction::max);
  }
}

void WalkTeam::finish(std::span<const Site> sites, const Mix& mix, std::vector<Replacement>& done, size_t first) const {
  if (!ranks_) return;
  std::vector<Tensor> tensors;
  for (const Site& site : sites) {
    for (const Value* weight : site.weights) {
      std::vector<Tensor> own;
      if (owns(weight))
        own = tensors_to_store(*std::ranges::find(std::span(done).subspan(first), weight, &Replacement::weight));
      std::ranges::move(ranks_->share(own, owners_.at(weight)), std::back_inserter(tensors));
    }
  }
  done.resize(first);
  std::ranges::move(stored_replacements(sites, mix, tensors), std::back_inserter(done));
}

std::optional<std::vector<Tensor>> WalkTeam::from_first_rank(std::optional<std::vector<Tensor>> stored) const {
  if (!ranks_) return stored;
  if (ranks_->share(stored ? "stored" : "").empty()) return std::nullopt;
  return ranks_->share(stored.value_or(std::vector<Tensor>()));
}

void call_helpers(const SiteWalk& walk, std::span<const Mix> mixes) {
  Json order{
      {"corrects_drift", walk.recipe.corrects_drift}, {"samples", walk.samples.size()}, {"mixes", Json::array()}};
  for (const Mix& mix : mixes) {
    Json& types = order["mixes"].emplace_back(Json::array());
    for (const Value* weight : weights_of(walk.model)) types.push_back(mix.at(weight).text());
  }
  walk.compute.ranks->share(json_text(order));
  for (const Sample& sample : walk.samples) walk.compute.ranks->share(sample);
}

void dismiss_helpers(comm::Group& ranks) { ranks.share(""); }

void help_with_walks(const SitedModel& model, Recipe recipe, Compute compute) {
  for (std::string text; !(text = compute.ranks->share("")).empty();) {
    const Json order = Json::parse(text);
    recipe.corrects_drift = order["corrects_drift"];
    std::vector<Mix> mixes;
    for (const Json& types : order["mixes"]) {
      Mix& mix = mixes.emplace_back();
      for (size_t index = 0; const Value* weight : weights_of(model))
        mix[weight] = Encoding::parse(types[index++].get<std::string>());
    }
    std::vector<Sample> samples(order["samples"].get<size_t>());
    for (Sample& sample : samples) sample = compute.ranks->share(sample);
    round_sites({model, std::move(samples), recipe, compute, "Helping rank 0"}, mixes,
                [](size_t, const Replacement&) {});
  }
}

}  // namespace planish
