#include "text/text_stream.h"

#include <rapidcheck.h>

#include "support/testing.h"
#include "text/tiny_tokenizers.h"

namespace planish {
namespace {

/// What each token yields, and then the finish.
std::vector<std::string> chunks_of(TextStream stream, const std::vector<TokenId>& ids) {
  std::vector<std::string> chunks;
  chunks.reserve(ids.size() + 1);
  for (const TokenId id : ids) chunks.push_back(stream.push(id));
  chunks.push_back(stream.finish());
  return chunks;
}

TEST(TextStream, HoldsHalfACharacterAndReplacesImpossibleBytes) {
  const Tokenizer tokenizer = tokenizer_of(tiny_byte_level());
  EXPECT_THAT(chunks_of({tokenizer, {}}, {0xE2, 0x82, 0xAC, 0xFF, 0xE2, 0x82, 'x', 0xF0}),
              ElementsAre("", "", "€", "\uFFFD", "", "", "\uFFFDx", "", "\uFFFD"));
}

TEST(TextStream, ARunOfFallbackBytesStandsOrFallsAsAWhole) {
  const Tokenizer tokenizer = tokenizer_of(tiny_byte_fallback());
  EXPECT_THAT(chunks_of({tokenizer, {}}, {0xC3, 0xA9, 257, 'x', 0xFF, 'y', 257, '\n'}),
              ElementsAre("", "", "éa", "", "\uFFFD\uFFFD", "\uFFFD", "a", "", "\n"));
}

TEST(TextStream, DropsOnlyTheDummySpace) {
  const Tokenizer fallback = tokenizer_of(tiny_byte_fallback());
  EXPECT_THAT(chunks_of({fallback, {}}, {259, 258, 258}), ElementsAre("", "a", " a", ""));
  EXPECT_THAT(chunks_of({fallback, {}}, {256, 258}), ElementsAre("", " a", ""));
  EXPECT_THAT(chunks_of({fallback, fallback.encode("")}, {258}), ElementsAre("a", ""));
  EXPECT_THAT(chunks_of({fallback, fallback.encode("a")}, {258}), ElementsAre(" a", ""));
  EXPECT_THAT(chunks_of({tokenizer_of(tiny_byte_level()), {}}, {257}), ElementsAre(" a", ""));
}

TEST(TextStream, RepeatsNothingOfTheContextButFinishesItsLastCharacter) {
  const std::vector<TokenId> context = {'\n', 0xC3};
  for (const Json& json : {tiny_byte_level(), tiny_byte_fallback()}) {
    const std::vector<std::string> chunks = chunks_of({tokenizer_of(json), context}, {0xA9});
    EXPECT_EQ(chunks[0] + chunks[1], "é");
  }
}

TEST(TextStream, WithholdsWhatMayBeAStopString) {
  const Tokenizer tokenizer = tokenizer_of(tiny_byte_level());
  EXPECT_THAT(chunks_of({tokenizer, {}, {"aab", ""}}, {'x', 256, 'a', 'b', 'y'}),
              ElementsAre("x", "", "a", "", "", ""));
  EXPECT_THAT(chunks_of({tokenizer, {}, {"aab"}}, {256, 'c', 'a'}), ElementsAre("", "aac", "", "a"));

  TextStream stream(tokenizer, tokenizer.encode("a"), {"ab", " "});
  EXPECT_EQ(stream.push('b'), "b");
  EXPECT_FALSE(stream.stopped());
  EXPECT_EQ(stream.push(257), "");
  EXPECT_TRUE(stream.stopped());
}

TEST(TextStream, ChunksAreValidAndAddUpToTheWholeTextBeforeTheStop) {
  const Tokenizer tokenizers[] = {tokenizer_of(tiny_byte_level()), tokenizer_of(tiny_byte_fallback())};
  const std::vector<TokenId> choices = {'a', 'b', ' ', 0xC3, 0xA9, 0xE2, 0x82, 0xF0, 0xFF, 256, 257, 258, 259, 999};
  EXPECT_TRUE(rc::check([&] {
    const auto ids = *rc::gen::container<std::vector<TokenId>>(rc::gen::elementOf(choices));
    const auto stop = *rc::gen::element<std::string>("never", "aaab", "a a", "é", "è", "\uFFFD\uFFFDa");
    for (const Tokenizer& tokenizer : tokenizers) {
      std::string joined;
      for (const std::string& chunk : chunks_of({tokenizer, {}, {stop}}, ids)) {
        RC_ASSERT(valid_utf8_length(chunk) == chunk.size());
        joined += chunk;
      }
      const std::string whole = tokenizer.decode(ids, true);
      RC_ASSERT(joined == whole.substr(0, whole.find(stop)));
    }
  }));
}

}  // namespace
}  // namespace planish
