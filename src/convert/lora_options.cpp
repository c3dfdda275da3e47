#include "convert/lora_options.h"

#include <set>

#include "base/error.h"
#include "base/strings.h"

namespace planish {
namespace {

constexpr size_t kMaxAdapterKeys = 20'000;

// Options that are honoured, or that only matter in training. Any other must be off.
bool is_known_lora_option(const std::string& key) {
  static const std::set<std::string> known{"alpha_pattern",
                                           "astra_config",
                                           "auto_mapping",
                                           "base_model_name_or_path",
                                           "bias",
                                           "corda_config",
                                           "ensure_weight_tying",
                                           "eva_config",
                                           "exclude_modules",
                                           "fan_in_fan_out",
                                           "inference_mode",
                                           "init_lora_weights",
                                           "layers_pattern",
                                           "layers_to_transform",
                                           "loftq_config",
                                           "lora_alpha",
                                           "lora_bias",
                                           "lora_dropout",
                                           "lora_ga_config",
                                           "megatron_core",
                                           "merge_weights",
                                           "modules_to_save",
                                           "peft_type",
                                           "peft_version",
                                           "qalora_group_size",
                                           "r",
                                           "rank_pattern",
                                           "revision",
                                           "runtime_config",
                                           "target_modules",
                                           "task_type",
                                           "trainable_token_indices",
                                           "use_dora",
                                           "use_rslora"};
  return known.contains(key);
}

}  // namespace

void check_lora_options(const Config& config, const OrderedJson& options) {
  if (config.text("peft_type", "LORA") != "LORA")
    config.refuse("peft_type", fmt::format("planish merges only LORA. {}", kMergeAdvice));
  for (const auto& [key, value] : options.items())
    if (!is_known_lora_option(key) && !value.empty() && value != false)
      config.refuse(key, fmt::format("planish cannot honour that. {}", kMergeAdvice));
  // Others, such as pissa, olora and loftq, change the base's weights as well.
  static const std::set<std::string> harmless{"gaussian", "eva", "orthogonal"};
  if (const char* key = "init_lora_weights"; options.contains(key) && options[key].is_string())
    if (!harmless.contains(lower_case(config.text(key))))
      config.refuse(key, fmt::format("the adapter then needs a changed base. {}", kMergeAdvice));
}

OrderedJson read_lora_options(const Path& path) {
  if (read_json(path).flatten().size() > kMaxAdapterKeys)
    fail("{} has more than {} values. Check that it is an adapter's config.", path.string(), kMaxAdapterKeys);
  return OrderedJson::parse(read_file(path, kMaxJsonBytes));
}

}  // namespace planish
