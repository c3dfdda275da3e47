#pragma once

#include "api/quantize_plan.h"

namespace planish {

/// What a plan will take.
struct QuantizeCosts {
  /// The time is rough, and comes from a short trial.
  QuantizeCosts(const QuantizePlan& plan, Engine& source, const QuantizeSettings& settings);

  /// Whether finished weights wait on disk, in the user's work folder or a temporary one.
  bool uses_work_folder;
  uint64_t memory_bytes;
  /// With the outputs.
  uint64_t disk_bytes;
  double seconds;
};

}  // namespace planish
