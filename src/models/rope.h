#pragma once

#include <vector>

#include "models/config.h"
#include "ops/builder.h"

namespace planish {

struct RopeSpec {
  std::vector<float> frequencies;
  float scale = 1;
};

/// Reads the rotary settings in their older and newer layouts, and applies the scaling that they name.
/// `context` is the model's max_position_embeddings.
RopeSpec describe_rope(const Config& config, int64_t head_size, int64_t context);

/// What Rope takes, for i64 positions [batch, length].
Term rope_table(const RopeSpec& rope, Term positions);

}  // namespace planish
