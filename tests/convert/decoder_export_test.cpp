#include "base/json.h"
#include "convert/checkpoint_export.h"
#include "convert/gguf/blocks.h"
#include "convert/gguf/export/export.h"
#include "convert/gguf/import.h"
#include "models/families.h"
#include "ops/quantization.h"
#include "support/graphs.h"

namespace planish {
namespace {

// Its constants have no data.
Bundle sketched_decoder(const std::string& family) {
  const Json config{{"model_type", family},     {"architectures", Json::array()}, {"vocab_size", 41},
                    {"hidden_size", 256},       {"intermediate_size", 96},        {"num_hidden_layers", 2},
                    {"num_attention_heads", 4}, {"num_key_value_heads", 2},       {"num_experts", 3},
                    {"num_experts_per_tok", 2}, {"tie_word_embeddings", true},    {"max_position_embeddings", 16}};
  Checkpoint shapes = Checkpoint::of_shapes_only();
  return {.name = "m",
          .graph = build_decoder(describe_decoder(Config::of(config, "m")), shapes),
          .facts = {.architecture = family, .config = json_text(config)}};
}

Constant random_blocks(const std::vector<int64_t>& shape, const Encoding& encoding) {
  if (!encoding.is_packed()) return make_constant(converted(random_tensor(shape), encoding.float_type()));
  const EncodedTensor weight = EncodedTensor::blank(shape, encoding);
  for (uint32_t& word : weight.codes().values<uint32_t>())
    word = test_random()() & (encoding.codes == Encoding::Codes::fp8 ? 0xfefefefe : ~0U);  // no NaN
  for (const Tensor& level : std::span(weight.parts()).subspan(1)) {
    std::vector<float> entries(level.size());
    for (float& entry : entries) entry = static_cast<float>(test_random()() % 16);
    convert_elements(entries.data(), DType::f32, level.data(), level.dtype(), level.size());
  }
  return std::make_shared<const EncodedTensor>(weight);
}

struct FilledSlots {
  Graph graph;
  uint64_t bytes = 0;
};

FilledSlots with_random_options(const Graph& source, const std::vector<WeightSlot>& slots, bool has_data) {
  FilledSlots filled{source.clone()};
  std::map<std::string, Encoding> chosen;
  for (const WeightSlot& slot : slots) {
    const Offer& option = slot.options[test_random()() % slot.options.size()];
    filled.bytes += option.bytes;
    for (const std::string& name : slot.weights) chosen[name] = option.encoding;
  }
  for (Value* value : filled.graph.constants()) {
    if (value->name.empty()) continue;
    const std::vector<int64_t>& shape = value->constant->shape();
    const Constant weight =
        has_data ? random_blocks(shape, chosen[value->name])
                 : std::make_shared<EncodedTensor>(EncodedTensor::without_data(shape, chosen[value->name]));
    filled.graph.replace(value, filled.graph.add_constant(value->name, weight));
  }
  return filled;
}

void expect_same_weights(const Graph& read, const Graph& original) {
  const Values written = original.constants();
  ASSERT_EQ(read.constants().size(), written.size());
  for (size_t index = 0; const Value* value : read.constants()) {
    const EncodedTensor& weight = *written[index++]->constant;
    EXPECT_EQ(value->constant->encoding(), weight.encoding()) << value->name;
    EXPECT_TRUE(values_of(value->constant->decoded()) == values_of(weight.decoded())) << value->name;
  }
}

TEST(GgufExport, KeepsAnyChoiceOfTypesAndKnowsItsSizeBeforehand) {
  const TemporaryFolder folder;
  for (const char* family : {"llama", "mixtral", "phi3", "gpt2"}) {
    const Bundle source = sketched_decoder(family);
    GgufExporter exporter(source);
    exporter.set_recipe(R"({"a":1})");
    const FilledSlots sketch = with_random_options(source.graph, exporter.slots(), false);
    const FilledSlots filled = with_random_options(source.graph, exporter.slots(), true);
    OutputFile file(folder.path() / "m.gguf");
    exporter.write(filled.graph, file);
    exporter.write_measurements(R"({"kl":0.5})", file);
    EXPECT_EQ(file.size(), exporter.file_bytes(sketch.graph) - sketch.bytes + filled.bytes);

    const Bundle read = import_gguf_parts({file.pending_path()}, {.name = "m"}, Contents::everything);
    EXPECT_EQ(read.facts.recipe + read.facts.measurements, R"({"a":1}{"kl":0.5})");
    expect_same_weights(read.graph, filled.graph);
  }
}

TEST(GgufExport, JoinsWhatTheFileJoinsAndOffersOnlyWholeBlocks) {
  const GgufExporter exporter(sketched_decoder("mixtral"));
  ASSERT_EQ(exporter.slots().size(), 1 + 2 * 7);
  const WeightSlot& down = exporter.slots().back();
  EXPECT_THAT(down.weights, testing::AllOf(testing::SizeIs(3), testing::Each(testing::EndsWith(".w2.weight"))));
  EXPECT_EQ(find_ggml_type(down.options[0].encoding)->name, "IQ4_NL");
  EXPECT_EQ(exporter.slots()[0].options.size(), ggml_types().size());
}

TEST(GgufExport, RefusesOtherNodesEncodingsAndScales) {
  const Bundle source = sketched_decoder("llama");
  const GgufExporter exporter(source);
  const TemporaryFolder folder;
  const auto error_with = [&](const std::function<void(Graph&, Node&)>& change) {
    Graph graph = with_random_options(source.graph, exporter.slots(), true).graph;
    Node& head = *graph.outputs()[0].value->producer;
    const Graph::InsertionPoint before(graph, head);
    change(graph, head);
    OutputFile file(folder.path() / "m.gguf");
    return error_of([&] { exporter.write(graph, file); });
  };
  EXPECT_THAT(
      error_with([](Graph& graph, Node& head) { graph.set_operand(head, 0, graph.add(Rotate{32}, {head.inputs[0]})); }),
      HasSubstr("a Rotate node"));
  for (const auto& [text, expected] : {std::pair{"int4/i8:32/bf16:0", "none of GGUF's types"},
                                       {"int3/i8:16/f16:256", "outside the -32 to 31 that Q3_K holds"}}) {
    const Constant weight = random_blocks({41, 256}, Encoding::parse(text));
    weight->scales(0).values<int8_t>()[99] = 32;
    EXPECT_THAT(
        error_with([&](Graph& graph, Node& head) { graph.set_operand(head, 1, graph.add_constant("w", weight)); }),
        HasSubstr(expected));
  }
}

TEST(GgufExport, LeavesNoModelfileIfTheFileCannotAppear) {
  const TemporaryFolder folder;
  const GgufExporter exporter(sketched_decoder("llama"));
  OutputFile file(folder.path() / "m.gguf");
  create_directory(file.path());
  EXPECT_THAT(error_of([&] { exporter.commit(file); }), HasSubstr("cannot write"));
  EXPECT_FALSE(exists(folder.path() / "m.Modelfile"));
}

TEST(CompressedTensorsExport, TakesEveryOptionAndKnowsItsSizeBeforehand) {
  const TemporaryFolder folder;
  // The experts of both layers share a slot.
  for (const auto& [family, slots] : {std::pair{"llama", 8}, {"mixtral", 5}, {"phi3", 8}}) {
    const Bundle source = sketched_decoder(family);
    const CheckpointExporter exporter(source, "compressed-tensors");
    EXPECT_EQ(exporter.slots().size(), slots);
    const Graph graph = with_random_options(source.graph, exporter.slots(), true).graph;
    exporter.write(graph, folder.path() / family);
    uint64_t bytes = 0;
    for (const auto& entry : std::filesystem::directory_iterator(folder.path() / family)) bytes += entry.file_size();
    EXPECT_EQ(bytes, exporter.file_bytes(graph));
    expect_same_weights(load_bundle(folder.path() / family, Contents::everything, {}).graph, graph);
  }
}

}  // namespace
}  // namespace planish
