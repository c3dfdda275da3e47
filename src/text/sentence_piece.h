#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace planish {

/// What a tokenizer needs of a SentencePiece model file.
struct SentencePieceModel {
  struct Entry {
    std::string text;
    float score = 0;
    bool is_control = false;
  };

  std::vector<Entry> pieces;
  std::string character_map;
  bool is_unigram = true;

  /// `file` names it in messages.
  static SentencePieceModel parse(std::string_view bytes, const std::string& file);
};

}  // namespace planish
