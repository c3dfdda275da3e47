// Writers for Linear and for tables.

#include "convert/onnx/export/products.h"

#include "convert/onnx/export/graph_writer.h"
#include "ir/rewrite.h"
#include "ops/builder.h"
#include "ops/quantization.h"

namespace planish::onnx {
namespace {

constexpr int64_t kNibbleBlock = Encoding::kWeightGroup;

bool is_in_byte_rows(const Value& weight) {
  return weight.constant && weight.type.rank() == 2 &&
         weight.type.encoding == Encoding::rows_of(Encoding::Codes::integer);
}

// [rows, blocks, bytes], with the earlier of two codes in the low bits.
Tensor nibble_blocks(const EncodedTensor& weight) {
  const EncodedTensor whole = weight.stored();
  const int64_t width = round_up(weight.columns(), kNibbleBlock);
  Tensor blocks(DType::u8, {weight.rows(), width / kNibbleBlock, kNibbleBlock / 2});
  uint8_t* next = blocks.values<uint8_t>().data();
  std::vector<uint8_t> codes(width);
  for (int64_t row = 0; row < weight.rows(); ++row) {
    whole.read_codes(row, codes.data());
    for (int64_t column = 0; column < width; column += 2) *next++ = codes[column] | codes[column + 1] << 4;
  }
  return blocks;
}

/// The codes and the scales of a weight, each an initializer of its own.
struct StoredWeight {
  std::string codes;
  std::string scales;

