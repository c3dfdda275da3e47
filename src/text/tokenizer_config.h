#pragma once

#include <map>
#include <string>
#include <vector>

#include "text/added_tokens.h"
#include "text/spec.h"
#include "text/tokenizer.h"

namespace planish {

/// What transformers adds to a tokenizer.json from the files beside it.
struct TokenizerConfig {
  /// `added` are the added tokens of tokenizer.json.
  TokenizerConfig(const TokenizerFiles& files, const Spec& added);

  /// From all the files, in the order in which they are added.
  std::vector<AddedToken> added_tokens;
  /// "bos_token" and the like.
  std::map<std::string, std::string> named_tokens;
  /// Sources by name; a lone template is called "default".
  std::map<std::string, std::string> chat_templates;
  std::optional<int64_t> longest_input;
};

/// How a message names one of the files.
std::string tokenizer_file_name(const TokenizerFiles& files, std::string_view name);

}  // namespace planish
