#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>
#include <vector>

namespace planish {

/// What a name in tokenizer.ggml.pre stands for.
struct WordSplitting {
  /// planish writes the first.
  std::vector<std::string_view> names;
  /// Each cuts the pieces that those before it left.
  std::vector<const char*> patterns;
  /// A word that is a token stays whole, and a text starts with BOS unless the file says otherwise.
  bool like_llama3 = false;

  /// As the "pre_tokenizer" of a tokenizer.json, without its last step, which spells the bytes.
  nlohmann::json steps() const;
};

const std::vector<WordSplitting>& word_splittings();
/// Null for a name that planish does not know.
const WordSplitting* find_word_splitting(std::string_view name);

}  // namespace planish
