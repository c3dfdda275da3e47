#include "eval/text_differences.h"

#include <fmt/ranges.h>

#include "base/error.h"
#include "base/json.h"

namespace planish {
namespace {

std::vector<std::vector<ChatMessage>> probe_conversations() {
  const ChatMessage question{"user", "What is 2 + 2?"};
  return {{question},
          {{"system", "Answer briefly."}, question},
          {question, {"assistant", "It is 4."}, {"user", " And \"twice\" that,\nin € ? \n"}}};
}

std::vector<std::string> probe_texts() {
  return {"Hello",
          " Hello",
          "two  spaces,\ta tab,\r\n\n\n    and an indent ",
          "I'LL say it's 1234567 or 3.14159%",
          "café café Ａ ﬁ Straße",
          "你好，世界。 Привет مرحبا नमस्ते",
          "\U0001F642 \U0001F469‍\U0001F4BB"};
}

// A template may refuse a conversation, as some do one with a system message.
std::optional<std::string> rendered(const Tokenizer& tokenizer, const std::vector<ChatMessage>& messages, bool open) {
  try {
    return tokenizer.render_chat(messages, {.add_generation_prompt = open});
  } catch (const Error&) {
    return std::nullopt;
  }
}

std::string quoted_excerpt(const std::string& text, size_t middle) {
  constexpr size_t kReach = 30;
  return json_text(Json(text.substr(middle - std::min(middle, kReach), 2 * kReach)));
}

std::string tokens_from(const Tokenizer& tokenizer, const std::vector<TokenId>& ids, size_t first) {
  constexpr size_t kShown = 4;
  const auto some = std::span(ids).subspan(first, std::min(kShown, ids.size() - first));
  return fmt::format("[{}] {}", fmt::join(some, ", "), json_text(Json(tokenizer.decode(some))));
}

}  // namespace

Differences token_differences(const Tokenizer& model, const Tokenizer& reference, std::vector<std::string> texts) {
  std::ranges::move(probe_texts(), std::back_inserter(texts));
  for (const auto& messages : probe_conversations())
    if (const std::optional<std::string> text = rendered(reference, messages, true)) texts.push_back(*text);
  Differences differences{.compared = std::ssize(texts)};
  for (const std::string& text : texts) {
    const std::vector<TokenId> given = model.encode(text);
    const std::vector<TokenId> expected = reference.encode(text);
    if (given == expected || ++differences.differing > 1) continue;
    const size_t place = std::ranges::mismatch(given, expected).in1 - given.begin();
    differences.first =
        fmt::format("from token {} of {}, {} where the reference has {}", place, quoted_excerpt(text, 0),
                    tokens_from(model, given, place), tokens_from(reference, expected, place));
  }
  return differences;
}

std::optional<Differences> template_differences(const Tokenizer& model, const Tokenizer& reference) {
  if (!model.has_chat_template() && !reference.has_chat_template()) return std::nullopt;
  Differences differences;
  for (const auto& messages : probe_conversations()) {
    for (const bool open : {true, false}) {
      ++differences.compared;
      const std::optional<std::string> given = rendered(model, messages, open);
      const std::optional<std::string> expected = rendered(reference, messages, open);
      if (given == expected || ++differences.differing > 1) continue;
      const size_t place = given && expected ? std::ranges::mismatch(*given, *expected).in1 - given->begin() : 0;
      const auto shown = [&](const std::optional<std::string>& text) {
        return text ? quoted_excerpt(*text, place) : "no template, or a refusal";
      };
      differences.first = fmt::format("{} where the reference has {}", shown(given), shown(expected));
    }
  }
  return differences;
}

}  // namespace planish
