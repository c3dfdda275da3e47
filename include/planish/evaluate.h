#pragma once

#include <optional>
#include <string>
#include <vector>

#include "planish/batch.h"
#include "planish/model.h"

namespace planish {

struct Estimate {
  double value = 0;
  double standard_error = 0;  ///< NaN where one value is all there is
};

struct Differences {
  int64_t compared = 0;
  int64_t differing = 0;
  std::string first;  ///< For people to read; empty if none differs.
};

/// A figure is absent where it does not apply to the model or the data.
struct Scores {
  std::string model;
  std::optional<Estimate> perplexity;
  /// The share of next tokens, or of labels, that were the model's first choice.
  std::optional<Estimate> accuracy;
  /// Against the reference, if there is one: KL divergence in nats, and the share of equal first choices.
  std::optional<Estimate> kl;
  std::optional<Estimate> top1_agreement;
  int64_t count = 0;  ///< Scored tokens or samples.
  /// The rank correlation with the labels, for a model that gives one number a sample.
  std::optional<Estimate> spearman;
  /// The length of an output's difference from the reference's, over the length of that. The worst output counts.
  std::optional<Estimate> relative_error;
  /// Against the reference: in the ids of texts, and in conversations as the chat template renders them. The other
  /// figures are on the reference's tokens.
  std::optional<Differences> token_differences;
  std::optional<Differences> template_differences;
  uint64_t bytes = 0;
  std::string precision;
};

struct EvaluateOptions {
  /// For a language model, a text file or JSON Lines, or empty for the built-in held-out text. For others also a
  /// table, a folder of images or an .npz file.
  std::string data;
  std::string reference;
  /// The length of a window. 0 for 512, or the models' context if that is shorter.
  int64_t context = 0;
  int64_t skip = 0;   ///< Positions left unscored at the start of each window.
  int64_t limit = 0;  ///< The number of windows or samples; 0 for all.
  RuntimeOptions runtime;
  BatchSource data_batches;  ///< In place of `data`.
  /// How images become inputs, as for --preprocess. By default what the models hold.
  std::string preprocess;
};

struct Evaluation {
  std::string data;
  int64_t context = 0;
  int64_t windows = 0;
  std::vector<Scores> results;
  std::string backend;
};

/// Scores models on the same tokens or samples.
PLANISH_API Evaluation evaluate(const std::vector<std::string>& models, const EvaluateOptions& options = {});

}  // namespace planish
