#include "convert/onnx/stored_grids.h"

#include "compiler/filters.h"
#include "compiler/fixed_grids.h"
#include "ops/convolution.h"

namespace planish::onnx {
namespace {

// With blocks its entries go by output and then by block, as for a weight's matrix.
std::optional<Grid> stored_grid(const NodeProto& node, const Items& inputs, DType codes) {
  const Value* scale = inputs[1].tensor;
  const Value* zero = inputs.size() > 2 ? inputs[2].tensor : nullptr;
  if (is_float(codes) || stored_bits(codes) > NumberType::kMostBits || !scale->type.elements ||
      scale->constant->size() == 0 || scale->type.dtype != DType::f32 ||
      (zero && (!zero->type.elements || zero->constant->size() != scale->constant->size())) ||
      node.integer("precision", 1) != 1)
    return std::nullopt;
  const Index& shape = scale->constant->shape();
  Grid grid{.type = {stored_bits(codes)}, .is_symmetric = true, .block = node.integer("block_size", 0)};
  const int64_t axis = node.integer("axis", 1) + (node.integer("axis", 1) < 0 ? inputs[0].tensor->type.rank() : 0);
  if (grid.block && (shape.size() < 2 || axis < 0 || axis > 1)) return std::nullopt;
  if (grid.block || scale->constant->size() > 1) grid.axis = axis;

  const Tensor zeros = zero ? converted(zero->constant->codes(), DType::f32) : Tensor(DType::f32, shape);
  const Index strides = grid.block ? strides_of(shape) : Index{1, 1};
  const int64_t blocks = grid.block ? shape[axis] : 1;
  for (int64_t entry = 0, count = grid.block ? shape[0] * shape[1] : zeros.size(); entry < count; ++entry) {
    const int64_t at = grid.block ? entry / blocks * strides[1 - axis] + entry % blocks * strides[axis] : entry;
    grid.scales.push_back(scale->constant->codes().values<float>()[at]);
    grid.zero_points.push_back(zeros.values<float>()[at] - static_cast<float>(range_of(codes).first));
    if (!std::isnormal(grid.scales.back()) || grid.scales.back() < 0) return std::nullopt;
  }
  grid.is_symmetric = grid.is_signed();
  return grid;
}

// Recognizing layers may have turned or scaled it since.
bool lies_on(const Grid& grid, const Tensor& numbers) {
  try {
    return grid.entries(numbers.shape()) == std::ssize(grid.scales) &&
           std::ranges::equal(grid.rounded(numbers).values<float>(), numbers.values<float>());
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

void StoredGrids::follow(Graph& graph, const NodeProto& node, const Items& inputs, Items& outputs) {
  const bool quantizes = node.type == "QuantizeLinear";
  if ((!quantizes && node.type != "DequantizeLinear") || !node.domain.empty() || node.outputs.empty()) return;
  Value* codes = (quantizes ? outputs[0] : inputs[0]).tensor;
  const std::optional<Grid> grid = stored_grid(node, inputs, codes->type.dtype);
  if (!grid) return;
  if (quantizes) return void(by_codes_[codes] = {inputs[0].tensor, *grid});

  const auto pair = by_codes_.find(codes);
  Value* source = pair == by_codes_.end() ? codes : pair->second.source;
  if (source->constant) of_constants_[source->name] = of_constants_[std::string(node.outputs[0])] = *grid;
  if (source->constant || source == codes || grid->axis != Grid::kWholeTensor || source->type.dtype != DType::f32 ||
      outputs[0].tensor->type.dtype != DType::f32 || grid->scales != pair->second.grid.scales ||
      grid->zero_points != pair->second.grid.zero_points)
    return;
  outputs[0] = grid->encode({&graph, source}).value;
  has_pairs_ = true;
}

void StoredGrids::restore(Graph& graph) const {
  if (!has_pairs_) return;
  graph = graph.clone();  // which no longer folds what is added
  flatten_filters(graph);
  for (Value* constant : graph.constants()) {
    const auto found = of_constants_.find(constant->name);
    if (found == of_constants_.end() || constant->type.dtype != DType::f32 || !constant->type.encoding.is_plain())
      continue;
    Grid grid = found->second;
    const bool packs = may_pack(*constant);
    if (packs && grid.axis != Grid::kWholeTensor) grid.axis = 0;
    grid.period = period_of(*constant);
    if (!lies_on(grid, constant->constant->codes())) continue;
    const Graph::InsertionPoint first(graph, graph.nodes().front());
    const std::string name = std::exchange(constant->name, {});
    graph.replace(constant, grid.stored(constant->constant->codes(), packs).add_to(graph, name));
  }
  restore_float_filters(graph);
  carry_grids(graph);
}

}  // namespace planish::onnx
