#pragma once

#include <span>

#include "models/head.h"
#include "planish/task.h"
#include "text/tokenizer.h"

// What logits say, read as transformers' pipelines read them. Places are in bytes here, and no texts are set.

namespace planish {

std::vector<double> softmax_scores(std::span<const float> logits);

/// The `top` highest, with their places as ids.
std::vector<Finding> best_scores(const std::vector<double>& scores, int64_t top);

std::vector<Finding> best_labels(std::span<const float> logits, const HeadFacts& head, int64_t top);

/// For each token, the whole word that it is part of. In scripts that have no spaces, a token is a word.
std::vector<TextSpan> words_of_tokens(std::string_view text, std::span<const TextSpan> tokens);

/// Joins words into entities. `tags` has each token's best label, and a word takes that of its first token.
std::vector<Finding> entities_of(std::span<const Finding> tags, std::span<const TextSpan> words);

/// The likeliest runs of words, from each token's chance of being the first and of being the last.
std::vector<Finding> best_answers(std::span<const double> first, std::span<const double> last,
                                  std::span<const TextSpan> words, int64_t top);

/// Leaves the `top` best, and of those with the same place only one.
void keep_best_places(std::vector<Finding>& findings, int64_t top);

}  // namespace planish
