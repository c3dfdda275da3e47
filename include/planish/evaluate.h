#pragma once

#include <optional>
#include <string>
#include <vector>

#include "planish/model.h"

namespace planish {

struct Estimate {
  double value = 0;
  double standard_error = 0;
};

struct Scores {
  std::string model;
  Estimate perplexity;
  Estimate accuracy;  ///< The share of next tokens that were the model's first choice.
  /// Against the reference, if there is one: KL divergence in nats, and the share of equal first choices.
  std::optional<Estimate> kl;
  std::optional<Estimate> top1_agreement;
  int64_t count = 0;  ///< Scored tokens.
};

struct EvaluateOptions {
  /// A text file or JSON Lines. Empty for the built-in held-out text.
  std::string data;
  std::string reference;
  /// The length of a window. 0 for 512, or the models' context if that is shorter.
  int64_t context = 0;
  int64_t skip = 0;   ///< Positions left unscored at the start of each window.
  int64_t limit = 0;  ///< The number of windows; 0 for all.
  RuntimeOptions runtime;
};

struct Evaluation {
  std::string data;
  int64_t context = 0;
  int64_t windows = 0;
  std::vector<Scores> results;
  std::string backend;
};

/// Scores language models that share a tokenizer on the same tokens.
PLANISH_API Evaluation evaluate(const std::vector<std::string>& models, const EvaluateOptions& options = {});

}  // namespace planish
