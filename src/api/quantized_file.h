#pragma once

#include "api/quantize_data.h"

namespace planish {

/// Throws if writing `output` would replace the model, or a file that the settings name.
void require_safe_output(const Path& output, const Bundle& source, const QuantizeSettings& settings);

/// Where `quantize` and `compress` put their result, so that it can be measured as written before it appears under its
/// name.
class QuantizedFile {
 public:
  /// In the format of the settings. It makes no file until open().
  static std::unique_ptr<QuantizedFile> make(const Path& path, Engine& source, ModelFacts facts,
                                             const QuantizeSettings& settings, const QuantizeData& data);

  virtual ~QuantizedFile() = default;
  virtual void set_recipe(std::string json) = 0;
  /// For a graph whose weights need no data.
  virtual uint64_t bytes_for(const Graph& sketch) const = 0;
  /// Throws if there is no room for that much.
  virtual void open(uint64_t bytes) = 0;
  /// May change the graph to what the format holds.
  virtual void write(Graph& graph) = 0;
  /// The format's own name for the type of a weight.
  virtual std::string type_name(const Value& weight) const { return type_name_of(weight); }
  virtual Bundle reopen(Contents contents) const = 0;
  /// `measurements` is a JSON object, or empty.
  virtual void commit(const std::string& measurements) = 0;
};

}  // namespace planish
