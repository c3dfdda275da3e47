#include "grammar/json_schema.h"

#include <random>

#include "grammar/json_text.h"
#include "grammar/token_filter.h"
#include "support/testing.h"
#include "support/tokenizers.h"

namespace planish {
namespace {

bool schema_takes(const char* schema, std::string_view text) {
  Grammar grammar;
  return grammar.matches(json_schema_language(grammar, OrderedJson::parse(schema)), text);
}

TEST(JsonSchema, AnyValueIsWhatTheParserTakes) {
  std::mt19937 random(1);
  const std::string original = R"({"a":[1,-0.5e3,true,null,{}],"\u00e9\ud83d\ude00\n":"é€😀","":[[]]})";
  Grammar grammar;
  const Grammar::Language any = json_schema_language(grammar, true);
  EXPECT_TRUE(grammar.matches(any, original));
  for (int trial = 0; trial < 5000; ++trial) {
    std::string text = original;
    text[random() % text.size()] = random() % 2 ? static_cast<char>(33 + random() % 223) : text[random() % text.size()];
    EXPECT_EQ(grammar.matches(any, text), Json::accept(text)) << text;
  }
}

TEST(JsonSchema, BoundsTakeExactlyTheNumbersBetweenThem) {
  std::mt19937 random(1);
  const auto hundredths = [&] { return (static_cast<int>(random() % 30001) - 15000) / (random() % 2 ? 1 : 70); };
  for (int trial = 0; trial < 100; ++trial) {
    const NumberBound low{hundredths() / 100.0, trial % 2 == 0};
    const NumberBound high{low.value + std::abs(hundredths()) / 100.0, trial % 3 == 0};
    Grammar grammar;
    const Grammar::Language numbers = json_number(grammar, false, {low}, {high});
    for (int probe = 0; probe < 100; ++probe) {
      const double near = (probe % 2 ? low : high).value + (probe < 10 ? 0 : hundredths() / 1000.0);
      const std::string text = fmt::format("{:.{}f}", near, random() % 4);
      const double x = std::stod(text);
      const bool is_inside = (low.is_exclusive ? x > low.value : x >= low.value) &&
                             (high.is_exclusive ? x < high.value : x <= high.value) && (x != 0 || text[0] != '-');
      EXPECT_EQ(grammar.matches(numbers, text), is_inside) << text << " in " << low.value << ", " << high.value;
    }
  }
}

TEST(JsonSchema, OptionalPropertiesMayBeLeftOut) {
  const char* schema = R"({"properties": {"a": {}, "b": {}, "c": {}}, "required": ["b"]})";
  for (const char* text : {R"({"b":1})", R"({"a": 1, "b": 1})", "{\n  \"b\": 1,\n  \"c\": []\n}"})
    EXPECT_TRUE(schema_takes(schema, text)) << text;
  for (const char* text : {"{}", R"({"a":1})", R"({,"b":1})", R"({"b":1,})", R"({"b":1,"b":1})"})
    EXPECT_FALSE(schema_takes(schema, text)) << text;
}

TEST(JsonSchema, DatesKnowLeapYears) {
  for (const int year : {1900, 2000, 2023, 2024})
    EXPECT_EQ(schema_takes(R"({"format": "date"})", fmt::format("\"{}-02-29\"", year)), year == 2000 || year == 2024);
}

TEST(JsonSchema, DeepTextsNeedNoDeepStackAndAmbiguousOnesEnd) {
  EXPECT_TRUE(schema_takes("{}", std::string(5000, '[') + std::string(5000, ']')));
  const char* doubling = R"({"anyOf": [{"items": {"$ref": "#"}}, {"items": {"$ref": "#"}, "maxItems": 5}]})";
  EXPECT_THAT(error_of([&] { schema_takes(doubling, std::string(100, '[')); }), HasSubstr("too ambiguous"));
}

TEST(TokenFilter, AllowsExactlyTheTokensThatCanGoOn) {
  const Tokenizer tokenizer = byte_tokenizer({"{\"", "\":", "\"}", "ab", "abc", "abcd", "\"a", "é", "\xC3\xA9\xC3"});
  const auto end = *tokenizer.eos();
  const SortedTokens tokens(tokenizer, tokenizer.size(), {end});
  Grammar grammar;
  Grammar::Language rest = json_schema_language(grammar, {{"additionalProperties", {{"maxLength", 3}}}});
  TokenFilter filter(grammar, rest, tokens);
  for (const std::string_view piece : {"{\"", "a\":\"", "a", "\xC3", "\xA9\"}", ""}) {
    std::vector<float> scores(tokenizer.size());
    filter.restrict(scores);
    for (TokenId id = 0; id < tokenizer.size(); ++id)
      EXPECT_EQ(scores[id] == 0,
                id == end ? grammar.may_end(rest) : grammar.after(rest, tokenizer.bytes_of(id)) != Grammar::kNothing);
    filter.follow(piece);
    rest = grammar.after(rest, piece);
  }
  EXPECT_TRUE(filter.is_complete());
}

}  // namespace
}  // namespace planish