  /// Bytes lie as [outputs, inputs], unless they are `turned`.
  StoredWeight(ModelParts& model, const Value& value, bool turned = false) {
    const Constant& weight = value.constant;
    std::string& known_codes = model.constants[{weight, {-1, turned}}];
    std::string& known_scales = model.constants[{weight, {-2}}];
    const bool has_nibbles = is_in_nibble_blocks(value);
    const Index scales_shape = has_nibbles ? weight->scales(0).shape() : Index{weight->rows()};
    if (known_codes.empty() && has_nibbles)
      known_codes =
          model.add_initializer({value.name, DType::u8, {weight->rows(), scales_shape[1], kNibbleBlock / 2}, [weight] {
                                   return nibble_blocks(*weight);
                                 }});
    else if (known_codes.empty())
      known_codes = model.add_codes(value, {weight->shape(), turned ? Index{1, 0} : Index{}});
    if (known_scales.empty())
      known_scales = model.add_initializer({value.name + ".scales", weight->scales(0).dtype(), scales_shape,
                                            [=] { return weight->stored().scales(0).reshaped(scales_shape); }});
    codes = known_codes;
    scales = known_scales;
  }
};

void finish_with_bias(const NodeToWrite& n, std::string_view type, const Names& inputs, const Settings& settings = {}) {
  if (!n.node.inputs[2]) return n.finish(type, inputs, settings);
  n.finish("Add", {n.graph.add(type, inputs, settings), n[2]});
}

std::string turned_matrix(const NodeToWrite& n, const std::string& matrix) {
  return n.graph.add("Transpose", {matrix}, {{"perm", Index{1, 0}}});
}

void write_nibble_product(const NodeToWrite& n, bool rounds_input) {
  const EncodedTensor& weight = *n.node.inputs[1]->constant;
  const StoredWeight stored(n.graph.model, *n.node.inputs[1]);
  Settings settings{{"K", weight.columns()}, {"N", weight.rows()}, {"bits", int64_t{4}}, {"block_size", kNibbleBlock}};
  if (rounds_input) settings["accuracy_level"] = int64_t{4};
  const std::string scales = n.type(0).dtype == DType::f16 ? stored.scales : n.graph.cast(stored.scales, DType::f32);
  finish_with_bias(n, "com.microsoft.MatMulNBits", {n[0], stored.codes, scales}, settings);
}

// As ONNX Runtime's own quantizer spells it, since that is what it fuses.
void write_dynamic_product(const NodeToWrite& n) {
  Names& input = n.graph.dynamic_codes[n[0]];
  if (input.empty()) {
    for (const char* part : {".codes", ".scale", ".zero_point"})
      input.push_back(n.graph.model.unique_name(n[0] + part));
    n.graph.add("DynamicQuantizeLinear", {n[0]}, input, {});
  }
  const bool is_alone = owns_weight(n.node);
  const StoredWeight stored(n.graph.model, *n.node.inputs[1], is_alone);
  const std::string sums =
      n.graph.add("MatMulInteger", {input[0], is_alone ? stored.codes : turned_matrix(n, stored.codes), input[2]});
  finish_with_bias(n, "Mul", {n.graph.cast(sums, DType::f32), n.graph.add("Mul", {input[1], stored.scales})});
}

void write_linear(const NodeToWrite& n) {
  const Value& weight = *n.node.inputs[1];
  if (n.graph.model.may_use_microsoft_operators && is_in_nibble_blocks(weight)) return write_nibble_product(n, false);
  if (n.type(0).rank() == 2 && !weight.type.encoding.is_packed())
    return n.finish("Gemm", n.inputs(), {{"transB", int64_t{1}}});
  finish_with_bias(
      n, "MatMul",
      {n[0], owns_weight(n.node) ? n.graph.model.add_constant(weight, {weight.constant->shape(), {1, 0}}, true)
                                 : turned_matrix(n, n[1])});
}

void write_typed_linear(const NodeToWrite& n) {
  const TypedLinear::Input input = n.op<TypedLinear>().input;
  if (input == TypedLinear::Input::halves) return write_linear(n);
  if (input == TypedLinear::Input::grouped_bytes) return write_nibble_product(n, true);
  write_dynamic_product(n);
}

// Only the rows that are read are decoded.
void write_gather(const NodeToWrite& n) {
  const Value& table = *n.node.inputs[0];
  GraphWriter& graph = n.graph;
  const bool has_nibbles = graph.model.may_use_microsoft_operators && is_in_nibble_blocks(table);
  if (n.op<Gather>().axis != 0 || !(has_nibbles || is_in_byte_rows(table)))
    return n.finish("Gather", n.inputs(), {{"axis", n.op<Gather>().axis}});

  const StoredWeight stored(graph.model, table);
  const auto number = [&](float value) { return graph.model.add_literal(make_tensor<float>(DType::f32, {}, {value})); };
  const auto rows_of = [&](const std::string& all) { return graph.cast(graph.add("Gather", {all, n[1]}), DType::f32); };
  const auto with_axis = [&](const std::string& x) { return graph.add("Unsqueeze", {x, graph.model.add_list({-1})}); };
  const auto join_last_axes = [&](const std::string& x, int64_t kept, int64_t length) {
    Index shape(n.type(1).rank() + kept);
    shape.push_back(length);
    return graph.add("Reshape", {x, graph.model.add_list(shape)});
  };
  const std::string bytes = rows_of(stored.codes);
  const std::string scales = with_axis(rows_of(stored.scales));
  if (!has_nibbles) return n.finish("Mul", {bytes, scales});

  const std::string high = graph.add("Floor", {graph.add("Mul", {bytes, number(1.0F / 16)})});
  const std::string low = graph.add("Sub", {bytes, graph.add("Mul", {high, number(16)})});
  const std::string pairs = graph.add("Concat", {with_axis(low), with_axis(high)}, {{"axis", int64_t{-1}}});
  const std::string blocks =
      graph.add("Mul", {graph.add("Sub", {join_last_axes(pairs, 1, kNibbleBlock), number(8)}), scales});
  const int64_t width = table.constant->columns();
  n.finish("Slice", {join_last_axes(blocks, 0, round_up(width, kNibbleBlock)), graph.model.add_list({0}),
                     graph.model.add_list({width}), graph.model.add_list({-1})});
}

bool spans_its_input(const Node& encode) {
  const Value* scale = encode.inputs[Encode::kScale];
  const Node* grid = scale ? scale->producer : nullptr;
  return grid && grid->op.as<SpanningGrid>() && encode.op.as<Encode>()->encoding == SpanningGrid::encoding() &&
         encode.inputs == Values{grid->inputs[0], grid->outputs[0], grid->outputs[1]};
}

}  // namespace

bool owns_weight(const Node& node) {
  const Value* weight = node.inputs[1];
  return weight->constant && std::ranges::all_of(weight->users, [&](const Node* user) {
           return user->op.name() == node.op.name() && user->inputs[0] != weight &&
                  user->inputs[0]->type.rank() == node.inputs[0]->type.rank();
         });
}

void join_rounded_products(Graph& graph, bool may_use_microsoft_operators) {
  rewrite_nodes(graph, [&](const Node& node) -> Values {
    const Node* encode = node.op.as<Linear>() ? node.inputs[0]->producer : nullptr;
    if (!encode || !encode->op.as<Encode>()) return {};
    const Values operands{encode->inputs[0], node.inputs[1], node.inputs[2]};
    if (spans_its_input(*encode) && is_in_byte_rows(*operands[1]))
      return graph.add_node(TypedLinear{TypedLinear::Input::spanning_bytes}, operands);
    if (may_use_microsoft_operators && is_in_nibble_blocks(*operands[1]) &&
        encode->op.as<Encode>()->encoding == Encoding::int8_activations_by_group())
      return graph.add_node(TypedLinear{TypedLinear::Input::grouped_bytes}, operands);
    return {};
  });
}

NodeWriters product_writers() {
  return {{Linear::kName, {write_linear}}, {TypedLinear::kName, {write_typed_linear}}, {Gather::kName, {write_gather}}};
}

}  // namespace planish::onnx
