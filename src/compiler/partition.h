#pragma once

#include <unordered_set>

#include "compiler/backend.h"

namespace planish {

/// Copies a value to the other side, or from the caller's memory to pinned memory. Files never hold it.
struct Transfer {
  static constexpr std::string_view kName = "Transfer";
  static constexpr OpTraits kTraits{};
  enum Way : int64_t { kPin, kUpload, kDownload };
  int64_t way = kUpload;

  void fields(auto visit) { visit("way", way); }
  TensorType infer(OperandTypes in) const { return {in[0]->dtype, in[0]->shape, in[0]->encoding, in[0]->integers}; }
  std::unique_ptr<Kernel> make_kernel() const;
};

/// Which inputs and outputs the caller keeps wherever the Program has them. All others are in the host's memory.
/// A state is always kept.
struct Residence {
  size_t first_kept_input = SIZE_MAX;
  bool keeps_outputs = false;
  /// Inputs that are on the device whatever reads them. With any, so are all the outputs.
  std::span<const size_t> device_inputs;
};

struct Placement {
  /// Transfers and views are in neither.
  std::unordered_set<const Node*> device_nodes;
  /// The host's nodes that do more than work out sizes.
  std::unordered_set<const Node*> left_to_host;
  std::unordered_set<const Value*> device_values;
};

/// Whether the node's result is its first operand's memory. A reshaped encoded constant has to be decoded.
bool is_view(const Node& node);

/// Gives each node and value a side, and adds a Transfer wherever a node reads from the other.
Placement partition(Graph& graph, const DeviceBackend& backend, const Residence& residence);

}  // namespace planish
