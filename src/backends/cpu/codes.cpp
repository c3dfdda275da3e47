// An Encode that is split gives its result through a FromCodes. The next node that can take bytes reads past that, so
// the FromCodes that stay are at the edges of a region of bytes.

#include "backends/cpu/codes.h"

#include <cmath>

#include "compiler/fixed_grids.h"
#include "ir/rewrite.h"

namespace planish::cpu {
namespace {

const Encoding kByteRows = Encoding::rows_of(Encoding::Codes::integer);

std::optional<ByteGrid> byte_grid_of(const Value& value) {
  const std::optional<Grid> grid = grid_of_activation(value);
  if (!grid || grid->type.bits != 8) return std::nullopt;
  return ByteGrid{grid->scales[0], grid->zero_points[0]};
}

// Null unless each row is narrow signed integers times one scale, as with LPBQ too.
Constant widened_to_bytes(const Value& weight) {
  const Encoding& encoding = weight.type.encoding;
  const std::optional<Grid> grid = weight.constant && encoding.is_integer() && encoding.bits < 8
                                       ? Grid::of(*weight.constant, period_of(weight))
                                       : std::nullopt;
  if (!grid || !grid->is_signed() || (grid->block && !grid->scale_bits)) return nullptr;
  const std::vector<float>& scales = grid->scale_bits ? grid->row_scales : grid->scales;
  const int64_t blocks = std::ssize(grid->scales) / std::ssize(scales);
  for (int64_t entry = 0; const float scale : grid->scales)
    if (std::nearbyint(scale / scales[entry++ / blocks]) * grid->middle_code() > 128) return nullptr;
  const Grid bytes{
      .is_symmetric = true, .axis = 0, .scales = scales, .zero_points = std::vector<float>(scales.size(), 128)};
  return bytes.stored(weight.constant->decoded(), true).whole;
}

bool multiplies_bytes(const Node& node) {
  const FusedConv* conv = node.op.as<FusedConv>();
  return conv && conv->channels_last && node.inputs[FusedConv::kWeight]->constant &&
         node.inputs[FusedConv::kWeight]->type.encoding == kByteRows && !node.inputs[FusedConv::kScale] &&
         !node.inputs[FusedConv::kChannelScale];
}

bool moves_codes(const Node& node) {
  const ChannelsLastPool* pool = node.op.as<ChannelsLastPool>();
  return node.op.traits().is_view || node.op.as<Transpose>() || (pool && pool->pool.function == "max");
}

bool reaches_convolution(const Value& value, int steps_left = 4) {
  return std::ranges::any_of(value.users, [&](const Node* user) {
    return multiplies_bytes(*user) ||
           (steps_left && moves_codes(*user) && reaches_convolution(*user->outputs[0], steps_left - 1));
  });
}

const FromCodes* decoding_of(const Value* value) {
  return value && value->producer ? value->producer->op.as<FromCodes>() : nullptr;
}
Value* codes_behind(const Value* value) { return value->producer->inputs[0]; }

const Node* maker_if_only_use(const Value* value) {
  return value->users.size() == 1 && value->output_places.empty() ? value->producer : nullptr;
}

class CodeKeeper {
 public:
  explicit CodeKeeper(Graph& graph) : graph_(graph) {}

  Values replacement(const Node& node) const {
    if (const std::optional<ByteGrid> grid = byte_grid_of(*node.outputs[0])) {
      Value* codes = codes_of(node, *grid);
      return codes ? graph_.add_node(FromCodes{*grid}, {codes}) : Values{};
    }
    const FromCodes* decoding = node.inputs.empty() ? nullptr : decoding_of(node.inputs[0]);
    if (!decoding) return {};
    Values operands = node.inputs;
    operands[0] = codes_behind(operands[0]);
    if (moves_codes(node)) return graph_.add_node(*decoding, graph_.add_node(node.op, operands));
    if (!multiplies_bytes(node)) return {};
    operands[FusedConv::kScale] = floats({decoding->grid.scale});
    operands[FusedConv::kZeroPoint] = floats({decoding->grid.zero_point - 128});
    return graph_.add_node(node.op, operands);
  }

 private:
  Value* floats(const std::vector<float>& numbers) const {
    return graph_.add_constant("", make_constant(make_tensor(DType::f32, {std::ssize(numbers)}, numbers)));
  }

