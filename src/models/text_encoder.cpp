#include "models/text_encoder.h"

#include "ops/attention.h"
#include "ops/layers.h"

namespace planish {
namespace {

class TextEncoderBuilder {
 public:
  /// `own_task` is the one that the checkpoint was trained for, if it says.
  TextEncoderBuilder(const TextEncoderSpec& spec, const HeadFacts& head, const std::string& own_task,
                     Checkpoint& checkpoint)
      : spec_(spec),
        head_(head),
        checkpoint_(checkpoint),
        modules_(graph_, checkpoint),
        layers_(modules_, own_task != head.task && !checkpoint.is_shapes_only()) {
    checkpoint.rename(spec.prefix, "");
    for (const char* buffer : {"embeddings.position_ids", "embeddings.token_type_ids"}) checkpoint.discard(buffer);
    // The heads for texts and for tokens share this name.
    if (!own_task.empty() && own_task != head.task) checkpoint.discard("classifier.");
  }

  Graph build() {
    const Term ids = input("input_ids");
    const Term mask = input("attention_mask");
    const std::vector shape{spec_.vocabulary, spec_.width};
    const std::string words = "embeddings.word_embeddings";
    Term table;
    if (head_.task == kFillMask)
      std::tie(table, decoder_) = modules_.embedding_and_head(words + ".weight", spec_.filler.decoder + ".weight",
                                                              shape, spec_.ties_embeddings);
    else
      table = modules_.parameter(words + ".weight", shape);
    const Term embedded = with_types_and_positions(named(table.apply(Gather{}, ids), words), ids);
    add_outputs(build_stack(modules_, spec_.stack, modules_.norm(embedded, "embeddings.LayerNorm", spec_.stack.norm),
                            {.score_biases = {padding_bias(mask)}}));
    for (const std::string& other : {spec_.pooler, spec_.filler.dense, spec_.filler.norm, spec_.filler.decoder,
                                     spec_.filler.bias, std::string("cls.seq_relationship")})
      if (!other.empty()) checkpoint_.discard(other);
    return std::move(graph_);
  }

 private:
  Term input(const std::string& name) {
    return modules_.input(name, {DType::i64, {Dim::symbol("batch"), Dim::symbol("length")}});
  }

  Term look_up(const std::string& module, int64_t rows, Term indices) {
    return named(modules_.parameter(module + ".weight", {rows, spec_.width}).apply(Gather{}, indices), module);
  }

  Term positions(Term ids) const {
    if (!spec_.padding_id) return ids.apply(Positions{});
    const Term padding = ids.integer(*spec_.padding_id);
    const Term counted = ids.call("Equal", padding).choose(ids.integer(0), ids.integer(1));
    return counted.apply(Accumulate{}, ids.integer(1)) * counted + padding;
  }

  Term with_types_and_positions(Term x, Term ids) {
    const std::string types = "embeddings.token_type_embeddings";
    if (spec_.token_types > 1) x = x + look_up(types, spec_.token_types, input("token_type_ids"));
    if (spec_.token_types == 1)
      x = x + modules_.derived(types + ".weight", {1, spec_.width},
                               [](const Tensor& row) { return row.reshaped({row.size()}); });
    return x + look_up("embeddings.position_embeddings", spec_.positions, positions(ids));
  }

  Term mask_logits(Term states) {
    const TextEncoderSpec::MaskFiller& names = spec_.filler;
    const Term hidden = layers_.linear(states, names.dense, spec_.width).apply(Activation{names.activation});
    const std::string own_bias = names.decoder + ".bias";
    const Term bias = layers_.bias(checkpoint_.has(own_bias) ? own_bias : names.bias, spec_.vocabulary);
    return layers_.norm(hidden, names.norm, spec_.stack.norm).apply(Linear{}, decoder_, bias);
  }

  void add_outputs(Term states) {
    const int64_t labels = std::ssize(head_.labels);
    if (head_.task == kTextClassification) {
      const Term hidden = layers_.linear(first_token(states), spec_.classifier.hidden, spec_.width);
      const Term active = spec_.classifier.uses_relu ? hidden.apply(Activation{"relu"}) : hidden.call("Tanh");
      modules_.output("logits", layers_.linear(active, spec_.classifier.output, labels));
    } else if (head_.task == kTokenClassification) {
      modules_.output("logits", layers_.linear(states, "classifier", labels));
    } else if (head_.task == kQuestionAnswering) {
      const Term both = layers_.linear(states, "qa_outputs", 2);
      modules_.output("start_logits", both.columns(0, 1).squeeze({-1}));
      modules_.output("end_logits", both.columns(1, 2).squeeze({-1}));
    } else if (head_.task == kFillMask) {
      modules_.output("logits", mask_logits(states));
    } else {
      modules_.output("last_hidden_state", states);
      if (checkpoint_.has(spec_.pooler + ".weight"))
        modules_.output("pooler_output",
                        modules_.linear(first_token(states), spec_.pooler, spec_.width, true).call("Tanh"));
    }
  }

  const TextEncoderSpec& spec_;
  const HeadFacts& head_;
  Checkpoint& checkpoint_;
  Graph graph_;
  Modules modules_;
  HeadLayers layers_;
  Term decoder_;
};

}  // namespace

Blueprint describe_text_encoder(const TextEncoderSpec& spec, const Config& config, const std::string& task) {
  HeadFacts head = choose_head(
      config, task, {kFeatureExtraction, kTextClassification, kTokenClassification, kQuestionAnswering, kFillMask});
  head.positions = spec.positions - (spec.padding_id ? *spec.padding_id + 1 : 0);
  if (head.positions < 1) config.refuse("max_position_embeddings", "it leaves no room for a token. Correct the file");
  return {.build = [spec, head, own = task_of_class(config)](
                       Checkpoint& checkpoint) { return TextEncoderBuilder(spec, head, own, checkpoint).build(); },
          .head = head};
}

}  // namespace planish
