// tests/python/test_quantized_checkpoints.py and tests/packers compare these readers with the formats' own libraries.

#include <fstream>
#include <random>

#include "base/json.h"
#include "models/quantized/quantized.h"
#include "support/testing.h"

namespace planish {
namespace {

struct QuantizedSample {
  Json settings;
  std::map<std::string, Tensor> tensors;
};

Tensor filled(DType dtype, const std::vector<int64_t>& shape, const std::vector<double>& pattern) {
  const Tensor numbers(DType::f64, shape);
  for (size_t index = 0; double& number : numbers.values<double>()) number = pattern[index++ % pattern.size()];
  return converted(numbers, dtype);
}

// Each is a module of 8 outputs and 32 inputs in two groups.
std::vector<QuantizedSample> quantized_samples() {
  using enum DType;
  return {
      {Json::parse(R"({"quant_method": "gptq", "bits": 4, "group_size": 16, "sym": false})"),
       {{"m.qweight", filled(i32, {4, 8}, {0x76543210})},
        {"m.qzeros", filled(i32, {2, 1}, {0x11111111, 0x22222222})},
        {"m.scales", filled(f16, {2, 8}, {0.5})},
        {"m.g_idx", filled(i32, {32}, {0, 1})}}},
      {Json::parse(R"({"quant_method": "awq", "bits": 4, "group_size": 16})"),
       {{"m.qweight", filled(i32, {32, 1}, {0x76543210})},
        {"m.qzeros", filled(i32, {2, 1}, {0, 0x11111111})},
        {"m.scales", filled(f16, {2, 8}, {2})}}},
      {Json::parse(R"({"quant_method": "fp8", "weight_block_size": [4, 16]})"),
       {{"m.weight", filled(f8e4m3fn, {8, 32}, {1.5})}, {"m.weight_scale_inv", filled(f32, {2, 2}, {1, 2, 3, 4})}}},
      {Json::parse(R"({"quant_method": "compressed-tensors", "config_groups": {"a": {"targets": ["Linear"],
                       "weights": {"num_bits": 4, "group_size": 16, "symmetric": false}, "input_activations": {}}}})"),
       {{"m.weight_packed", filled(i32, {8, 4}, {0x76543210})},
        {"m.weight_shape", filled(i64, {2}, {8, 32})},
        {"m.weight_scale", filled(bf16, {8, 2}, {1, 2})},
        {"m.weight_zero_point", filled(i32, {1, 2}, {0x76543210})},
        {"m.weight_g_idx", filled(i32, {32}, {-1})},
        {"m.input_scale", filled(f32, {1}, {0.5})}}},
  };
}

StoredWeight weight_of_sample(const QuantizedSample& sample, const TemporaryFolder& folder) {
  const Path path = folder.path() / "config.json";
  std::ofstream(path) << sample.settings;
  Checkpoint checkpoint(sample.tensors, "sample");
  quantized_format(Config::read(path))(checkpoint);
  return checkpoint.take_with_input("m.weight", {8, 32});
}

TEST(QuantizedCheckpoints, ReadTheirLayouts) {
  const TemporaryFolder folder;
  // Of row 5: its columns 0, 1, 16 and 17.
  const std::vector<std::vector<float>> expected{{-1, 0, -1, 0}, {12, 12, 10, 10}, {4.5, 4.5, 6, 6}, {-5, -4, -10, -8}};
  for (size_t index = 0; const QuantizedSample& sample : quantized_samples()) {
    const StoredWeight weight = weight_of_sample(sample, folder);
    std::vector<float> row(32);
    weight.data->decode_row(5, row.data());
    EXPECT_EQ((std::vector{row[0], row[1], row[16], row[17]}), expected[index++]) << sample.settings;
  }
  EXPECT_EQ(weight_of_sample(quantized_samples()[0], folder).input.order[17], 3);
}

TEST(QuantizedCheckpoints, AnInputStepIsNeverDropped) {
  const TemporaryFolder folder;
  Checkpoint checkpoint(std::map<std::string, Tensor>{}, "sample");
  checkpoint.add("m.weight", weight_of_sample(quantized_samples()[0], folder));
  EXPECT_THAT(error_of([&] { checkpoint.take("m.weight", {8, 32}); }), HasSubstr("reordered or rounded"));
}

void mutate(QuantizedSample& sample, std::mt19937& random) {
  const auto any = [&](auto& list) { return std::next(list.begin(), random() % list.size()); };
  static const std::vector<int64_t> numbers{-1, 0, 1, 2, 3, 4, 7, 8, 16, 31, 32, 33, 1 << 30, int64_t{1} << 62};
  if (random() % 3 == 0) {
    Json flat = sample.settings.flatten();
    *any(flat) = *any(numbers);
    sample.settings = flat.unflatten();
    if (random() % 4 == 0) sample.settings["dynamic"] = {{"m", 1}};
    return;
  }
  const auto entry = any(sample.tensors);
  std::vector<int64_t> shape = entry->second.shape();
  DType dtype = entry->second.dtype();
  const unsigned change = random() % 6;
  if (change == 0) return void(sample.tensors.erase(entry));
  if (change == 1) dtype = static_cast<DType>(random() % 18);
  if (change == 2) shape.resize(random() % 4, 1);
  if (change == 3 && !shape.empty()) *any(shape) = random() % 34;
  entry->second = filled(dtype, shape, {static_cast<double>(*any(numbers)), static_cast<double>(*any(numbers))});
}

TEST(QuantizedCheckpoints, SurviveMutations) {
  const TemporaryFolder folder;
  std::mt19937 random(1);
  int accepted = 0;
  for (int round = 0; round < 2000; ++round) {
    QuantizedSample sample = quantized_samples()[round % 4];
    for (int count = 1 + round / 4 % 2; count > 0; --count) mutate(sample, random);
    try {
      EXPECT_EQ(weight_of_sample(sample, folder).data->decoded().size(), 8 * 32);
      ++accepted;
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::AnyOf(HasSubstr("sample"), HasSubstr("config.json")));
    }
  }
  EXPECT_THAT(accepted, AllOf(testing::Gt(200), testing::Lt(1500)));
}

}  // namespace
}  // namespace planish
