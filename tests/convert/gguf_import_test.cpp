#include <fstream>

#include "base/system.h"
#include "convert/bundle.h"
#include "support/gguf_writer.h"
#include "support/mutations.h"
#include "support/testing.h"

namespace planish {
namespace {

// Results are checked in tests/python/test_gguf.py.
class GgufImport : public ::testing::Test {
 protected:
  static GgufWriter tiny_mixtral(const std::string& tokenizer) {
    GgufWriter file;
    file.add("general.architecture", "llama");
    for (const char* key : {"context_length", "embedding_length", "feed_forward_length"})
      file.add(std::string("llama.") + key, 32U);
    for (const char* key : {"attention.head_count", "expert_count"}) file.add(std::string("llama.") + key, 2U);
    for (const char* key : {"block_count", "expert_used_count"}) file.add(std::string("llama.") + key, 1U);
    file.add("llama.attention.layer_norm_rms_epsilon", 1e-5F);
    file.add("tokenizer.ggml.model", tokenizer);
    file.add("tokenizer.ggml.pre", "gpt-2");
    file.add_list("tokenizer.ggml.tokens", {"a", "b", "ab", "<|end|>"});
    file.add_list("tokenizer.ggml.merges", {"a b"});
    file.add_tensor("token_embd.weight", {32, 4}, true);
    file.add_tensor("rope_freqs.weight", {8});
    file.add_tensor("blk.0.ffn_gate_inp.weight", {32, 2});
    for (const char* name : {"output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"})
      file.add_tensor(name + std::string(".weight"), {32});
    for (const char* name : {"q", "k", "v", "output"})
      file.add_tensor(fmt::format("blk.0.attn_{}.weight", name), {32, 32}, true);
    for (const char* name : {"gate", "up", "down"})
      file.add_tensor(fmt::format("blk.0.ffn_{}_exps.weight", name), {32, 32, 2}, true);
    return file;
  }

  std::string refusal(const std::string& contents) const {
    std::ofstream(folder.path() / "m.gguf", std::ios::binary) << contents;
    return error_of([&] {
      const Bundle bundle = load_bundle(folder.path() / "m.gguf", Contents::everything, {});
      for (const Value* value : bundle.graph.constants())
        if (value->constant->dtype() == DType::f32) value->constant->decoded();
      Tokenizer(bundle.tokenizer).encode("ab");
    });
  }

  std::string refusal_of_tensor(const std::string& name, const std::vector<uint64_t>& shape,
                                bool rounded = false) const {
    GgufWriter file = tiny_mixtral("gpt2");
    file.add_tensor(name, shape, rounded, 32);
    return refusal(file.contents());
  }

  TemporaryFolder folder;
};

TEST_F(GgufImport, RefusesImpossibleHeaders) {
  GgufWriter file = tiny_mixtral("gpt2");
  file.add("general.alignment", 0U);
  EXPECT_THAT(refusal(file.contents()), HasSubstr("general.alignment"));
  file.add("general.alignment", 32U);
  EXPECT_THAT(refusal(file.contents()), HasSubstr("repeated"));
  EXPECT_THAT(refusal_of_tensor("x", {1ULL << 32, 1ULL << 32}), HasSubstr("too large"));
  EXPECT_THAT(refusal_of_tensor("x", {1ULL << 40}), HasSubstr("cut short"));
  EXPECT_THAT(refusal_of_tensor("x", {8}, true), HasSubstr("not whole blocks"));
  EXPECT_THAT(refusal_of_tensor(std::string(300, 'x'), {8}), HasSubstr("too long a name"));
  EXPECT_THAT(refusal_of_tensor("token_embd.weight", {8}), HasSubstr("two tensors named"));
  EXPECT_THAT(refusal("version https://git-lfs.github.com/spec/v1"), HasSubstr("Git LFS pointer"));
  EXPECT_THAT(refusal({"GGUF\0\0\0\3", 8}), HasSubstr("big-endian"));
}

// tests/python/test_gguf.py supplies a file of llama-quantize's, and a copy that the gguf package has decoded.
TEST_F(GgufImport, DecodesAsTheGgufPackageDoes) {
  const std::optional<std::string> pair = environment("PLANISH_TEST_GGUF_PAIR");
  if (!pair) GTEST_SKIP() << "run by test_gguf.py";
  const auto weights_in = [&](const char* file) {
    const Bundle bundle = load_bundle(Path(*pair) / file, Contents::everything, {});
    std::map<std::string, std::string> weights;
    for (const Value* value : bundle.graph.constants()) {
      if (value->name.empty()) continue;
      const Tensor numbers = value->constant->decoded();
      weights[value->name].assign(static_cast<const char*>(numbers.data()), numbers.bytes());
    }
    return weights;
  };
  const auto ours = weights_in("rounded.gguf");
  const auto theirs = weights_in("plain.gguf");
  ASSERT_GT(theirs.size(), 10);
  for (const auto& [name, bytes] : theirs) EXPECT_TRUE(ours.at(name) == bytes) << name;
}

TEST_F(GgufImport, SurvivesDamage) {
  for (const char* tokenizer : {"gpt2", "llama"}) {
    const GgufWriter file = tiny_mixtral(tokenizer);
    ASSERT_THAT(refusal(file.contents()), HasSubstr("nothing was thrown"));
    for_each_mutation(file.contents(), file.header().size(), 600, [&](const std::string& damaged) {
      EXPECT_THAT(refusal(damaged),
                  ::testing::AnyOf(HasSubstr("m.gguf"), HasSubstr("nothing was thrown"), HasSubstr("unk_token")));
    });
  }
}

}  // namespace
}  // namespace planish
