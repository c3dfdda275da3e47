#include "convert/onnx/export/export.h"
#include "convert/onnx/import.h"
#include "ops/convolution.h"
#include "ops/quantization.h"
#include "support/file_size_limit.h"
#include "support/graphs.h"

namespace planish {
namespace {

// Codes of 8 bits under one scale for each row.
Constant random_rows(int64_t rows, int64_t columns) {
  const auto weight =
      std::make_shared<EncodedTensor>(EncodedTensor::blank({rows, columns}, Encode::int8_with_given_scale()));
  for (uint32_t& word : weight->codes().values<uint32_t>()) word = test_random()();
  std::ranges::copy(values_of(random_tensor({rows}, 0.01F)), weight->scales(0).values<float>().begin());
  return weight;
}

Bundle encoded_network() {
  Bundle bundle{.name = "network"};
  Graph& graph = bundle.graph;
  const auto weight = [&](const Constant& constant) { return Term{&graph, graph.add_constant("w", constant)}; };
  const Conv conv{{{3, 2}, {1, 1}, {1, 1}, {1, 0, 1, 1}}};
  Term x{&graph, graph.add_input("x", {DType::f32, {Dim::symbol("batch"), 3, 4, 70}})};
  x = x.apply(Encode{Encode::int8_with_given_scale()}, x.constant(floats({3, 1, 1}, {0.01F, 0.02F, 0.03F})),
              x.constant(floats({3, 1, 1}, {-100, 0, 5})));
  x = x.apply(conv, weight(random_rows(8, 18)));
  x = x.apply(conv, weight(random_weight(5, 48, Encoding::integer_weights(5))));
  x = x.apply(Linear{}, weight(random_weight(40, 70, Encoding::integer_weights(4))));
  graph.add_output("y", x.apply(Linear{}, weight(random_rows(50, 40))).value);
  return bundle;
}

TEST(OnnxExport, EncodedWeightsComeBackFromExternalData) {
  const Bundle bundle = encoded_network();
  const Tensor x = random_tensor({2, 3, 4, 70});
  const std::vector<float> expected = values_of(run_as_defined(bundle.graph, {x})[0]);
  for (const int64_t opset : {14, 17, 21, 29}) {
    const TemporaryFolder folder;
    const uint64_t bytes = export_onnx(bundle, folder.path() / "m.onnx", {.opset = opset, .max_embedded_bytes = 0});
    const Bundle back = import_onnx(folder.path() / "m.onnx", "m");
    EXPECT_THAT(back.files, ElementsAre(folder.path() / "m.onnx", folder.path() / "m.onnx.data"));
    EXPECT_EQ(back.bytes, bytes);
    EXPECT_LT(relative_gap(values_of(run_as_defined(back.graph, {x})[0]), expected), 1e-6F) << opset;
  }
}

TEST(OnnxExport, EveryForeignEncodingKeepsItsNumbers) {
  for (const Encoding& encoding : foreign_encodings()) {
    Bundle bundle{.name = "network"};
    Graph& graph = bundle.graph;
    const auto weight = [&](const Constant& constant) { return Term{&graph, graph.add_constant("w", constant)}; };
    const Term x{&graph, graph.add_input("x", {DType::f32, {1, 6, 2, 300}})};
    const Conv conv{{{3, 2}, {1, 1}, {1, 1}, {1, 0, 1, 1}}};
    const Term y = x.apply(conv, weight(random_weight(2, 36, encoding)));
    graph.add_output("y", y.apply(Linear{}, weight(random_weight(9, 300, encoding)->picked_rows({8, 1, 4}))).value);
    const Tensor input = random_tensor({1, 6, 2, 300});
    const TemporaryFolder folder;
    export_onnx(bundle, folder.path() / "m.onnx", {});
    EXPECT_LT(relative_gap(values_of(run_as_defined(import_onnx(folder.path() / "m.onnx", "m").graph, {input})[0]),
                           values_of(run_as_defined(graph, {input})[0])),
              1e-5F)
        << encoding.text();
  }
}

TEST(OnnxExport, AFullDiskLeavesNeitherFile) {
  const TemporaryFolder folder;
  const FileSizeLimit limit(5000);
  EXPECT_THAT(error_of([&] { export_onnx(encoded_network(), folder.path() / "m.onnx", {.max_embedded_bytes = 0}); }),
              HasSubstr("cannot write"));
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
}

}  // namespace
}  // namespace planish
