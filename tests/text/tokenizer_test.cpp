#include "text/tokenizer.h"

#include <rapidcheck.h>

#include "support/testing.h"
#include "text/pattern.h"
#include "text/tiny_tokenizers.h"

namespace planish {
namespace {

using Ids = std::vector<TokenId>;

std::string load_error(const char* patch) {
  Json json = tiny_byte_level();
  json.merge_patch(Json::parse(patch));
  return error_of([&] { tokenizer_of(json); });
}

TEST(Tokenizer, MergesByRankAndThenFromTheLeft) {
  const Tokenizer tokenizer = tokenizer_of(tiny_bpe({"a", "b", "c", "ab", "bc", "aa"}, {"b c", "a b", "a a"}));
  EXPECT_THAT(tokenizer.encode("abc"), ElementsAre(0, 4));
  EXPECT_THAT(tokenizer.encode("aaa"), ElementsAre(5, 0));
  EXPECT_EQ(tokenizer.decode(Ids{0, 4}), "a bc");
}

TEST(Tokenizer, ReadsMergesAsPairsWhichMayHoldSpaces) {
  Json json = tiny_bpe({"a", " ", "a "}, {});
  json["model"]["merges"] = Json::parse(R"([["a", " "]])");
  EXPECT_THAT(tokenizer_of(json).encode("a a"), ElementsAre(2, 0));
}

TEST(Tokenizer, HandlesUnknownCharactersAsTold) {
  Json json = tiny_bpe({"?", "a", "axy"}, {});
  EXPECT_THAT(tokenizer_of(json).encode("axy"), ElementsAre(1));
  json["model"]["unk_token"] = "?";
  EXPECT_THAT(tokenizer_of(json).encode("axy"), ElementsAre(1, 0, 0));
  json["model"]["fuse_unk"] = true;
  EXPECT_THAT(tokenizer_of(json).encode("axy"), ElementsAre(1, 0));
  json["model"]["ignore_merges"] = true;
  EXPECT_THAT(tokenizer_of(json).encode("axy"), ElementsAre(2));
}

TEST(Tokenizer, FallsBackToBytesAndAddsSpecialTokensOnRequest) {
  const Tokenizer tokenizer = tokenizer_of(tiny_byte_fallback());
  EXPECT_THAT(tokenizer.encode("a é"), ElementsAre(259, 258, 256, 0xC3, 0xA9));
  EXPECT_THAT(tokenizer.encode("a", false), ElementsAre(258));
  EXPECT_EQ(tokenizer.decode(Ids{259, 258}), "<s> a");
  EXPECT_EQ(tokenizer.decode(Ids{259, 258}, true), "a");
}

TEST(Tokenizer, HonoursTheFlagsOfAddedTokens) {
  Json json = tiny_byte_level();
  json["normalizer"] = {{"type", "NFKC"}};
  json["added_tokens"] = Json::parse(R"([
    {"content": "<l>", "lstrip": true}, {"content": "<r>", "rstrip": true}, {"content": "w", "single_word": true},
    {"content": "fi", "normalized": true}, {"content": "ff", "normalized": false}, {"content": "<r>>"}])");
  const Tokenizer tokenizer = tokenizer_of(json);
  EXPECT_THAT(tokenizer.encode("x \n<l> <r>\t y"), ElementsAre('x', 259, ' ', 260, 'y'));
  EXPECT_THAT(tokenizer.encode("ﬁﬀff<r>>"), ElementsAre(261, 'f', 'f', 262, 263));
  json["added_tokens"] = Json::parse(R"([{"content": "xy", "single_word": true}])");
  EXPECT_THAT(tokenizer_of(json).encode("xy,xyz"), ElementsAre(259, ',', 'x', 'y', 'z'));
}

TEST(Tokenizer, KnowsItsTokens) {
  Json json = tiny_bpe({"a"}, {});
  json["model"]["vocab"]["z"] = 9;
  const Tokenizer tokenizer = tokenizer_of(json, R"({"bos_token": null, "eos_token": {"content": "z"}})");
  EXPECT_EQ(tokenizer.size(), 10);
  EXPECT_TRUE(tokenizer.has_token(9));
  for (const TokenId absent : {-1, 5, 10}) EXPECT_FALSE(tokenizer.has_token(absent));
  EXPECT_EQ(tokenizer.find("a"), 0);
  EXPECT_EQ(tokenizer.find("b"), std::nullopt);
  EXPECT_EQ(tokenizer.bos(), std::nullopt);
  EXPECT_EQ(tokenizer.eos(), 9);
  EXPECT_EQ(tokenizer.decode(Ids{-1, 0, 5, 9, 10}, true), "a");
}

TEST(Tokenizer, TakesLongRunsWithoutRecursion) {
  const Tokenizer tokenizer = tokenizer_of(tiny_byte_level());
  EXPECT_EQ(tokenizer.encode(std::string(200'000, 'a')), Ids(50'000, 258));
  EXPECT_EQ(tokenizer.encode(std::string(200'000, '\n')), Ids(200'000, '\n'));
  EXPECT_EQ(Regex::regex("(?:a|bc)+").replace(std::string(200'000, 'a'), "x"), "x");
}

TEST(Tokenizer, StopsARegularExpressionThatRunsAway) {
  EXPECT_THAT(error_of([] { Regex::regex("(?:a+)+[bc]").replace(std::string(64, 'a'), ""); }), HasSubstr("gave up"));
}

TEST(Tokenizer, LocatesTokensInTenMegabytesAtMost) {
  std::string text;
  text.resize(10'000'001, 'a');
  EXPECT_THAT(error_of([&] { tokenizer_of(tiny_byte_level()).encode_located(text); }), HasSubstr("at most 10000000"));
}

TEST(Tokenizer, SaysWhereTextIsNotUtf8) {
  const Tokenizer tokenizer = tokenizer_of(tiny_byte_level());
  for (const char* text : {"é\xFF", "é\xC3", "é\xC0\x80", "é\xED\xA0\x80", "é\xF4\x90\x80\x80"})
    EXPECT_THAT(error_of([&] { tokenizer.encode(text); }), AllOf(HasSubstr("not valid UTF-8"), HasSubstr("offset 2")));
}

// The expected ids are those of the tokenizers library.
TEST(Tokenizer, JoinsPairsAsThePostProcessorSays) {
  const auto with = [](const char* processor) {
    Json json =
        Json::parse(R"({"model": {"type": "WordPiece", "vocab": {"[UNK]": 0, "C": 1, "S": 2, "a": 3, "##b": 4}}})");
    json["post_processor"] = Json::parse(processor);
    return tokenizer_of(json);
  };
  const auto joins = [](const std::vector<TokenId>& ids, const std::vector<TokenId>& types) {
    return testing::FieldsAre(ids, types, testing::_);
  };
  EXPECT_THAT(with("null").encode_texts("ab", "b"), joins({3, 4, 0}, {0, 0, 1}));
  const Tokenizer bert = with(R"({"type": "BertProcessing", "cls": ["C", 1], "sep": ["S", 2]})");
  EXPECT_THAT(bert.encode_texts("ab", "a"), joins({1, 3, 4, 2, 3, 2}, {0, 0, 0, 0, 1, 1}));
  EXPECT_THAT(bert.encode_texts("a", std::nullopt), joins({1, 3, 2}, {0, 0, 0}));
  EXPECT_THAT(with(R"({"type": "RobertaProcessing", "cls": ["C", 1], "sep": ["S", 2]})").encode_texts("a", "ab"),
              joins({1, 3, 2, 2, 3, 4, 2}, {0, 0, 0, 0, 0, 0, 0}));
  const Tokenizer swapped = with(R"({"type": "TemplateProcessing", "special_tokens": {"S": {"ids": [2, 1]}},
    "single": [{"Sequence": {"id": "A", "type_id": 0}}], "pair": [{"Sequence": {"id": "B", "type_id": 2}},
    {"SpecialToken": {"id": "S", "type_id": 1}}, {"Sequence": {"id": "A", "type_id": 0}}]})");
  EXPECT_THAT(swapped.encode_texts("a", "ab"), joins({3, 4, 2, 1, 3}, {2, 2, 1, 1, 0}));
  EXPECT_THAT(error_of([] { tokenizer_of(tiny_byte_fallback()).encode_texts("a", "a"); }), HasSubstr("two texts"));
}

TEST(Tokenizer, CutsATextOnTheSideThatItsFilesName) {
  Json json = tiny_byte_level();
  const Tokenizer left = tokenizer_of(json, R"({"truncation_side": "left"})");
  EXPECT_THAT(left.encode_texts("xyz", std::nullopt, 2).ids, ElementsAre('y', 'z'));
  EXPECT_THAT(left.encode_texts("bcd", "wxyz", 4).ids, ElementsAre('c', 'd', 'y', 'z'));
  json["truncation"]["direction"] = "Left";
  EXPECT_THAT(tokenizer_of(json).encode_texts("xyz", std::nullopt, 1).ids, ElementsAre('z'));
  const Tokenizer right = tokenizer_of(json, R"({"truncation_side": "right"})");
  EXPECT_THAT(right.encode_texts("xyz", std::nullopt, 1).ids, ElementsAre('x'));
}

TEST(Tokenizer, TakesAModelsOwnSpecialTokensFromTheConfig) {
  const char* config = R"({"model_specific_special_tokens": {"image_token": "zz"}})";
  EXPECT_THAT(tokenizer_of(tiny_byte_level(), config).encode("zz"), ElementsAre(260));
}

TEST(Tokenizer, GivesATokensBytesAloneIfTheDecoderWaitsForTheWholeText) {
  Json json = tiny_byte_fallback();
  json["decoder"]["decoders"][3] = Json::parse(R"({"type": "Replace", "pattern": {"Regex": "^ "}, "content": ""})");
  const Tokenizer tokenizer = tokenizer_of(json);
  EXPECT_EQ(tokenizer.bytes_of(257), "a");
  EXPECT_EQ(tokenizer.bytes_of(258), " a");
  EXPECT_EQ(tokenizer.bytes_of(0xC3), "\xC3");
}

TEST(Tokenizer, RefusesByNameWhatItCannotRun) {
  EXPECT_THAT(error_of([] { tokenizer_of(tiny_byte_level(), R"({"split_special_tokens": true})"); }),
              HasSubstr("sets split_special_tokens"));
  EXPECT_THAT(load_error(R"({"model": {"type": "WordLevel"}})"),
              HasSubstr("tokenizer.json in tiny: model uses WordLevel"));
  EXPECT_THAT(load_error(R"({"model": {"dropout": 0.1}})"), HasSubstr("uses dropout"));
  EXPECT_THAT(load_error(R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "Nmt"}]}})"),
              HasSubstr("normalizer.normalizers[0] uses Nmt"));
  for (const std::string stage : {"pre_tokenizer", "post_processor", "decoder"})
    EXPECT_THAT(load_error(Json{{stage, {{"type", "Novel"}}}}.dump().c_str()), HasSubstr(stage + " uses Novel"));
  EXPECT_THAT(load_error(R"({"pre_tokenizer": {"type": "Split", "pattern": {"Regex": "(a)\\1"}}})"),
              HasSubstr("\\1 is not supported"));
}

TEST(Tokenizer, SaysWhatIsWrongWithABrokenFile) {
  EXPECT_THAT(load_error(R"({"model": null})"), HasSubstr("model is missing"));
  EXPECT_THAT(load_error(R"({"model": {"merges": ["a zz"]}})"), HasSubstr("needs the token 'zz'"));
  EXPECT_THAT(load_error(R"({"model": {"merges": [["a"]]}})"), HasSubstr("not a pair"));
  EXPECT_THAT(load_error(R"({"model": {"vocab": {"a": 4000000000}}})"), HasSubstr("gives 'a' no id"));
  EXPECT_THAT(load_error(R"({"added_tokens": [{"content": 1}]})"),
              HasSubstr("added_tokens[0].content is not a string"));
  EXPECT_THAT(error_of([] { Tokenizer({"tiny", tiny_byte_level().dump().substr(0, 999)}); }),
              HasSubstr("not valid JSON"));
  EXPECT_THAT(error_of([] { Tokenizer({"tiny", std::string(100'000, '[')}); }), HasSubstr("nested more than"));
  EXPECT_THAT(error_of([] { tokenizer_of(tiny_byte_level(), "[1]"); }), HasSubstr("tokenizer_config.json in tiny"));
}

TEST(Tokenizer, DecodingUndoesEncoding) {
  const Tokenizer tokenizers[] = {tokenizer_of(tiny_byte_level()), tokenizer_of(tiny_byte_fallback())};
  const std::vector<std::string> parts = {"a", "aa", " ", "\n", "é", "🌍", "1", "'s", "<", "Ġ", std::string(1, '\0')};
  EXPECT_TRUE(rc::check([&] {
    std::string text;
    for (const std::string& part : *rc::gen::container<std::vector<std::string>>(rc::gen::elementOf(parts)))
      text += part;
    for (const Tokenizer& tokenizer : tokenizers) RC_ASSERT(tokenizer.decode(tokenizer.encode(text), true) == text);
  }));
}

TEST(Tokenizer, LocatedTokensCoverTheTextInOrder) {
  const Tokenizer tokenizers[] = {tokenizer_of(tiny_byte_level()), tokenizer_of(tiny_byte_fallback())};
  const std::vector<std::string> parts = {"a", "aa", " ", "\n", "é", "🌍", "1", "<s>"};
  EXPECT_TRUE(rc::check([&] {
    std::string text;
    for (const std::string& part : *rc::gen::container<std::vector<std::string>>(rc::gen::elementOf(parts)))
      text += part;
    for (const Tokenizer& tokenizer : tokenizers) {
      const LocatedTokens tokens = tokenizer.encode_located(text);
      RC_ASSERT(tokens.ids == tokenizer.encode(text, false) && tokens.spans.size() == tokens.ids.size());
      size_t done = 0;
      for (const TextSpan span : tokens.spans) {
        RC_ASSERT(span.start <= span.end && span.end >= done);
        RC_ASSERT(span.start <= done || trim_start(std::string_view(text).substr(done, span.start - done)).empty());
        done = span.end;
      }
      RC_ASSERT(done == text.size());
    }
  }));
}

TEST(Tokenizer, AnyValueInAnyPlaceLoadsOrGivesAnError) {
  Json small = tiny_byte_fallback();
  small["model"]["vocab"] = {{"▁", 0}, {"a", 1}, {"▁a", 2}};
  const Json leaves = small.flatten();
  int refused = 0;
  for (const auto& leaf : leaves.items()) {
    for (Json::json_pointer place(leaf.key()); !place.empty(); place.pop_back()) {
      for (const Json& value : Json::parse(R"([null, -1, 1.5, "", true, [], [[]], {}])")) {
        Json json = small;
        json[place] = value;
        const auto round_trip = [&] { tokenizer_of(json).decode(tokenizer_of(json).encode("a <s>é")); };
        refused += error_of(round_trip).starts_with("tokenizer.json in tiny: ") ? 1 : 0;
      }
    }
  }
  EXPECT_GT(refused, 0);
}

}  // namespace
}  // namespace planish
