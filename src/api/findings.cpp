#include "api/findings.h"

#include <cmath>
#include <numeric>
#include <set>

#include "base/error.h"
#include "text/unicode.h"

namespace planish {
namespace {

// Not those of Thai, Lao, Tibetan, Myanmar, Khmer or East Asia.
bool is_in_spaced_word(char32_t code) {
  static constexpr std::pair<char32_t, char32_t> kUnspaced[] = {{0x0E00, 0x109F},  {0x1780, 0x17FF}, {0x2E80, 0x9FFF},
                                                                {0xAC00, 0xD7FF},  {0xF900, 0xFAFF}, {0xFF66, 0xFFDC},
                                                                {0x20000, 0x3FFFF}};
  const bool is_unspaced =
      std::ranges::any_of(kUnspaced, [&](const auto& block) { return code >= block.first && code <= block.second; });
  return is_word_character(code) && code != '_' && !is_unspaced;
}

bool continues_word(std::string_view text, TextSpan before, TextSpan token) {
  if (token.start != before.end) return token.start < before.end;
  if (before.start == before.end) return true;  // only the mark that starts a word
  std::string_view left = text.substr(0, token.start);
  std::string_view right = text.substr(token.start, token.end - token.start);
  return !right.empty() && is_in_spaced_word(code_point(take_last_character(left))) &&
         is_in_spaced_word(code_point(take_first_character(right)));
}

}  // namespace

std::vector<double> softmax_scores(std::span<const float> logits) {
  const double highest = std::ranges::max(logits);
  std::vector<double> scores;
  for (const float logit : logits) scores.push_back(std::exp(logit - highest));
  const double sum = std::accumulate(scores.begin(), scores.end(), 0.0);
  for (double& score : scores) score /= sum;
  return scores;
}

std::vector<Finding> best_scores(const std::vector<double>& scores, int64_t top) {
  std::vector<int64_t> ids(scores.size());
  std::iota(ids.begin(), ids.end(), 0);
  std::vector<Finding> best(std::min(top, std::ssize(ids)));
  std::ranges::partial_sort(ids, ids.begin() + std::ssize(best), {},
                            [&](int64_t id) { return std::pair{-scores[id], id}; });
  for (size_t rank = 0; rank < best.size(); ++rank) best[rank] = {.score = scores[ids[rank]], .id = ids[rank]};
  return best;
}

std::vector<Finding> best_labels(std::span<const float> logits, const HeadFacts& head, int64_t top) {
  if (logits.empty() || logits.size() != head.labels.size())
    fail("the model gives {} scores and names {} labels. Check its config.json.", logits.size(), head.labels.size());
  std::vector<double> scores(logits.begin(), logits.end());
  if (head.scoring == "softmax") scores = softmax_scores(logits);
  if (head.scoring == "sigmoid")
    for (double& score : scores) score = 1 / (1 + std::exp(-score));
  std::vector<Finding> best = best_scores(scores, top);
  for (Finding& finding : best) finding.label = head.labels[finding.id];
  return best;
}

std::vector<TextSpan> words_of_tokens(std::string_view text, std::span<const TextSpan> tokens) {
  std::vector<TextSpan> words;
  for (size_t end = 0; end < tokens.size();) {
    TextSpan word = tokens[end++];
    for (; end < tokens.size() && continues_word(text, tokens[end - 1], tokens[end]); ++end)
      word.end = std::max(word.end, tokens[end].end);
    words.resize(end, word);
  }
  return words;
}

std::vector<Finding> entities_of(std::span<const Finding> tags, std::span<const TextSpan> words) {
  std::vector<Finding> entities;
  int joined = 0;  // words in the last entity, while more may follow
  for (size_t at = 0; at < tags.size(); ++at) {
    if (words[at].start == words[at].end || (at > 0 && words[at] == words[at - 1])) continue;
    const std::string& tag = tags[at].label;
    const bool has_role = tag.size() > 2 && tag[1] == '-' && std::string_view("BIESLU").find(tag[0]) != tag.npos;
    const char role = has_role ? tag[0] : 'I';
    const std::string label = tag.substr(has_role ? 2 : 0);
    if (role == 'B' || role == 'S' || role == 'U' || (joined > 0 && entities.back().label != label)) joined = 0;
    if (tag == "O") continue;
    if (joined == 0) entities.push_back({.label = label, .start = static_cast<int64_t>(words[at].start)});
    Finding& entity = entities.back();
    entity.end = static_cast<int64_t>(words[at].end);
    entity.score += (tags[at].score - entity.score) / ++joined;
    if (role != 'B' && role != 'I') joined = 0;
  }
  return entities;
}

std::vector<Finding> best_answers(std::span<const double> first, std::span<const double> last,
                                  std::span<const TextSpan> words, int64_t top) {
  constexpr size_t kLongestAnswer = 30;  // in tokens, as in SQuAD's scripts
  std::vector<Finding> answers;
  for (size_t start = 0; start < words.size(); ++start)
    for (size_t end = start; end < std::min(words.size(), start + kLongestAnswer); ++end)
      if (words[start].start < words[end].end)
        answers.push_back({.score = first[start] * last[end],
                           .start = static_cast<int64_t>(words[start].start),
                           .end = static_cast<int64_t>(words[end].end)});
  keep_best_places(answers, top);
  return answers;
}

void keep_best_places(std::vector<Finding>& findings, int64_t top) {
  std::ranges::stable_sort(findings, std::greater{}, &Finding::score);
  std::set<std::pair<int64_t, int64_t>> places;
  std::vector<Finding> best;
  for (Finding& finding : findings)
    if (std::ssize(best) < top && places.emplace(finding.start, finding.end).second) best.push_back(std::move(finding));
  findings = std::move(best);
}

}  // namespace planish
