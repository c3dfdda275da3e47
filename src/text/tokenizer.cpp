#include "text/tokenizer.h"

#include <algorithm>

#include "base/error.h"
#include "text/tokenizer_parts.h"
#include "text/unicode.h"

namespace planish {
namespace {

constexpr size_t kMaxTextBytes = 1'000'000'000;
// Each byte then has an origin of 16 bytes, in several copies.
constexpr size_t kMaxLocatedBytes = 10'000'000;

void check_text(std::string_view text, size_t limit) {
  if (text.size() > limit)
    fail("The text has {} bytes, and the tokenizer takes at most {} at once. Pass it in parts.", text.size(), limit);
  require_utf8(text, "The text");
}

// How much of `rest` a token spells. An unknown one reaches to where the next can start.
size_t spelled_length(std::string_view rest, std::string_view token, std::string_view next) {
  constexpr size_t kLongestUnknown = 4096;
  if (rest.starts_with(token)) return token.size();
  if (token.starts_with("##") && rest.starts_with(token.substr(2))) return token.size() - 2;
  if (token.size() == 6 && token.starts_with("<0x")) return 1;
  const size_t found = rest.substr(0, kLongestUnknown).find(next, 1);
  return found != std::string_view::npos ? found : utf8_prefix(rest).length;
}

// Gives spans to the tokens that lack them, which are those of `word`.
void locate_in_word(Piece word, const Vocabulary& vocabulary, LocatedTokens& tokens) {
  const auto text_of = [&](size_t index) { return vocabulary.token(tokens.ids[index]).value_or(""); };
  for (size_t at = 0, index = tokens.spans.size(); index < tokens.ids.size(); ++index) {
    const size_t start = std::min(at, word.text.size() - 1);
    const std::string_view rest = word.text.substr(start);
    const bool is_last = index + 1 == tokens.ids.size();
    const size_t length = is_last ? rest.size() : spelled_length(rest, text_of(index), text_of(index + 1));
    at = start + std::max<size_t>(length, 1);
    tokens.spans.push_back(word.slice(start, at).origin());
  }
}

bool truncates_on_the_left(const TokenizerFiles& files, const Spec& truncation) {
  const Spec config = Spec::parse(files.tokenizer_config_json, tokenizer_file_name(files, "tokenizer_config.json"));
  return to_lower(config["truncation_side"].text_or(truncation["direction"].text_or(""))) == "left";
}

}  // namespace

Tokenizer::Parts::Parts(const TokenizerFiles& files, TokenizerJson& json, const TokenizerConfig& config)
    : model(make_word_model(json)),
      normalizer(json.root["normalizer"]),
      pre_tokenizer(json.root["pre_tokenizer"]),
      post_processor(json.root["post_processor"]),
      decoder(json.root["decoder"]),
      added(config.added_tokens, model->vocabulary(), normalizer),
      chat(files.origin, config.chat_templates, config.named_tokens),
      longest_input(config.longest_input),
      keeps_end(truncates_on_the_left(files, json.root["truncation"])) {
  if (config.named_tokens.contains("bos_token")) bos = find(config.named_tokens.at("bos_token"));
  if (config.named_tokens.contains("eos_token")) eos = find(config.named_tokens.at("eos_token"));
  mask = find("[MASK]") ? find("[MASK]") : find("<mask>");
  if (config.named_tokens.contains("mask_token")) mask = find(config.named_tokens.at("mask_token"));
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

void Tokenizer::Parts::encode(Piece text, LocatedTokens& tokens) const {
  const PieceSink encode_word = [&](Piece word) {
    check_interrupt();
    model->encode(word.text, tokens.ids);
    if (word.origins) locate_in_word(word, model->vocabulary(), tokens);
  };
  const PieceSink encode_normalized = [&](Piece piece) { pre_tokenizer.split(piece, encode_word); };
  const std::function<void(TokenId, Piece)> add = [&](TokenId id, Piece piece) {
    tokens.ids.push_back(id);
    if (piece.origins) tokens.spans.push_back(piece.origin());
  };
  added.split(text, false, add, [&](Piece piece) {
    PieceStorage storage;
    added.split(normalizer.apply(piece, storage), true, add, encode_normalized);
  });
}

std::vector<TokenId> Tokenizer::encode(std::string_view text, bool add_special_tokens) const {
  check_text(text, kMaxTextBytes);
  LocatedTokens tokens;
  parts_->encode({text, true}, tokens);
  return add_special_tokens ? join({&tokens.ids, 1}).ids : std::move(tokens.ids);
}

LocatedTokens Tokenizer::encode_located(std::string_view text) const {
  check_text(text, kMaxLocatedBytes);
  std::vector<TextSpan> origins;
  for (std::string_view rest = text; !rest.empty();) {
    const size_t end = origins.size() + take_first_cluster(rest).size();
    origins.resize(end, {origins.size(), end});
  }
  LocatedTokens tokens;
  parts_->encode({text, true, origins.data()}, tokens);
  for (TextSpan& span : tokens.spans)
    span.start = span.end - trim_start(text.substr(span.start, span.end - span.start)).size();
  return tokens;
}

EncodedText Tokenizer::join(std::span<const std::vector<TokenId>> texts) const {
  return parts_->post_processor.join(texts);
}

EncodedText Tokenizer::encode_texts(std::string_view first, std::optional<std::string_view> second,
                                    std::optional<int64_t> longest) const {
  std::vector<std::vector<TokenId>> texts;
  const auto add = [&](std::string_view text) {
    check_text(text, kMaxTextBytes);
    texts.push_back(encode(rules_.lowers ? to_lower(text) : text, false));
  };
  add(rules_.prefix + std::string(first));
  if (second) add(*second);
  EncodedText joined = parts_->post_processor.join(texts);
  if (!longest || std::ssize(joined.ids) <= *longest) return joined;
  const auto [shorter, longer] = std::ranges::minmax_element(texts, {}, &std::vector<TokenId>::size);
  const int64_t other = second ? std::ssize(*shorter) : 0;
  const int64_t room = std::max<int64_t>(*longest - (std::ssize(joined.ids) - std::ssize(*longer) - other), 0);
  const auto cut = [&](std::vector<TokenId>& ids, int64_t length) {
    if (parts_->keeps_end && length < std::ssize(ids)) ids.erase(ids.begin(), ids.end() - length);
    ids.resize(length);
  };
  cut(*shorter, second ? std::min(other, room / 2) : room);
  cut(*longer, room - std::min(other, room / 2));
  return parts_->post_processor.join(texts);
}

std::optional<int64_t> Tokenizer::longest_input() const {
  const std::optional<int64_t> longest = rules_.longest > 0 ? rules_.longest : parts_->longest_input;
  return rules_.positions > 0 ? std::min(rules_.positions, longest.value_or(INT64_MAX)) : longest;
}

std::string Tokenizer::decode(std::span<const TokenId> ids, bool skip_special_tokens) const {
  TextDecoder decoder = parts_->decoder;
  std::string text;
  for (const TokenId id : ids)
    if (const auto token = parts_->token(id, skip_special_tokens)) text += decoder.push(*token);
  return text += decoder.release(Hold::nothing);
}

std::string Tokenizer::bytes_of(TokenId id, bool skip_special_tokens) const {
  const std::optional<std::string_view> token = parts_->token(id, skip_special_tokens);
  if (!token) return "";
  TextDecoder decoder = parts_->decoder;
  // A text's first token may lose a space, so another goes before it. Some decoders hold that back to the end.
  const bool is_held = decoder.push("a").empty();
  std::string text = decoder.push(*token);
  text += decoder.release(Hold::nothing);
  if (is_held && text.starts_with('a')) text.erase(0, 1);
  if (text.find(kReplacementCharacter) == std::string::npos || token->find(kReplacementCharacter) != std::string::npos)
    return text;
  const std::optional<char> byte = fallback_byte(*token);
  return byte ? std::string(1, *byte) : unspell_bytes(*token);
}

int64_t Tokenizer::size() const { return std::max(parts_->model->vocabulary().id_limit(), parts_->added.id_limit()); }
bool Tokenizer::has_token(TokenId id) const { return parts_->token(id, false).has_value(); }
std::optional<TokenId> Tokenizer::find(std::string_view token) const { return parts_->find(token); }
std::optional<TokenId> Tokenizer::bos() const { return parts_->bos; }
std::optional<TokenId> Tokenizer::eos() const { return parts_->eos; }
std::optional<TokenId> Tokenizer::mask() const { return parts_->mask; }
bool Tokenizer::has_chat_template() const { return parts_->chat.exists(); }

std::string Tokenizer::render_chat(const std::vector<ChatMessage>& messages, const ChatOptions& options) const {
  return parts_->chat.render(messages, options);
}

std::vector<TokenId> Tokenizer::encode_chat(const std::vector<ChatMessage>& messages,
                                            const ChatOptions& options) const {
  return encode(render_chat(messages, options), false);
}

}  // namespace planish