  // Null if bytes would gain nothing.
  Value* codes_of(const Node& encode, ByteGrid grid) const {
    Value* x = encode.inputs[0];
    const auto is_linear = [](const Node* user) { return user->op.as<Linear>() != nullptr; };
    if (std::ranges::any_of(encode.outputs[0]->users, is_linear)) return nullptr;  // which rounds as it reads
    if (decoding_of(x) && decoding_of(x)->grid == grid) return codes_behind(x);
    if (const Node* maker = maker_if_only_use(x))
      if (Value* codes = maker->op.as<FusedConv>() ? coded_convolution(*maker, grid) : coded_sum(*maker, grid))
        return codes;
    return reaches_convolution(*encode.outputs[0]) ? graph_.add(ToCodes{grid}, {x}) : nullptr;
  }

  Value* coded_sum(const Node& last, ByteGrid to) const {
    const bool has_relu = last.op.as<Activation>() && last.op.as<Activation>()->kind() == ActivationKind::relu;
    const Node* sum = has_relu ? maker_if_only_use(last.inputs[0]) : &last;
    if (!sum || sum->op.name() != Add::kName || !std::ranges::all_of(sum->inputs, decoding_of) ||
        sum->inputs[0]->shape() != sum->inputs[1]->shape())
      return nullptr;
    const ByteGrid a = decoding_of(sum->inputs[0])->grid;
    const ByteGrid b = decoding_of(sum->inputs[1])->grid;
    AddCodes op{a.scale / to.scale, b.scale / to.scale, 0, has_relu ? to.zero_point : 0};
    op.shift = to.zero_point - (op.first_factor * a.zero_point + op.second_factor * b.zero_point);
    return graph_.add(op, {codes_behind(sum->inputs[0]), codes_behind(sum->inputs[1])});
  }

  Value* coded_convolution(const Node& node, ByteGrid to) const {
    CodedConv op{*node.op.as<FusedConv>(), to.zero_point};
    const auto code_of = [&](float bound) { return std::nearbyint(bound / to.scale) + to.zero_point; };
    const Bounds bounds = std::exchange(op.sums.bounds, {});
    Values operands = node.inputs;
    const Value* bias = operands[FusedConv::kBias];
    if (operands[FusedConv::kInput]->type.dtype != DType::u8 || !op.sums.activation.empty() ||
        operands[FusedConv::kResidual] || code_of(bounds.highest) < 255 || (bias && !bias->constant))
      return nullptr;
    op.lowest_code = std::clamp(code_of(bounds.lowest), 0.0F, 255.0F);

    const float input_scale = operands[FusedConv::kScale]->constant->codes().values<float>()[0];
    const Value& weight = *operands[FusedConv::kWeight];
    std::vector<Tensor> parts = weight.constant->stored().parts();
    std::vector<float> multipliers;
    std::vector<float> steps;
    for (const float weight_scale : parts[1].values<float>()) {
      const float unit = input_scale * weight_scale;
      const float step = bias ? bias->constant->codes().values<float>()[steps.size()] / unit : 0;
      if (!std::isfinite(step)) return nullptr;
      // A bias that was stored as an integer becomes one again.
      steps.push_back(std::abs(step - std::nearbyint(step)) <= 1e-6F * std::abs(step) ? std::nearbyint(step) : step);
      multipliers.push_back(unit / to.scale);
    }
    parts[1] = make_tensor(DType::f32, parts[1].shape(), std::vector<float>(steps.size(), 1));
    operands[FusedConv::kWeight] = graph_.add_constant(
        weight.name, std::make_shared<const EncodedTensor>(weight.constant->shape(), kByteRows, parts));
    operands[FusedConv::kBias] = floats(steps);
    operands[FusedConv::kScale] = floats({1});
    operands.push_back(floats(multipliers));
    return graph_.add(op, operands);
  }

  Graph& graph_;
};

}  // namespace

void widen_weights_behind_bytes(Graph& graph) {
  for (Node& node : graph.nodes()) {
    if (!has_weight_and_bias(node) || !byte_grid_of(*node.inputs[0])) continue;
    if (const Constant bytes = widened_to_bytes(*node.inputs[1]))
      graph.set_operand(node, 1, graph.add_constant(node.inputs[1]->name, bytes));
  }
}

void keep_codes(Graph& graph) {
  if (std::ranges::none_of(graph.nodes(), multiplies_bytes)) return;
  const CodeKeeper keeper(graph);
  rewrite_nodes(graph, [&](const Node& node) { return keeper.replacement(node); });
}

}  // namespace planish::cpu
