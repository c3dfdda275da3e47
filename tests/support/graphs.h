#pragma once

#include <cmath>
#include <numeric>
#include <random>

#include "ir/vptq_matrix.h"
#include "ops/attention.h"
#include "ops/builder.h"
#include "ops/layers.h"
#include "runtime/executor.h"
#include "support/testing.h"

namespace planish {

inline std::mt19937& test_random() {
  static thread_local std::mt19937 random;
  static thread_local const void* seeded_for = nullptr;
  // Each test sees the same numbers, whichever ran before it.
  if (const void* test = testing::UnitTest::GetInstance()->current_test_info(); std::exchange(seeded_for, test) != test)
    random.seed(1);
  return random;
}

inline Tensor random_tensor(std::vector<int64_t> shape, float deviation = 1) {
  const Tensor tensor(DType::f32, std::move(shape));
  std::normal_distribution<float> normal(0, deviation);
  for (float& value : tensor.values<float>()) value = normal(test_random());
  return tensor;
}

inline Tensor floats(std::vector<int64_t> shape, const std::vector<float>& values) {
  return make_tensor(DType::f32, std::move(shape), values);
}

inline std::vector<float> values_of(const Tensor& tensor) {
  const Tensor wide = converted(tensor, DType::f32);
  return {wide.values<float>().begin(), wide.values<float>().end()};
}

/// What GGUF files and quantized checkpoints bring, and some odder ones.
inline std::vector<Encoding> foreign_encodings() {
  std::vector<Encoding> all;
  for (const char* text :
       {"int4/f16:32", "uint5/f16:32+f16:32", "int8/f16:32", "uint2/u8:16/f16:256+u8:16+f16:256", "int3/i8:16/f16:256",
        "uint4/u8:32/f16:256+u8:32+f16:256", "int6/i8:16/f16:256", "iq4/i8:32/f16:256", "uint4/f16:128-u8:128",
        "uint8/bf16:0-u8:0", "fp8/f32:128", "fp8/bf16:0", "int1/f32:48-i8:96", "uint7/f32:1024-f16:16+bf16:0"})
    all.push_back(Encoding::parse(text));
  return all;
}

/// Packed weights get any finite code and any small scale that the format can hold. All are of about unit size over a
/// row.
inline Constant random_weight(int64_t rows, int64_t columns, const Encoding& encoding = {}) {
  const float size = 1 / std::sqrt(static_cast<float>(columns));
  if (!encoding.is_packed())
    return make_constant(converted(random_tensor({rows, columns}, size), encoding.float_type()));
  const auto weight = std::make_shared<EncodedTensor>(EncodedTensor::blank({rows, columns}, encoding));
  if (encoding.is_overlap())
    for (uint8_t& byte : weight->codes().values<uint8_t>()) byte = test_random()();
  else
    for (uint32_t& word : weight->codes().values<uint32_t>()) word = test_random()();
  if (encoding.codes == Encoding::Codes::fp8)
    for (uint32_t& word : weight->codes().values<uint32_t>())
      word ^= (((word & 0x7f7f7f7fU) + 0x01010101U) & 0x80808080U) >> 7;
  for (size_t level = 0; level + 1 < weight->parts().size(); ++level) {
    const Tensor& part = weight->scales(level);
    if (!is_float(part.dtype())) {
      for (uint8_t& entry : part.values<uint8_t>()) entry = test_random()();
      continue;
    }
    const Tensor entries = random_tensor(part.shape(), size / static_cast<float>(32 << encoding.bits));
    convert_elements(entries.data(), DType::f32, part.data(), part.dtype(), part.size());
  }
  return weight;
}

inline Constant random_vptq_weight(int64_t rows, int64_t columns, const VptqForm& form) {
  const auto weight = std::make_shared<EncodedTensor>(EncodedTensor::blank({rows, columns}, Encoding::of_vptq(form)));
  for (const Tensor& part : weight->parts()) {
    if (is_float(part.dtype()))
      convert_elements(random_tensor(part.shape()).data(), DType::f32, part.data(), part.dtype(), part.size());
    else
      std::generate_n(static_cast<uint8_t*>(part.data()), part.bytes(), std::ref(test_random()));
  }
  const std::span<uint16_t> order = weight->parts()[VptqMatrix::kOrder].values<uint16_t>();
  std::iota(order.begin(), order.end(), 0);
  std::ranges::shuffle(order, test_random());
  return weight;
}

/// The largest difference, as a share of the largest expected magnitude. NaN if either has one.
inline float relative_gap(std::span<const float> actual, std::span<const float> expected) {
  if (actual.size() != expected.size()) return INFINITY;
  float gap = 0;
  float peak = 1e-30F;
  for (size_t i = 0; i < actual.size(); ++i) {
    if (std::isnan(actual[i] - expected[i])) return NAN;
    gap = std::max(gap, std::abs(actual[i] - expected[i]));
    peak = std::max(peak, std::abs(expected[i]));
  }
  return gap / peak;
}

inline ThreadPool& test_threads() {
  static ThreadPool threads(3);
  return threads;
}

inline std::vector<Tensor> run_as_defined(const Graph& graph, const std::vector<Tensor>& inputs) {
  ReferenceBackend reference;
  return run_once(graph.clone(), inputs, reference, test_threads());
}

/// A graph under construction, with values for its inputs.
struct TestGraph {
  Graph graph;
  std::vector<Tensor> inputs;

