#pragma once

#include <vector>

#include "models/config.h"
#include "ops/builder.h"

namespace planish {

/// What a RopeSpec was worked out from, for formats that store that instead.
struct RopeOrigin {
  enum class Scaling : uint8_t { none, linear, yarn, tuned_yarn, by_frequency };

  double theta = 0;
  std::vector<float> unscaled_frequencies;
  Scaling scaling = Scaling::none;
  double factor = 1;
  int64_t trained_context = 0;
};

struct RopeSpec {
  std::vector<float> frequencies;
  float scale = 1;
  /// If there are any, these serve a sequence of more than `short_length` tokens.
  std::vector<float> long_frequencies;
  int64_t short_length = 0;
  RopeOrigin origin;
};

struct RopeRules {
  double theta = 10000;  ///< Where the settings have none.
  /// Phi may turn only a part of each head, and scales with longrope, which it once called su and yarn.
  bool is_phi = false;
};

/// Reads the rotary settings in their older and newer layouts, and applies the scaling that they name.
/// `context` is the model's max_position_embeddings.
RopeSpec describe_rope(const Config& config, RopeRules rules, int64_t head_size, int64_t context);

/// The same for one object of settings.
RopeSpec rope_from(const Config& config, const Config& settings, const RopeRules& rules, int64_t head_size,
                   int64_t context);

/// What Rope takes, for i64 positions [batch, length].
Term rope_table(const RopeSpec& rope, Term positions);

}  // namespace planish
