#include "serve/text_response.h"

#include <fmt/ranges.h>

#include <ctime>

#include "base/plain_text.h"
#include "text/unicode.h"

namespace planish::serve {
namespace {

std::string random_id(size_t length) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
  thread_local std::mt19937_64 random(uint64_t{std::random_device()()} << 32 | std::random_device()());
  std::string id(length, ' ');
  for (char& letter : id) letter = kLetters[random() % kLetters.size()];
  return id;
}

// OpenAI's spelling for a part of a character.
std::string token_text(const std::string& bytes) {
  if (valid_utf8_length(bytes) == bytes.size()) return bytes;
  std::string text = "bytes:";
  for (const char byte : bytes) text += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
  return text;
}

OrderedJson finish_reason(const Completion& completion, bool has_calls) {
  if (!completion.stop_reason()) return nullptr;
  return completion.stop_reason() == StopReason::max_tokens ? "length" : has_calls ? "tool_calls" : "stop";
}

}  // namespace

TextResponse::TextResponse(TextRequest request, const Tokenizer& tokenizer, const std::string& model,
                           std::shared_ptr<Exchange> exchange)
    : request_(std::move(request)),
      tokenizer_(tokenizer),
      exchange_(std::move(exchange)),
      written_(request_.prompts.size() * request_.choices),
      choices_(written_.size()) {
  const char* chat_object = request_.streams ? "chat.completion.chunk" : "chat.completion";
  head_ = {{"id", (request_.is_chat() ? "chatcmpl-" : "cmpl-") + random_id(24)},
           {"object", request_.is_chat() ? chat_object : "text_completion"},
           {"created", std::time(nullptr)},
           {"model", model}};
}

OrderedJson TextResponse::chat_scores(const Completion& completion, int64_t first) const {
  const auto entry = [&](TokenId id, float log_probability) {
    const std::string bytes = tokenizer_.bytes_of(id);
    return OrderedJson{{"token", token_text(bytes)},
                       {"logprob", log_probability},
                       {"bytes", std::vector<uint8_t>(bytes.begin(), bytes.end())}};
  };
  OrderedJson content = OrderedJson::array();
  for (int64_t position = first; position < std::ssize(completion.tokens()); ++position) {
    const TokenId token = completion.tokens()[position];
    if (position + 1 == std::ssize(completion.tokens()) && completion.has_ending_token()) break;
    const TokenScore& score = *completion.score_of(position);
    OrderedJson own = entry(token, score.log_probability);
    OrderedJson& others = own["top_logprobs"] = OrderedJson::array();
    for (const auto& [id, log_probability] : score.likeliest) others.push_back(entry(id, log_probability));
    content.push_back(std::move(own));
  }
  return {{"content", std::move(content)}, {"refusal", nullptr}};
}

OrderedJson TextResponse::completion_scores(size_t index, const Completion& completion) {
  Written& written = written_[index];
  const std::string& prompt = prompt_of(index).text;
  std::string_view unmatched = prompt;
  OrderedJson::array_t tokens, own, others, offsets;
  for (int64_t position = written.tokens; position < std::ssize(completion.tokens()); ++position) {
    if (position == completion.prompt_length()) written.characters = character_count(prompt);
    const std::string bytes = tokenizer_.bytes_of(completion.tokens()[position]);
    tokens.emplace_back(token_text(bytes));
    offsets.emplace_back(written.characters);
    std::string_view spelled = bytes;
    if (position < completion.prompt_length()) {
      // The tokenizer may have added the token, or its space.
      if (!unmatched.starts_with(spelled) && spelled.starts_with(' ')) spelled.remove_prefix(1);
      if (!unmatched.starts_with(spelled)) spelled = "";
      unmatched.remove_prefix(spelled.size());
    }
    written.characters += character_count(spelled);
    const TokenScore* score = completion.score_of(position);
    own.push_back(score ? OrderedJson(score->log_probability) : OrderedJson());
    OrderedJson& top = others.emplace_back();
    if (!score) continue;
    for (const auto& [id, log_probability] : score->likeliest)
      top.emplace(token_text(tokenizer_.bytes_of(id)), log_probability);
    top.emplace(token_text(bytes), score->log_probability);
  }
  return {{"tokens", std::move(tokens)},
          {"token_logprobs", std::move(own)},
          {"top_logprobs", std::move(others)},
          {"text_offset", std::move(offsets)}};
}