  Term input(const Tensor& tensor) {
    inputs.push_back(tensor);
    const Shape shape(tensor.shape().begin(), tensor.shape().end());
    return {&graph, graph.add_input("in" + std::to_string(inputs.size()), {tensor.dtype(), shape})};
  }
  Term constant(const Constant& data, const std::string& name = "") { return {&graph, graph.add_constant(name, data)}; }
  Term vector(int64_t length) { return constant(make_constant(random_tensor({length}))); }
  void output(Term term) { graph.add_output("out" + std::to_string(graph.outputs().size()), term.value); }
};

inline constexpr int64_t kTinyVocabulary = 50;

/// A decoder with one block for the table, two for each layer and one for the head.
inline Graph tiny_language_model(int layers = 2, int64_t window = 0, bool is_tied = true) {
  constexpr int64_t kWidth = 32;
  TestGraph g;
  const Term tokens{&g.graph, g.graph.add_input("ids", {DType::i64, {Dim::symbol("batch"), Dim::symbol("length")}})};
  const Term table = g.constant(random_weight(kTinyVocabulary, kWidth), "table");
  const Term rope = tokens.apply(Positions{}).apply(RopeTable{}, tokens.constant(floats({4}, {1, 0.3F, 0.1F, 0.01F})));
  Term x = table.apply(Gather{}, tokens);
  for (int layer = 0; layer < layers; ++layer) {
    const auto linear = [&](Term in, int64_t outputs, const std::string& name) {
      return in.apply(Linear{}, g.constant(random_weight(outputs, in.width()), name + std::to_string(layer)));
    };
    const Term normed = x.apply(RmsNorm{}, g.vector(kWidth));
    const Term q = linear(normed, kWidth, "q").apply(Rope{}, rope);
    const Term k = linear(normed, kWidth / 2, "k").apply(Rope{}, rope);
    x = x + linear(q.apply(Attention{{4, 2, 0.35F, window}}, k, linear(normed, kWidth / 2, "v")), kWidth, "o");
    x = x + linear(linear(x.apply(RmsNorm{}, g.vector(kWidth)), 40, "up").apply(Activation{"silu"}), kWidth, "down");
  }
  const Term head = is_tied ? table : g.constant(random_weight(kTinyVocabulary, kWidth), "head");
  g.graph.add_output("logits", x.apply(RmsNorm{}, g.vector(kWidth)).apply(Linear{}, head).value);
  return std::move(g.graph);
}

inline Tensor random_ids(int64_t batch, int64_t length) {
  const Tensor ids(DType::i64, {batch, length});
  for (int64_t& id : ids.values<int64_t>()) id = static_cast<int64_t>(test_random()() % kTinyVocabulary);
  return ids;
}

}  // namespace planish
