// BERT, RoBERTa and XLM-R, and DistilBERT.

#include "models/text_encoder.h"

namespace planish {
namespace {

TextEncoderSpec describe_bert_like(const Config& config, const EncoderKeys& keys = {}) {
  if (config.text("position_embedding_type", "absolute") != "absolute")
    config.refuse("position_embedding_type", "planish supports only absolute positions in this family");
  TextEncoderSpec spec{.prefix = "bert.",
                       .width = config.size(keys.width, 768),
                       .vocabulary = config.size("vocab_size"),
                       .positions = config.size("max_position_embeddings", 512),
                       .token_types = config.size("type_vocab_size", 2),
                       .stack = describe_encoder_stack(config, keys),
                       .pooler = "pooler.dense",
                       .classifier = {"pooler.dense", "classifier"},
                       .ties_embeddings = config.flag("tie_word_embeddings", true)};
  StackSpec& stack = spec.stack;
  stack.layer_prefix = "encoder.layer.";
  stack.norms_follow = true;
  stack.attention.query = "attention.self.query";
  stack.attention.key = "attention.self.key";
  stack.attention.value = "attention.self.value";
  stack.attention.output = "attention.output.dense";
  stack.attention.norm = "attention.output.LayerNorm";
  stack.feed_forward.up = "intermediate.dense";
  stack.feed_forward.down = "output.dense";
  stack.feed_forward.norm = "output.LayerNorm";
  spec.filler = {"cls.predictions.transform.dense", stack.feed_forward.activation,
                 "cls.predictions.transform.LayerNorm", "cls.predictions.decoder", "cls.predictions.bias"};
  return spec;
}

}  // namespace

Blueprint describe_bert(const Config& config, const std::string& task) {
  return describe_text_encoder(describe_bert_like(config), config, task);
}

Blueprint describe_roberta(const Config& config, const std::string& task) {
  TextEncoderSpec spec = describe_bert_like(config);
  spec.prefix = "roberta.";
  spec.padding_id = config.size("pad_token_id", 1, 0);
  spec.classifier = {"classifier.dense", "classifier.out_proj"};
  spec.filler = {"lm_head.dense", "gelu", "lm_head.layer_norm", "lm_head.decoder", "lm_head.bias"};
  return describe_text_encoder(spec, config, task);
}

Blueprint describe_distilbert(const Config& config, const std::string& task) {
  TextEncoderSpec spec = describe_bert_like(config, {"dim", "n_heads", "n_layers", "hidden_dim", "activation"});
  spec.prefix = "distilbert.";
  spec.token_types = 0;
  spec.pooler = "";
  spec.classifier = {"pre_classifier", "classifier", true};
  StackSpec& stack = spec.stack;
  spec.filler = {"vocab_transform", stack.feed_forward.activation, "vocab_layer_norm", "vocab_projector",
                 "vocab_projector.bias"};
  stack.norm.epsilon = 1e-12F;
  stack.layer_prefix = "layer.";
  stack.attention.query = "attention.q_lin";
  stack.attention.key = "attention.k_lin";
  stack.attention.value = "attention.v_lin";
  stack.attention.output = "attention.out_lin";
  stack.attention.norm = "sa_layer_norm";
  stack.feed_forward.up = "ffn.lin1";
  stack.feed_forward.down = "ffn.lin2";
  stack.feed_forward.norm = "output_layer_norm";
  Blueprint blueprint = describe_text_encoder(spec, config, task);
  // A Checkpoint has taken "transformer." off the layers of a model without a head.
  blueprint.build = [build = blueprint.build](Checkpoint& checkpoint) {
    checkpoint.rename("distilbert.transformer.", "");
    return build(checkpoint);
  };
  return blueprint;
}

}  // namespace planish