OrderedJson TextResponse::chat_piece(size_t index, const Completion& completion) {
  Written& written = written_[index];
  const std::string& text = completion.text();
  const ToolFormat* format = request_.tool_format;
  ParsedReply fresh;
  if (format && completion.stop_reason())
    fresh = format->parse(std::string_view(text).substr(written.bytes), request_.tools);
  else
    fresh.content = text.substr(written.bytes,
                                (format ? format->content_length(text, written.bytes) : text.size()) - written.bytes);
  written.bytes += fresh.content.size();
  const bool is_scored = completion.settings().alternatives.has_value();
  if (fresh.content.empty() && !is_scored && !completion.stop_reason()) return nullptr;

  OrderedJson message = OrderedJson::object();
  if (!request_.streams) message = {{"role", "assistant"}, {"content", nullptr}, {"refusal", nullptr}};
  if (!fresh.content.empty() || (!request_.streams && fresh.calls.empty())) message["content"] = fresh.content;
  for (const auto& [name, arguments] : fresh.calls) {
    // Mistral's template takes back only ids of nine letters.
    OrderedJson call = {
        {"id", random_id(9)}, {"type", "function"}, {"function", {{"name", name}, {"arguments", arguments}}}};
    OrderedJson& calls = message["tool_calls"];
    if (request_.streams) call["index"] = calls.size();
    calls.push_back(std::move(call));
  }
  return {{"index", index},
          {request_.streams ? "delta" : "message", std::move(message)},
          {"logprobs", is_scored ? chat_scores(completion, written.tokens) : OrderedJson()},
          {"finish_reason", finish_reason(completion, !fresh.calls.empty())}};
}

OrderedJson TextResponse::completion_piece(size_t index, const Completion& completion) {
  Written& written = written_[index];
  std::string text = request_.echoes && !written.has_begun ? prompt_of(index).text : "";
  text.append(completion.text(), std::exchange(written.bytes, completion.text().size()));
  const bool is_scored = completion.settings().alternatives.has_value();
  if (written.has_begun && text.empty() && !is_scored && !completion.stop_reason()) return nullptr;
  return {{"index", index},
          {"text", std::move(text)},
          {"logprobs", is_scored ? completion_scores(index, completion) : OrderedJson()},
          {"finish_reason", finish_reason(completion, false)}};
}

std::string TextResponse::envelope(std::span<const std::string> choices, bool has_usage) const {
  OrderedJson all = head_;
  if (request_.streams_usage) all["usage"] = nullptr;
  if (has_usage)
    all["usage"] = {{"prompt_tokens", prompt_tokens_},
                    {"completion_tokens", generated_tokens_},
                    {"total_tokens", prompt_tokens_ + generated_tokens_},
                    {"prompt_tokens_details", {{"cached_tokens", cached_tokens_}}}};
  if (request_.truncated_tokens) all["truncated_tokens"] = request_.truncated_tokens;
  return fmt::format(R"({{"choices":[{}],{})", fmt::join(choices, ","), json_text(all).substr(1));
}

void TextResponse::send_piece(const OrderedJson& piece) {
  exchange_->send_event(envelope(std::array{json_text(piece)}, false));
}

void TextResponse::hear(size_t index, const Completion& completion, int64_t cached) {
  if (!request_.streams && !completion.stop_reason()) return;
  Written& written = written_[index];
  if (!written.has_begun) written.tokens = request_.echoes ? 0 : completion.prompt_length();
  // OpenAI's client would count the scores of a first chunk twice.
  if (!written.has_begun && request_.streams && request_.is_chat())
    send_piece({{"index", index},
                {"delta", {{"role", "assistant"}, {"content", ""}}},
                {"logprobs", nullptr},
                {"finish_reason", nullptr}});
  const OrderedJson piece = request_.is_chat() ? chat_piece(index, completion) : completion_piece(index, completion);
  written.has_begun = true;
  written.tokens = std::ssize(completion.tokens());
  if (!request_.streams)
    choices_[index] = json_text(piece);
  else if (!piece.is_null())
    send_piece(piece);
  if (!completion.stop_reason()) return;

  generated_tokens_ += completion.generated();
  if (index % request_.choices == 0) {
    prompt_tokens_ += completion.prompt_length();
    cached_tokens_ += cached;
  }
  if (++finished_ < written_.size()) return;
  if (!request_.streams) return exchange_->answer(envelope(choices_, true));
  if (request_.streams_usage) exchange_->send_event(envelope({}, true));
  exchange_->send_event("[DONE]", true);
}

}  // namespace planish::serve
