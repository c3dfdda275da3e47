#include "backends/cuda/admission.h"

#include "backends/cuda/kernels.h"
#include "ops/attention.h"

namespace planish::cuda {
namespace {

const Constant* product_weight(const Node& node, Gpu& gpu) {
  const bool multiplies = node.op.as<Linear>() || node.op.as<Conv>();
  if (!multiplies || !node.inputs[1]->constant || (node.op.as<Linear>() && node.inputs[1]->type.dtype != DType::f32))
    return nullptr;
  const EncodedTensor& weight = *node.inputs[1]->constant;
  const bool needs_cudnn = node.op.as<Conv>() && node.inputs[1]->type.rank() > 2;
  if (needs_cudnn && !gpu.convolution_obstacle().empty()) return nullptr;
  return !weight.encoding().is_packed() || weight.encoding().is_vptq() || TileLayout::of(weight)
             ? &node.inputs[1]->constant
             : nullptr;
}

/// What the node keeps on the card from run to run.
uint64_t state_bytes(const Node& node, int64_t context) {
  if (node.op.traits().state < 0 || node.op.traits().gives_state) return 0;
  const TensorType& state = node.inputs[node.op.traits().state]->type;
  uint64_t bytes = size_of(state.dtype);
  for (const Dim& dim : state.shape) bytes *= dim.known().value_or(ceil_div(context, PagedAttention::kPageTokens));
  return bytes;
}

}  // namespace

Admission::Admission(const Graph& graph, Gpu& gpu, const DeviceWeights& weights, uint64_t room, int64_t context)
    : weights_(weights), room_(room) {
  std::unordered_set<const EncodedTensor*> seen;
  for (const Node& node : graph.nodes()) {
    const uint64_t state = bytes_refused ? 0 : state_bytes(node, context);
    bytes_of_state += state;
    room_ -= std::min(room_, state);
    const Constant* weight = product_weight(node, gpu);
    if (!weight || !seen.insert(weight->get()).second) continue;
    if (bytes_refused == 0 && take(weights.bytes_to_add(*weight, DeviceWeights::form_to_multiply(**weight)))) {
      products.insert(weight->get());
      bytes_admitted += (*weight)->bytes();
    } else {
      bytes_refused += (*weight)->bytes();
    }
  }
  for (const Node& node : graph.nodes()) {
    if (!is_table_lookup(node)) continue;
    const Constant& table = node.inputs[0]->constant;
    const bool is_there =
        tables.contains(table.get()) ||
        (products.contains(table.get()) && DeviceWeights::form_to_multiply(*table) == DeviceWeights::Form::stored);
    if (suits_table(*table) &&
        (is_there || (bytes_refused == 0 && take(weights.bytes_to_add(table, DeviceWeights::Form::stored)))))
      tables.insert(table.get());
  }
}

bool Admission::admit_other(const Constant& constant) {
  constexpr uint64_t kWithinWorkRoom = 1 << 20;
  if (constant->bytes() < kWithinWorkRoom || others_.contains(constant.get())) return true;
  if (!take(weights_.bytes_to_add(constant, DeviceWeights::Form::stored))) return false;
  others_.insert(constant.get());
  return true;
}

bool Admission::take(uint64_t bytes) {
  if (bytes > room_) return false;
  room_ -= bytes;
  return true;
}

}  // namespace planish::cuda
