#pragma once

#include <array>

#include "convert/bundle.h"
#include "formats/safetensors.h"

// The `.planish` container. docs/file-format.md describes it.

namespace planish {

inline constexpr int kFormatVersion = 1;
inline constexpr uint64_t kMaxAssetBytes = 256'000'000;

inline constexpr std::array<std::pair<const char*, std::string TokenizerFiles::*>, 4> kTokenizerFiles{{
    {"tokenizer.json", &TokenizerFiles::tokenizer_json},
    {"tokenizer_config.json", &TokenizerFiles::tokenizer_config_json},
    {"special_tokens_map.json", &TokenizerFiles::special_tokens_map_json},
    {"chat_template.jinja", &TokenizerFiles::chat_template_jinja},
}};

/// Checks every checksum. Messages call the file `name`.
Bundle read_planish(const Path& path, const std::string& name, Contents contents = Contents::everything);

/// Writes a model in two steps, so that it can be measured as written before the measurements go in.
class PlanishWriter {
 public:
  PlanishWriter(ModelFacts facts, const TokenizerFiles& tokenizer);

  void set_recipe(std::string json) { facts_.recipe = std::move(json); }
  /// What write() would write. The graph's constants need no data.
  uint64_t file_bytes(const Graph& graph) const;
  void write(const Graph& graph, OutputFile& file);
  /// Fills the room that write() left in the header.
  void write_measurements(const std::string& json, OutputFile& file) const;

 private:
  using Contents = std::vector<std::pair<std::string, Tensor>>;
  Contents contents(const Graph& graph) const;

  ModelFacts facts_;
  Contents assets_;
  std::vector<TensorEntry> entries_;
  size_t header_bytes_ = 0;
};

}  // namespace planish
