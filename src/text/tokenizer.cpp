#include "text/tokenizer.h"

#include <algorithm>

#include "base/error.h"
#include "text/tokenizer_parts.h"
#include "text/unicode.h"

namespace planish {
namespace {

constexpr size_t kMaxTextBytes = 1'000'000'000;

}  // namespace

Tokenizer::Parts::Parts(const TokenizerFiles& files, TokenizerJson& json, const TokenizerConfig& config)
    : model(make_word_model(json)),
      normalizer(json.root["normalizer"]),
      pre_tokenizer(json.root["pre_tokenizer"]),
      post_processor(json.root["post_processor"]),
      decoder(json.root["decoder"]),
      added(config.added_tokens, model->vocabulary(), normalizer),
      chat(files.origin, config.chat_templates, config.named_tokens),
      longest_input(config.longest_input) {
  if (config.named_tokens.contains("bos_token")) bos = find(config.named_tokens.at("bos_token"));
  if (config.named_tokens.contains("eos_token")) eos = find(config.named_tokens.at("eos_token"));
}

std::optional<std::string_view> Tokenizer::Parts::token(TokenId id, bool skip_special) const {
  const AddedTokens::Entry* entry = added.entry(id);
  if (entry == nullptr) return model->vocabulary().token(id);
  if (skip_special && entry->token.special) return std::nullopt;
  return entry->text;
}

std::optional<TokenId> Tokenizer::Parts::find(std::string_view token) const {
  const std::optional<TokenId> id = added.find(token);
  return id ? id : model->vocabulary().find(token);
}

Tokenizer::Tokenizer(const TokenizerFiles& files, std::optional<int64_t> bos, std::optional<int64_t> eos) {
  TokenizerJson json = TokenizerJson::parse(files.tokenizer_json, tokenizer_file_name(files, "tokenizer.json"));
  const auto parts = std::make_shared<Parts>(files, json, TokenizerConfig(files, json.root["added_tokens"]));
  const auto stand_in = [&](std::optional<TokenId>& named, std::optional<int64_t> id) {
    if (!named && id && *id >= 0 && *id <= kMaxTokenId && parts->token(*id, false)) named = *id;
  };
  stand_in(parts->bos, bos);
  stand_in(parts->eos, eos);
  parts_ = parts;
}

std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  if (add_special_tokens) return encode_texts(text, std::nullopt).ids;
  if (text.size() > kMaxTextBytes)
    fail("The text has {} bytes, and the tokenizer takes at most {} at once. Pass it in parts.", text.size(),
         kMaxTextBytes);
  require_utf8(text, "The text");
  const Parts& parts = *parts_;
  std::vector<TokenId> ids;

  const PieceSink encode_word = [&](Piece word) {
    check_interrupt();
    parts.model->encode(word.text, ids);
  };
  const PieceSink encode_normalized = [&](Piece piece) { parts.pre_tokenizer.split(piece, encode_word); };
  parts.added.split({text, true}, false, ids, [&](Piece piece) {
    std::string storage;
    parts.added.split(parts.normalizer.apply(piece, storage), true, ids, encode_normalized);
  });
  return ids;
}

EncodedText Tokenizer::encode_texts(std::string_view first, std::optional<std::string_view> second,
                                    std::optional<int64_t> longest) const {
  std::vector<std::vector<TokenId>> texts;
  texts.push_back(encode(first, false));
  if (second) texts.push_back(encode(*second, false));
  EncodedText joined = parts_->post_processor.join(texts);
  if (!longest || std::ssize(joined.ids) <= *longest) return joined;
  const auto [shorter, longer] = std::ranges::minmax_element(texts, {}, &std::vector<TokenId>::size);
  const int64_t other = second ? std::ssize(*shorter) : 0;
  const int64_t room = std::max<int64_t>(*longest - (std::ssize(joined.ids) - std::ssize(*longer) - other), 0);
  shorter->resize(second ? std::min(other, room / 2) : room);
  longer->resize(room - std::min(other, room / 2));
  return parts_->post_processor.join(texts);
}

std::optional<int64_t> Tokenizer::longest_input() const { return parts_->longest_input; }

std::string Tokenizer::decode(std::span<const TokenId> ids, bool skip_special_tokens) const {
  TextDecoder decoder = parts_->decoder;
  std::string text;
  for (const TokenId id : ids)
    if (const auto token = parts_->token(id, skip_special_tokens)) text += decoder.push(*token);
  return text += decoder.release(Hold::nothing);
}

int64_t Tokenizer::size() const { return std::max(parts_->model->vocabulary().id_limit(), parts_->added.id_limit()); }
bool Tokenizer::has_token(TokenId id) const { return parts_->token(id, false).has_value(); }
std::optional<TokenId> Tokenizer::find(std::string_view token) const { return parts_->find(token); }
std::optional<TokenId> Tokenizer::bos() const { return parts_->bos; }
std::optional<TokenId> Tokenizer::eos() const { return parts_->eos; }
bool Tokenizer::has_chat_template() const { return parts_->chat.exists(); }

std::string Tokenizer::render_chat(const std::vector<ChatMessage>& messages, const ChatOptions& options) const {
  return parts_->chat.render(messages, options);
}

std::vector<TokenId> Tokenizer::encode_chat(const std::vector<ChatMessage>& messages,
                                            const ChatOptions& options) const {
  return encode(render_chat(messages, options), false);
}

}  // namespace planish
