#pragma once

#include "models/families.h"

// The families that encode text or images, and generate nothing.

namespace planish {

/// Their values of `model_type`.
std::vector<std::string> encoder_families();

/// Whether the config is of one of them, and names no class or code that planish lacks. With a task, any class of
/// transformers that holds the plain encoder will do.
bool is_native_encoder(const Config& config, const std::string& task);
Blueprint describe_encoder(const Config& config, const std::string& task);

// Each defined in its file under families/.
Blueprint describe_bert(const Config& config, const std::string& task);
Blueprint describe_distilbert(const Config& config, const std::string& task);
Blueprint describe_resnet(const Config& config, const std::string& task);
Blueprint describe_roberta(const Config& config, const std::string& task);
Blueprint describe_timm_resnet(const Config& config, const std::string& task);
Blueprint describe_vit(const Config& config, const std::string& task);
bool is_timm_resnet(const Config& config);

/// The keys of a config that give the sizes of an encoder's layers.
struct EncoderKeys {
  const char* width = "hidden_size";
  const char* heads = "num_attention_heads";
  const char* layers = "num_hidden_layers";
  const char* feed_forward = "intermediate_size";
  const char* activation = "hidden_act";
};

/// With all but the names of its modules.
StackSpec describe_encoder_stack(const Config& config, const EncoderKeys& keys = {});

}  // namespace planish
