#pragma once

#include "convert/described_decoder.h"
#include "formats/gguf_writer.h"

namespace planish {

/// Writes a native decoder as GGUF, without rounding. A graph may be the source's with other weights, Encode nodes or
/// states; the last two are left to the runtime. Anything else throws RoundedOtherwise.
class GgufExporter {
 public:
  /// Throws if the model cannot be a GGUF in any encoding. It keeps no reference to `source`, which needs no data.
  explicit GgufExporter(const Bundle& source);

  /// In place of the source's. With a recipe, the file has room for measurements.
  void set_recipe(std::string json) { recipe_ = std::move(json); }

  /// The matrices whose encoding is free. All other constants are stored as f32.
  const std::vector<WeightSlot>& slots() const { return slots_; }
  /// What write() would write. The graph's constants need no data.
  uint64_t file_bytes(const Graph& graph) const;
  void write(const Graph& graph, OutputFile& file) const;
  /// Fills the room that write() left. Too long a text is left out.
  void write_measurements(const std::string& json, OutputFile& file) const;

  /// Makes the file appear, with its Modelfile; see commit_with_modelfile().
  void commit(OutputFile& file) const;

 private:
  struct Planned;
  std::vector<Planned> tensors_of(const Graph& graph) const;
  std::string header_of(const std::vector<Planned>& tensors) const;
  GgufMetadata first_keys(const std::string& measurements) const;

  DescribedDecoder model_;
  std::string architecture_;
  std::string model_name_;
  std::string recipe_;
  GgufMetadata keys_;
  std::map<std::string, Constant> rope_divisors_;
  std::vector<WeightSlot> slots_;
  std::string modelfile_lines_;
};

}  // namespace planish
