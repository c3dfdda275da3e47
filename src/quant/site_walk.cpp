#include "quant/site_walk.h"

#include "base/error.h"
#include "formats/checksum.h"
#include "ops/convolution.h"
#include "ops/layers.h"
#include "quant/site_rounding.h"
#include "quant/stored_replacements.h"
#include "quant/walk_team.h"

namespace planish {
namespace {

// Going through a block again costs less than storing the samples after each.
constexpr double kSecondsBetweenCuts = 120;

// A convolution's weights say little of its work: a network's stages cost about alike, on ever smaller images.
uint64_t work_in(const Block& block) {
  constexpr uint64_t kConvWork = 1 << 20;
  uint64_t count = 0;
  for (const Node* node : block.weighted_nodes)
    count += node->op.as<Conv>() ? kConvWork : node->op.as<Linear>() ? weight_of(*node)->constant->size() : 0;
  return count;
}

class SiteWalker {
 public:
  SiteWalker(SiteWalk& job, std::span<const Mix> mixes)
      : job_(job),
        blocks_(job.model.blocks),
        team_(job.compute.ranks, job.samples),
        corrects_(job.recipe.corrects_drift && !job.samples.empty()),
        sample_count_(job.samples.size()),
        exact_(job.model.graph, job.samples, job.compute),
        progress_(job.label, total_work(mixes.size())) {
    for (const Mix& mix : mixes) {
      targets_.push_back({mix, name_of_mix(job.model, mix), {job.model.graph, job.samples, job.compute}});
      cut_name_ += targets_.back().name;
    }
    cut_name_ = "cut-" + checksum_text(cut_name_);
    job.samples.clear();
  }

  void run(const std::function<void(size_t, const Replacement&)>& visit) {
    const size_t resumed = jump_to_saved_cut();
    Stopwatch since_cut;
    for (size_t index = 0; index < blocks_.size(); ++index) {
      const std::span<const Site> sites = job_.model.sites_in(index);
      std::vector<Target*> open;
      for (Target& target : targets_) {
        target.first_of_block = target.done.size();
        if (!load_block(target, index)) open.push_back(&target);
      }
      if (index >= resumed) {
        corrects_ ? round_with_corrections(index, sites, open) : round_together(index, sites, open);
      } else {
        PLANISH_CHECK(open.empty());
      }
      for (Target* target : open) save_block(*target, index);
      for (size_t mix = 0; Target & target : targets_) {
        for (const Replacement& replacement : std::span(target.done).subspan(target.first_of_block))
          visit(mix, replacement);
        if (!corrects_) target.done.clear();
        ++mix;
      }
      if (since_cut.seconds() > kSecondsBetweenCuts && index >= resumed && !blocks_[index].is_last) {
        save_cut(index + 1);
        since_cut = {};
      }
    }
    if (job_.folder) job_.folder->remove(cut_name_);
  }

 private:
  struct Target {
    const Mix& mix;
    std::string name;
    BlockWalk drifted;
    std::vector<Replacement> done{};
    size_t first_of_block = 0;

    bool has_codebooks(const Site& site) const {
      return std::ranges::any_of(site.weights, [&](const Value* weight) { return mix.at(weight).is_overlap(); });
    }
    void round(const Site& site, const SiteRounding& rounding, const WalkTeam& team) {
      for (const Value* weight : site.weights)
        if (team.owns(weight)) done.push_back(rounding.round(*weight, mix.at(weight)));
    }
  };

  // The head is not run, and rounding costs about as much as a few samples.
  static uint64_t pass_work(const Block& block) { return block.is_last ? 0 : work_in(block); }
  static uint64_t rounding_work(const Block& block) { return 4 * work_in(block); }
  uint64_t work_of(const Block& block, size_t mixes) const {
    return pass_work(block) * sample_count_ * (1 + (corrects_ ? mixes : 0)) + mixes * rounding_work(block);
  }
  uint64_t total_work(size_t mixes) const {
    uint64_t total = 0;
    for (const Block& block : blocks_) total += work_of(block, mixes);
    return total;
  }

  bool measures_sizes() const { return job_.recipe.scaling > Recipe::Scaling::balanced; }

  void round_together(size_t index, std::span<const Site> sites, const std::vector<Target*>& open) {
    BlockWalk::Pass pass{.measures_sizes = measures_sizes()};
    for (const Site& site : sites)
      if (site.input && !open.empty()) pass.taps.push_back({site.input});
    std::vector<TapStatistics> all = exact_.run(blocks_[index], pass, progress_, pass_work(blocks_[index]));
    team_.pool(all);
    team_.assign(sites);
    for (auto next = all.begin(); const Site& site : open.empty() ? sites.first(0) : sites) {
      TapStatistics statistics = site.input ? std::move(*next++) : TapStatistics{};
      if (!team_.owns_any_of(site)) continue;
      std::array<std::vector<Target*>, 2> by_kind;
      for (Target* target : open) by_kind.at(target->has_codebooks(site)).push_back(target);
      for (const bool has_codebooks : {false, true}) {
        if (by_kind.at(has_codebooks).empty()) continue;
        TapStatistics own = has_codebooks || by_kind[1].empty() ? std::exchange(statistics, {}) : statistics;
        if (statistics.hessian.size()) own.hessian = TensorView(statistics.hessian).copy();
        const SiteRounding rounding(site, std::move(own), has_codebooks, job_.recipe, job_.compute.threads);
        for (Target* target : by_kind.at(has_codebooks)) target->round(site, rounding, team_);
      }
    }
    for (Target* target : open) team_.finish(sites, target->mix, target->done, target->first_of_block);
    progress_.advance(targets_.size() * rounding_work(blocks_[index]));
  }

