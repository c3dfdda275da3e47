#pragma once

#include <map>

#include "quant/sites.h"
#include "quant/work_folder.h"

namespace planish {

/// An encoding for each weight of each site.
using Mix = std::map<const Value*, Encoding>;

/// For files in a WorkFolder.
std::string name_of_mix(const SitedModel& model, const Mix& mix);

struct SiteWalk {
  const SitedModel& model;
  /// There may be none.
  std::vector<Sample> samples;
  const Recipe& recipe;
  Compute compute;
  std::string label;
  /// May be null.
  const WorkFolder* folder = nullptr;
};

/// Takes the samples through the model once, and rounds its weights to each of the mixes, block by block. What a mix
/// gets does not depend on the others, nor on whether the folder held some of it.
void round_sites(SiteWalk walk, std::span<const Mix> mixes,
                 const std::function<void(size_t mix, const Replacement&)>& visit);

}  // namespace planish
