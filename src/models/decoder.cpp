#include "models/decoder.h"

#include "ops/layers.h"

namespace planish {
namespace {

Term decoder_logits(Modules& modules, const DecoderSpec& spec, const Tables& tables, Term tokens,
                    StackContext context) {
  const auto scaled = [](Term x, float scale) { return scale == 1 ? x : x * scale; };
  if (spec.stack.attention.rope || !spec.position_embedding.empty()) context.positions = tokens.apply(Positions{});
  Term x = scaled(named(tables.first.take(0, tokens), spec.embedding), spec.embedding_scale);
  if (!spec.position_embedding.empty()) {
    const Term table = modules.parameter(spec.position_embedding + ".weight", {spec.context, spec.width});
    x = x + named(table.take(0, context.positions), spec.position_embedding);
  }
  const Term logits =
      scaled(build_stack(modules, spec.stack, x, context), spec.head_input_scale).apply(Linear{}, tables.second);
  return spec.logit_cap > 0 ? (logits / spec.logit_cap).call("Tanh") * spec.logit_cap : logits;
}

}  // namespace

Tables tables_of(Modules& modules, const DecoderSpec& spec) {
  return modules.embedding_and_head(spec.embedding + ".weight", spec.head + ".weight", {spec.vocabulary, spec.width},
                                    spec.tied_head);
}

void add_decoder_on(Modules& modules, const DecoderSpec& spec, const Tables& tables, const StackContext& context) {
  const Term tokens =
      modules.input("decoder_input_ids", {DType::i64, {context.memory.shape()[0], Dim::symbol("decoder_length")}});
  modules.output("logits", decoder_logits(modules, spec, tables, tokens, context));
  modules.output("encoder_last_hidden_state", context.memory);
}

Graph build_decoder(const DecoderSpec& spec, Checkpoint& checkpoint) {
  if (spec.find_text_weights) spec.find_text_weights(checkpoint);
  Graph graph;
  Modules modules(graph, checkpoint);
  const Term tokens = modules.input("input_ids", {DType::i64, {Dim::symbol("batch"), Dim::symbol("length")}});
  modules.output("logits", decoder_logits(modules, spec, tables_of(modules, spec), tokens, {}));
  return graph;
}

}  // namespace planish
