#pragma once

#include "convert/described_decoder.h"

namespace planish {

/// The file in which a checkpoint's folder keeps its recipe.
inline constexpr const char* kCheckpointRecipe = "planish_recipe.json";

struct CheckpointForm;

/// Writes a native decoder as a checkpoint in compressed-tensors or VPTQ form, without rounding. Graphs are as
/// GgufExporter takes them. A Linear's input is stored as rounded if it comes from an Encode that finds an 8-bit scale
/// for each token, and its weight has codes of the same kind under a scale for each row. Other Encode nodes are left
/// out.
class CheckpointExporter {
 public:
  /// Throws if the model cannot be such a checkpoint in any encoding. It keeps no reference to `source`.
  CheckpointExporter(const Bundle& source, std::string_view format);

  /// In place of the source's.
  void set_recipe(std::string json) { recipe_ = std::move(json); }

  /// The matrices that may have codes, with the usual encodings; VPTQ lists none. All others must stay floats.
  const std::vector<WeightSlot>& slots() const { return slots_; }
  /// Of all the files that write() would write. The graph's constants need no data.
  uint64_t file_bytes(const Graph& graph) const;
  /// Makes `folder`, which may be left incomplete: put it in a TemporaryFolder.
  void write(const Graph& graph, const Path& folder) const;

 private:
  struct Plan;
  Plan plan_for(const Graph& graph) const;
  std::string slot_of(const std::string& weight, const DecoderWeights& weights) const;

  const CheckpointForm* form_;
  DescribedDecoder model_;
  std::string config_;
  std::string recipe_;
  std::map<std::string, std::string> assets_;
  std::vector<WeightSlot> slots_;
};

/// Throws unless a folder can be moved there without replacing anything but an empty one.
void require_free_folder(const Path& folder);

}  // namespace planish
