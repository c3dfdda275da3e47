#include "text/vocabulary_files.h"

#include <array>
#include <random>

#include "support/testing.h"

namespace planish {
namespace {

std::string proto_field(int tag, const std::string& bytes) {
  std::string field(1, static_cast<char>(tag << 3 | 2));
  for (size_t size = bytes.size(); size > 0; size >>= 7)
    field += static_cast<char>((size & 127) | (size > 127 ? 128 : 0));
  return field + bytes;
}

// With a table that turns "!" into "ab".
std::string tiny_sentence_piece_model() {
  std::string model;
  for (const char* control : {"<pad>", "</s>", "<unk>"}) model += proto_field(1, proto_field(1, control) + "\x18\x03");
  for (const char* piece : {"▁", "a", "b", "▁ab"})
    model += proto_field(1, proto_field(1, piece) + std::string("\x15\x00\x00\x80\xbf", 5));  // a score of -1
  std::array<uint32_t, 1 + 36> table{36 * 4};
  table[1 + '!'] = 2 << 10 | 0x100 | '!';
  table[1 + ('!' ^ 2)] = 0x80000000;
  const std::string map = std::string(reinterpret_cast<const char*>(table.data()), sizeof table) + "ab" + '\0';
  return model + proto_field(2, "\x18\x01") + proto_field(3, proto_field(2, map));
}

std::vector<TokenId> ids_from_file(const char* model_type, const std::string& file, const std::string& contents) {
  const TemporaryFolder folder;
  folder.write("config.json", fmt::format(R"({{"model_type": "{}"}})", model_type));
  folder.write(file, contents);
  TokenizerFiles files{.origin = "tiny", .tokenizer_config_json = R"({"extra_ids": 1})"};
  files.tokenizer_json = tokenizer_json_of_vocabulary(files, [&](const std::string& name) {
    return exists(folder.path() / name) ? std::optional(folder.path() / name) : std::nullopt;
  });
  const Tokenizer tokenizer(files);
  tokenizer.encode_located("! b!é");
  return tokenizer.encode("! b!é");
}

TEST(VocabularyFiles, GiveATokenizer) {
  EXPECT_EQ(ids_from_file("t5", "spiece.model", tiny_sentence_piece_model()), (std::vector{6, 3, 5, 4, 5, 2, 1}));
  EXPECT_EQ(ids_from_file("bert", "vocab.txt", "\xEF\xBB\xBF[UNK]\r\n[CLS]\r\n[SEP]\r\n!\r\ne"),
            (std::vector{1, 3, 0, 3, 4, 2}));
  EXPECT_THAT(error_of([] { ids_from_file("bert", "vocab.txt", "[UNK]\n"); }), HasSubstr("the vocabulary lacks"));
}

TEST(VocabularyFiles, ADamagedSentencePieceModelLoadsOrGivesAnError) {
  const std::string whole = tiny_sentence_piece_model();
  for (size_t size = 0; size < whole.size(); ++size)
    EXPECT_THAT(error_of([&] { ids_from_file("t5", "spiece.model", whole.substr(0, size)); }), HasSubstr("cut short"));
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 300; ++round) {
    std::string changed = whole;
    for (int count = 0; count < 3; ++count) changed[random() % changed.size()] = static_cast<char>(random());
    try {
      ids_from_file(round % 2 ? "t5" : "xlm-roberta", round % 2 ? "spiece.model" : "sentencepiece.bpe.model", changed);
    } catch (const Error&) {
      ++refused;
    }
  }
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, 300);
}

}  // namespace
}  // namespace planish
