#include "convert/planish_file.h"

#include "base/json.h"
#include "convert/graph_json.h"
#include "support/graphs.h"

namespace planish {
namespace {

Json structure_of(const Graph& graph) {
  Values stored;
  return graph_to_json(graph, stored);
}

TEST(PlanishFile, KeepsEverythingAndKnowsItsSizeBeforehand) {
  Graph graph = tiny_language_model();
  graph.replace(graph.outputs()[0].value->producer->inputs[1],
                graph.add_constant("q0", random_weight(kTinyVocabulary, 32, Encoding::integer_weights(5))));
  const TemporaryFolder folder;
  OutputFile file(folder.path() / "a.planish");
  PlanishWriter writer({.context = 9, .stop_tokens = {3, 4}, .recipe = R"({"a":1})"}, {.chat_template_jinja = "hi"});
  writer.write(graph, file);
  writer.write_measurements(R"({"kl":0.5})", file);
  EXPECT_EQ(file.size(), writer.file_bytes(graph));
  file.commit();

  const Bundle bundle = read_planish(file.path(), "a");
  EXPECT_EQ(structure_of(bundle.graph), structure_of(graph));
  const Tensor ids = random_ids(1, 9);
  EXPECT_EQ(values_of(run_as_defined(bundle.graph, {ids})[0]), values_of(run_as_defined(graph, {ids})[0]));
  EXPECT_THAT(bundle.facts.stop_tokens, ElementsAre(3, 4));
  EXPECT_EQ(bundle.facts.recipe + bundle.facts.measurements + bundle.tokenizer.chat_template_jinja,
            R"({"a":1}{"kl":0.5}hi)");
}

TEST(PlanishFile, KeepsForeignEncodingsAsTheyAre) {
  Graph graph;
  const Term x{&graph, graph.add_input("x", {DType::f32, {1, 300}})};
  for (const Encoding& encoding : foreign_encodings()) {
    Value* weight = graph.add_constant("w", random_weight(5, 300, encoding)->picked_rows({4, 0, 2}));
    graph.add_output(encoding.text(), x.apply(Linear{}, x.with(weight)).value);
  }
  const TemporaryFolder folder;
  OutputFile file(folder.path() / "a.planish");
  PlanishWriter({}, {}).write(graph, file);
  file.commit();

  const Values before = graph.constants();
  const Bundle bundle = read_planish(file.path(), "a");
  ASSERT_EQ(bundle.graph.constants().size(), before.size());
  for (size_t index = 0; const Value* after : bundle.graph.constants()) {
    EXPECT_EQ(after->type, before[index]->type);
    EXPECT_EQ(values_of(after->constant->decoded()), values_of(before[index++]->constant->decoded()));
  }
}

TEST(GraphJson, RefusesWhatItCannotHonour) {
  const Graph graph = tiny_language_model(1);
  const auto error_after = [&](const char* place, const Json& value) {
    Json json = Json::parse(structure_of(graph).dump());
    json[Json::json_pointer(place)] = value;
    return error_of([&] {
      graph_from_json(json, [&](const StoredConstant& stored) { return graph.constants()[stored.index]->constant; });
    });
  };
  EXPECT_THAT(error_after("/nodes/0/op", "Teleport"), HasSubstr("Teleport, which needs a newer planish"));
  EXPECT_THAT(error_after("/nodes/0/version", 2), HasSubstr("version 2"));
  EXPECT_THAT(error_after("/nodes/0/attributes/offset", 1), HasSubstr("attribute offset"));
  EXPECT_THAT(error_after("/nodes/0/inputs/0", 999U), HasSubstr("does not exist"));
  EXPECT_THAT(error_after("/nodes/1/inputs/1", 0U), HasSubstr("RopeTable("));
}

}  // namespace
}  // namespace planish
