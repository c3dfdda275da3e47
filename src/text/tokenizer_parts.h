#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "text/added_tokens.h"
#include "text/chat_template.h"
#include "text/decoder.h"
#include "text/normalizer.h"
#include "text/post_processor.h"
#include "text/pre_tokenizer.h"
#include "text/tokenizer.h"
#include "text/tokenizer_config.h"
#include "text/word_model.h"

namespace planish {

struct Tokenizer::Parts {
  Parts(const TokenizerFiles& files, TokenizerJson& json, const TokenizerConfig& config);

  /// What the decoder is given for `id`, if anything.
  std::optional<std::string_view> token(TokenId id, bool skip_special) const;
  std::optional<TokenId> find(std::string_view token) const;
  /// `spans` receives the place of each token if the text has origins.
  void encode(Piece text, LocatedTokens& tokens) const;

  std::unique_ptr<const WordModel> model;
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  PostProcessor post_processor;
  TextDecoder decoder;
  AddedTokens added;
  ChatTemplate chat;
  std::optional<int64_t> longest_input;
  bool keeps_end;  ///< of a text that is too long
  std::optional<TokenId> bos;
  std::optional<TokenId> eos;
  std::optional<TokenId> mask;
};

}  // namespace planish
