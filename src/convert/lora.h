#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/json.h"
#include "base/thread_pool.h"
#include "hub/locate.h"
#include "models/config.h"
#include "planish/tensor.h"

namespace planish {

/// A LoRA adapter as peft saves it.
class LoraAdapter {
 public:
  /// Reads adapter_config.json, and throws for an option that planish cannot honour.
  LoraAdapter(std::string model, ModelLocation location);

  const ModelLocation& location() const { return location_; }
  /// The MODEL that it names as its base. For an adapter that was downloaded, that is never a local path.
  std::string base() const;
  /// What --task would be for the head that it was trained with; empty for the base's own.
  std::string task(const Config& base) const;

  /// Fetches and reads the adapter's weights, which what follows needs. Returns their file.
  Path load();
  /// The base's config, with the sizes of the tables and heads that the adapter replaces.
  Config adapted(const Config& base) const;
  void merge_into(std::map<std::string, Tensor>& weights, const Config& base, ThreadPool& threads) const;

 private:
  using Parts = std::map<std::string, Tensor>;

  double scale_of(const std::string& module, int64_t rank) const;
  std::vector<int64_t> trained_tokens(const std::string& module) const;
  bool saves_own_copy(const std::string& module) const;

  std::string model_;
  ModelLocation location_;
  Config config_;
  OrderedJson in_order_;  // the first pattern that fits counts
  /// By module: tensors that take the place of the base's, such as "weight", and LoRA's own, such as "lora_A.weight".
  std::map<std::string, Parts> replacements_;
  std::map<std::string, Parts> updates_;
  std::map<std::string, Tensor> token_rows_;
};

}  // namespace planish