  void round_stage(std::span<const Site> sites, std::vector<TapStatistics> all, Target& target) {
    team_.pool(all);
    team_.assign(sites);
    const size_t first = target.done.size();
    for (auto next = all.begin(); const Site& site : sites) {
      TapStatistics statistics = site.input ? std::move(*next++) : TapStatistics{};
      if (team_.owns_any_of(site))
        target.round(
            site,
            SiteRounding(site, std::move(statistics), target.has_codebooks(site), job_.recipe, job_.compute.threads),
            team_);
    }
    team_.finish(sites, target.mix, target.done, first);
  }

  // Each stage of a block sees the rounded weights of those before it.
  void round_with_corrections(size_t index, std::span<const Site> sites, const std::vector<Target*>& open) {
    const Block& block = blocks_[index];
    BlockWalk::Pass anchoring;
    int stages = 0;
    for (const Site& site : open.empty() ? sites.first(0) : sites) {
      if (site.anchor && !std::ranges::count(anchoring.kept, site.anchor)) anchoring.kept.push_back(site.anchor);
      stages = std::max(stages, site.stage + 1);
    }
    exact_.run(block, anchoring, progress_, pass_work(block));
    for (Target& target : targets_) {
      const auto change = [&](Graph& graph) { substitute(graph, target.done, job_.recipe); };
      for (int stage = 0; stage < stages && std::ranges::count(open, &target); ++stage) {
        BlockWalk::Pass pass{.measures_sizes = measures_sizes(), .exact = &exact_, .change = change, .moves_on = false};
        std::vector<Site> staged;
        std::ranges::copy_if(sites, std::back_inserter(staged), [&](const Site& site) { return site.stage == stage; });
        for (const Site& site : staged)
          if (site.input) pass.taps.push_back({site.input, site.anchor});
        round_stage(staged, target.drifted.run(block, pass, progress_, 0), target);
      }
      progress_.advance(rounding_work(block));
      target.drifted.run(block, {.change = change}, progress_, pass_work(block));
    }
  }

  static std::string step_name(const Target& target, size_t block) { return fmt::format("{}-{}", target.name, block); }

  bool load_block(Target& target, size_t index) const {
    const auto stored = team_.from_first_rank(job_.folder ? job_.folder->load(step_name(target, index)) : std::nullopt);
    if (stored) take_stored(target, index, *stored);
    return stored.has_value();
  }

  void save_block(Target& target, size_t index) const {
    if (job_.folder)
      take_stored(target, index,
                  job_.folder->save(step_name(target, index),
                                    tensors_to_store(job_.model.sites_in(index),
                                                     std::span(target.done).subspan(target.first_of_block))));
  }

  void take_stored(Target& target, size_t index, std::span<const Tensor> stored) const {
    target.done.resize(target.first_of_block);
    std::ranges::move(stored_replacements(job_.model.sites_in(index), target.mix, stored),
                      std::back_inserter(target.done));
  }

  // A cut holds all the samples, so ranks go through the finished blocks again instead.
  bool keeps_cuts() const { return job_.folder && !job_.compute.ranks; }

  void save_cut(size_t next_block) const {
    if (!keeps_cuts() || sample_count_ == 0) return;
    std::vector<Tensor> tensors = exact_.carried();
    for (const Target& target : corrects_ ? std::span(targets_) : std::span<const Target>())
      std::ranges::move(target.drifted.carried(), std::back_inserter(tensors));
    tensors.push_back(make_tensor(DType::u64, {}, std::vector<uint64_t>{next_block}));
    job_.folder->save(cut_name_, tensors);
  }

  // Gives the block that follows it.
  size_t jump_to_saved_cut() {
    const auto stored = keeps_cuts() ? job_.folder->load(cut_name_) : std::nullopt;
    if (!stored) return 0;
    const size_t next_block = stored->back().values<uint64_t>()[0];
    uint64_t skipped = 0;
    for (size_t index = 0; index < next_block; ++index) {
      for (const Target& target : targets_)
        if (!job_.folder->load(step_name(target, index))) return 0;
      skipped += work_of(blocks_[index], targets_.size());
    }
    exact_.jump_to(*stored);
    for (size_t first = 0; Target & target : corrects_ ? std::span(targets_) : std::span<Target>())
      target.drifted.jump_to(std::span(*stored).subspan(first += sample_count_));
    progress_.skip(skipped);
    return next_block;
  }

  SiteWalk& job_;
  const std::vector<Block>& blocks_;
  WalkTeam team_;
  bool corrects_;
  size_t sample_count_;
  BlockWalk exact_;
  Progress progress_;
  std::vector<Target> targets_;
  std::string cut_name_;
};

}  // namespace

std::string name_of_mix(const SitedModel& model, const Mix& mix) {
  std::string types;
  for (const Site& site : model.sites)
    for (const Value* weight : site.weights) types += mix.at(weight).text() + " ";
  return checksum_text(types);
}

void round_sites(SiteWalk walk, std::span<const Mix> mixes,
                 const std::function<void(size_t, const Replacement&)>& visit) {
  if (walk.compute.ranks && walk.compute.ranks->rank() == 0) call_helpers(walk, mixes);
  SiteWalker(walk, mixes).run(visit);
}

}  // namespace planish
