#pragma once

#include "quant/site_walk.h"

namespace planish {

/// Divides the work of round_sites() among ranks. Each takes some of the samples through a block, and then rounds some
/// of its weights. Without ranks, all is this process's.
class WalkTeam {
 public:
  /// Leaves only this rank's in `samples`. With fewer than there are ranks, each keeps them all.
  WalkTeam(comm::Group* ranks, std::vector<Sample>& samples);

  /// Shares out the weights of some sites, which are rounded before the next finish().
  void assign(std::span<const Site> sites);
  bool owns(const Value* weight) const { return !ranks_ || owners_.at(weight) == ranks_->rank(); }
  bool owns_any_of(const Site& site) const;
  /// Turns this rank's statistics into those of all.
  void pool(std::vector<TapStatistics>& all) const;
  /// `done` holds this rank's replacements for the sites from `first` on, and gets those of the others.
  void finish(std::span<const Site> sites, const Mix& mix, std::vector<Replacement>& done, size_t first) const;
  /// Only rank 0 has a WorkFolder.
  std::optional<std::vector<Tensor>> from_first_rank(std::optional<std::vector<Tensor>> stored) const;

 private:
  comm::Group* ranks_;
  bool divides_samples_;
  std::map<const Value*, int> owners_;
};

/// On rank 0: has the others join the walk that it is about to make.
void call_helpers(const SiteWalk& walk, std::span<const Mix> mixes);
/// On rank 0, when there will be no further walk.
void dismiss_helpers(comm::Group& ranks);
/// On the other ranks: takes part in each walk until then.
void help_with_walks(const SitedModel& model, Recipe recipe, Compute compute);

}  // namespace planish
