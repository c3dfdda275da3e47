#include "models/decoder.h"

#include "ops/layers.h"

namespace planish {

Graph build_decoder(const DecoderSpec& spec, Checkpoint& checkpoint) {
  Graph graph;
  Modules modules(graph, checkpoint);
  const Term tokens = modules.input("input_ids", {DType::i64, {Dim::symbol("batch"), Dim::symbol("length")}});
  const Term positions = tokens.apply(Positions{});
  const auto [embedding, head] = modules.embedding_and_head(spec.embedding + ".weight", spec.head + ".weight",
                                                            {spec.vocabulary, spec.width}, spec.tied_head);
  Term x = named(embedding.take(0, tokens), spec.embedding);
  if (!spec.position_embedding.empty()) {
    const Term table = modules.parameter(spec.position_embedding + ".weight", {spec.context, spec.width});
    x = x + named(table.take(0, positions), spec.position_embedding);
  }
  modules.output("logits", build_stack(modules, spec.stack, x, {.positions = positions}).apply(Linear{}, head));
  return graph;
}

}  // namespace planish
