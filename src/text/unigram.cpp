#include "text/unigram.h"

#include <algorithm>
#include <bit>

#include "base/error.h"
#include "base/plain_text.h"
#include "text/unicode.h"

namespace planish {
namespace {

// A character without a piece scores this much below the worst piece.
constexpr double kUnknownPenalty = 10;

/// FNV-1a.
struct PrefixHash {
  uint64_t state = 0xCBF29CE484222325;

  size_t add(char byte, size_t slots) {
    state = (state ^ static_cast<uint8_t>(byte)) * 0x100000001B3;
    return (state ^ (state >> 32)) & (slots - 1);
  }
};

}  // namespace

Unigram::Unigram(const Spec& spec, Vocabulary vocabulary, std::vector<double> scores)
    : spec_(spec),
      vocabulary_(std::move(vocabulary)),
      scores_(std::move(scores)),
      starts_(std::bit_ceil(32 * scores_.size() + 1024)),
      byte_fallback_(spec["byte_fallback"].flag_or(false)) {
  if (scores_.empty() || std::ssize(scores_) != vocabulary_.id_limit())
    spec["vocab"].reject("is not a list of pieces and their scores");
  if (spec.has("unk_id")) unknown_ = spec["unk_id"].index();
  if (unknown_ >= vocabulary_.id_limit()) spec["unk_id"].reject("is not in the vocabulary");
  unknown_score_ = std::ranges::min(scores_) - kUnknownPenalty;
  for (TokenId id = 0; id < vocabulary_.id_limit(); ++id) {
    const std::string_view piece = vocabulary_.token(id).value_or("");
    if (piece.size() > kMaxPieceBytes) spec["vocab"].reject(fmt::format("has a piece over {} bytes", kMaxPieceBytes));
    PrefixHash hash;
    for (const char byte : piece) starts_[hash.add(byte, starts_.size())] = true;
  }
}

std::vector<Unigram::Step> Unigram::best_steps(std::string_view word) const {
  std::vector<Step> best(word.size() + 1);
  for (std::string_view rest = word; !rest.empty();) {
    check_interrupt();
    const size_t start = word.size() - rest.size();
    const size_t character = take_first_character(rest).size();
    const auto offer = [&](size_t length, TokenId id, double score) {
      Step& end = best[start + length];
      score += best[start].score;
      if (end.length == 0 || score > end.score) end = {score, static_cast<uint32_t>(length), id};
    };
    bool is_known = false;
    PrefixHash hash;
    for (size_t length = 1; length <= std::min(word.size() - start, kMaxPieceBytes); ++length) {
      if (!starts_[hash.add(word[start + length - 1], starts_.size())]) break;
      if (start + length < word.size() && is_continuation_byte(word[start + length])) continue;
      if (const std::optional<TokenId> id = vocabulary_.find(word.substr(start, length))) {
        offer(length, *id, scores_[*id]);
        is_known = is_known || length == character;
      }
    }
    if (!is_known) offer(character, unknown_, unknown_score_);
  }
  return best;
}

// Like encode(), it appends from the end.
void Unigram::append_unknown(std::string_view run, std::vector<TokenId>& ids) const {
  if (const std::optional<TokenId> id = vocabulary_.find(run)) return ids.push_back(*id);
  const size_t before = ids.size();
  for (auto byte = run.rbegin(); byte_fallback_ && byte != run.rend(); ++byte)
    if (const auto id = vocabulary_.find(fmt::format("<0x{:02X}>", static_cast<uint8_t>(*byte)))) ids.push_back(*id);
  if (ids.size() == before + run.size()) return;
  if (unknown_ < 0) spec_["unk_id"].reject("is missing, and the text has a character that the vocabulary lacks");
  ids.resize(before);
  ids.push_back(unknown_);
}

void Unigram::encode(std::string_view word, std::vector<TokenId>& ids) const {
  const std::vector<Step> best = best_steps(word);
  const auto before = std::ssize(ids);
  for (size_t at = word.size(); at > 0;) {
    const size_t end = at;
    while (at > 0 && best[at].id == unknown_) at -= best[at].length;
    if (at < end) {
      append_unknown(word.substr(at, end - at), ids);
    } else {
      ids.push_back(best[at].id);
      at -= best[at].length;
    }
  }
  std::reverse(ids.begin() + before, ids.end());
}

}  // namespace planish
