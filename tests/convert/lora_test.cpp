#include "convert/lora.h"

#include <fstream>

#include "formats/safetensors.h"
#include "support/mutations.h"
#include "support/testing.h"

namespace planish {
namespace {

// Results are checked against peft in tests/python/test_lora.py.
TEST(Lora, SurvivesDamage) {
  const TemporaryFolder folder;
  const std::string config = R"({"r":2,"use_dora":true,"alpha_pattern":{"[pq]":3},"trainable_token_indices":[1]})";
  const std::vector<TensorEntry> entries{{"q.lora_A.weight", DType::f32, {2, 4}},
                                         {"q.lora_B.weight", DType::f16, {4, 2}},
                                         {"q.lora_magnitude_vector", DType::f32, {4}},
                                         {"wte.trainable_tokens_delta", DType::f32, {1, 4}}};
  const std::string header = safetensors_header(entries, {});
  const std::string weights = header + std::string(80, '\0');
  ThreadPool threads(1);
  const auto merge = [&](const std::string& config_text, const std::string& weights_text) {
    std::ofstream(folder.path() / "adapter_config.json") << config_text;
    std::ofstream(folder.path() / "adapter_model.safetensors", std::ios::binary) << weights_text;
    std::map<std::string, Tensor> base{{"q.weight", Tensor(DType::bf16, {4, 4})},
                                       {"wte.weight", Tensor(DType::f32, {3, 4})}};
    return error_of([&] {
      LoraAdapter adapter(folder.path(), {folder.path(), "adapter"});
      adapter.load();
      adapter.merge_into(base, adapter.adapted(Config::of({{"model_type", "llama"}}, "base")), threads);
    });
  };
  ASSERT_THAT(merge(config, weights), HasSubstr("nothing was thrown"));
  for_each_mutation(config, config.size(), 400, [&](const std::string& damaged) { merge(damaged, weights); });
  for_each_mutation(weights, header.size(), 400, [&](const std::string& damaged) { merge(config, damaged); });
}

}  // namespace
}  // namespace planish
