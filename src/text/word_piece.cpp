#include "text/word_piece.h"

#include <algorithm>

#include "base/error.h"
#include "base/plain_text.h"
#include "text/unicode.h"

namespace planish {

WordPiece::WordPiece(const Spec& spec, Vocabulary vocabulary)
    : vocabulary_(std::move(vocabulary)),
      continuing_prefix_(spec["continuing_subword_prefix"].text_or("##")),
      max_characters_(static_cast<int64_t>(std::clamp(spec["max_input_chars_per_word"].number_or(100), 0.0, 1e18))) {
  if (!spec["vocab"].is_object()) spec["vocab"].reject("is missing or not an object");
  const std::string unknown = spec["unk_token"].text_or("[UNK]");
  const std::optional<TokenId> id = vocabulary_.find(unknown);
  if (!id) spec.reject(fmt::format("needs the token '{}', which is not in the vocabulary", unknown));
  unknown_ = *id;
  for (TokenId token = 0; token < vocabulary_.id_limit(); ++token)
    longest_token_ = std::max(longest_token_, vocabulary_.token(token).value_or("").size());
}

bool WordPiece::append_pieces(std::string_view word, std::vector<TokenId>& ids) const {
  std::string candidate;
  for (std::string_view prefix; !word.empty(); prefix = continuing_prefix_) {
    check_interrupt();
    candidate.assign(prefix).append(word.substr(0, longest_token_));
    std::optional<TokenId> id;
    // Tokens are whole characters, so a candidate that ends inside one is not found.
    for (; candidate.size() > prefix.size(); candidate.pop_back()) {
      id = vocabulary_.find(candidate);
      if (id) break;
    }
    if (!id) return false;
    ids.push_back(*id);
    word.remove_prefix(candidate.size() - prefix.size());
  }
  return true;
}

void WordPiece::encode(std::string_view word, std::vector<TokenId>& ids) const {
  const size_t before = ids.size();
  const auto characters = static_cast<int64_t>(character_count(word));
  if (characters <= max_characters_ && append_pieces(word, ids)) return;
  ids.resize(before);
  ids.push_back(unknown_);
}

}  // namespace planish
