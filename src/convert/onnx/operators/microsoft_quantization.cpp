// ONNX Runtime's quantized operators. They compute in f32, from the same codes.

#include "convert/onnx/importer.h"
#include "convert/onnx/operators/quantization.h"
#include "models/quantized/foreign_matrix.h"
#include "ops/layers.h"
#include "ops/numbers.h"
#include "ops/quantization.h"

namespace planish::onnx {
namespace {

// Codes come with their scale and their zero point as the next two inputs.
Term dequantized_input(Call& n, size_t codes) {
  return centred_codes(n, n[codes], codes + 2, -1) * parameter_along(n, codes + 1, n[codes], -1);
}

Term quantized_result(Call& n, Term y, size_t scale, DType dtype) {
  return to_codes(y / parameter_along(n, scale, y, -1),
                  n.has(scale + 1) ? parameter_along(n, scale + 1, y, -1) : y.scalar(0), dtype);
}

// QLinearX is X between them.
Results translate_qlinear_unary(Call& n) {
  require(n.integer("channels_last", 0) == 0, "planish lacks channels_last");
  const Term x = dequantized_input(n, 0);
  const DType dtype = n[0].dtype();
  if (n.type() == "QLinearSoftmax") {
    const int64_t axis = n.integer("axis", -1);
    require(n.integer("opset") >= 13 || checked_axis(axis, x.rank()) + 1 == x.rank(),
            "planish lacks a softmax over several axes");
    return quantized_result(n, x.apply(Softmax{axis}), 3, dtype);
  }
  const std::string_view name = n.type().substr(std::string_view("QLinear").size());
  if (name == "Sigmoid") return quantized_result(n, x.call("Sigmoid"), 3, dtype);
  n.replace_input(0, x);
  return quantized_result(n, translators().find(name)->second.translate(n)[0], 3, dtype);
}

Results translate_qlinear_concat(Call& n) {
  Terms parts{dequantized_input(n, 2)};
  for (size_t input = 5; input < n.input_count(); input += 3) parts.push_back(dequantized_input(n, input));
  return quantized_result(n, concat(parts, n.integer("axis")), 0, n[2].dtype());
}

Results translate_qgemm(Call& n) {
  const auto operand = [&](size_t input, const char* turns) {
    return centred_codes(n, n.integer(turns, 0) ? n[input].move_axis(0, 1) : n[input], input + 2, -1);
  };
  Term sums = matrix_product(operand(0, "transA"), operand(3, "transB"));
  if (n.has(6)) sums = sums + n[6].cast(DType::f32);
  const Term y = sums * (n[1] * n[4] * n.number("alpha", 1));
  return n.has(7) ? quantized_result(n, y, 7, n[n.has(8) ? 8 : 0].dtype()) : y;
}

Results translate_integer_to_float(Call& n) {
  const Term sums = matrix_product(centred_codes(n, n[0], 4, -2), centred_codes(n, n[1], 5, -1));
  require(product(n[2].shape()) == 1, "planish lacks several scales for A");
  const Term y = sums * (parameter_along(n, 2, sums, -2) * parameter_along(n, 3, sums, -1));
  return (n.has(6) ? y + n[6].cast(DType::f32) : y).cast(n[2].dtype());
}

// B with its codes kept, if it and its levels are constants. It may be the transpose of a table.
std::optional<ForeignMatrix> byte_matrix(Call& n) {
  const Node* maker = n[1].value->producer;
  const bool is_turned = maker && maker->op.as<Transpose>() && maker->op.as<Transpose>()->perm == Index{1, 0};
  const Constant stored = (is_turned ? maker->inputs[0] : n[1].value)->constant;
  const bool is_signed = n[1].dtype() == DType::i8;
  if (!stored || n[1].rank() != 2 || stored->size() == 0 || (!is_signed && n[1].dtype() != DType::u8))
    return std::nullopt;
  const int64_t rows = n[1].width();
  const int64_t columns = stored->size() / rows;
  const auto level = [&](size_t input) -> std::optional<ForeignLevel> {
    const Constant values = n[input].value->constant;
    if (!values || n[input].rank() > 1 || (values->size() != 1 && values->size() != rows)) return std::nullopt;
    return ForeignLevel{TensorView(converted(values->codes(), DType::f32)).copy(), columns, values->size() > 1, 1};
  };
  const std::optional<ForeignLevel> scales = level(2);
  std::optional<ForeignLevel> zero_points = n.has(3) ? level(3) : ForeignLevel{Tensor(DType::f32, {1}), columns, 0, 1};
  if (!scales || !zero_points) return std::nullopt;
  const std::span<float> zeros = zero_points->values.values<float>();
  for (float& zero : zeros) zero += is_signed ? 128 : 0;
  if (std::ranges::count(zeros, 128.0F) == std::ssize(zeros)) zero_points.reset();

  const CodeReader read = (is_turned ? byte_reader : turned_byte_reader)(stored->codes(), is_signed ? 0x80 : 0);
  return ForeignMatrix{rows,    columns,         zero_points ? Encoding::Codes::natural : Encoding::Codes::integer,
                       8,       stored->codes(), read,
                       *scales, zero_points};
}

Term input_of_width(Call& n, int64_t columns) {
  return with_width_of(n[0].cast(DType::f32), n.builder.constant(Tensor(DType::u8, {columns})));
}

Results translate_dynamic_matmul(Call& n) {
  if (const std::optional<ForeignMatrix> weight = byte_matrix(n)) {
    Graph& graph = *n.builder.graph;
    const Value* named = n[1].value->producer ? n[1].value->producer->inputs[0] : n[1].value;
    const Term y = n.builder.with(SpanningGrid::encode(graph, input_of_width(n, weight->columns).value))
                       .apply(Linear{}, n.builder.with(graph.add_constant(named->name, constant_of(*weight))));
    return n.has(4) ? y + n[4] : y;
  }
  const Terms a = dynamic_codes(n[0]);
  const Term sums = matrix_product(a[0].cast(DType::f32) - a[2].cast(DType::f32), centred_codes(n, n[1], 3, -1));
  const Term y = sums * (a[1] * parameter_along(n, 2, sums, -1));
  return n.has(4) ? y + n[4] : y;
}

int64_t code_bits(Call& n) {
  const int64_t bits = n.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) fail("planish lacks bits={}", bits);
  return bits;
}

Tensor constant_input(Call& n, size_t input, int64_t size) {
  const Value* value = n[input].value;
  if (const Node* maker = value->producer;
      maker && maker->op.as<Cast>() && maker->inputs[0]->type.dtype == DType::f16 && value->type.dtype == DType::f32)
    value = maker->inputs[0];
  if (!value->constant) fail("planish needs input {} to be a constant", input + 1);
  const Tensor& tensor = value->constant->codes();
  if (tensor.size() != size) fail("input {} has {} elements instead of {}", input + 1, tensor.size(), size);
  return tensor;
}

Results translate_matmul_nbits(Call& n) {
  n.lacks_inputs_from(6);
  require(!n.has(4), "planish lacks the input g_idx");
  require(n.integer("weight_prepacked", 0) == 0, "planish lacks weight_prepacked");
  const auto bits = static_cast<int>(code_bits(n));
  const int64_t rows = n.integer("N");
  const int64_t columns = n.integer("K");
  const int64_t block = n.integer("block_size");
  require(block >= 16 && block % 16 == 0 && block <= INT32_MAX && element_count(Index{rows, columns}) > 0 &&
              n[1].dtype() == DType::u8,
          "its sizes are out of range");
  const int64_t blocks = ceil_div(columns, block);
  const int64_t row_bytes = blocks * block * bits / 8;
  const Tensor codes = constant_input(n, 1, element_count(Index{rows, row_bytes}));
  const auto read = [=](std::span<const int64_t> wanted, uint8_t* out, int64_t stride) {
    for (int64_t index = 0; const int64_t row : wanted)
      unpack_stream(&codes.values<uint8_t>()[row * row_bytes], bits, columns, out + index++ * stride);
  };
  const auto by_blocks = [&](const Tensor& values) {
    return ForeignLevel{values.dtype() == DType::f16 ? values : converted(values, DType::f32), block, blocks, 1};
  };
  ForeignMatrix weight{rows,
                       columns,
                       n.has(3) ? Encoding::Codes::natural : Encoding::Codes::integer,
                       bits,
                       codes,
                       read,
                       by_blocks(constant_input(n, 2, rows * blocks))};
  if (n.has(3) && n[3].dtype() == DType::u8) {
    const int64_t bytes_in_row = ceil_div(blocks * bits, 8);
    const Tensor packed = constant_input(n, 3, rows * bytes_in_row);
    const Tensor zeros(DType::u8, {rows, blocks});
    for (int64_t row = 0; row < rows; ++row)
      unpack_stream(&packed.values<uint8_t>()[row * bytes_in_row], bits, blocks,
                    &zeros.values<uint8_t>()[row * blocks]);
    weight.zero_points = {zeros, block, blocks, 1};
  } else if (n.has(3)) {
    weight.zero_points = by_blocks(constant_input(n, 3, rows * blocks));
  }
  const Term matrix = n.builder.with(n.builder.graph->add_constant(n[1].value->name, constant_of(weight)));
  Term x = input_of_width(n, columns);
  // The level only allows the rounding, which is done by the weight's blocks.
  if (n.integer("accuracy_level", 0) == 4 && block == Encoding::kWeightGroup)
    x = x.apply(Encode{Encoding::int8_activations_by_group()});
  return x.apply(Linear{}, matrix, n.has(5) ? n[5].cast(DType::f32) : n.builder).cast(n[0].dtype());
}

Results translate_gather_blocks(Call& n) {
  require(n[0].rank() == 2 && checked_axis(n.integer("gather_axis", 0), 2) == 0 &&
              checked_axis(n.integer("quantize_axis", 1), 2) == 1 && !is_float(n[0].dtype()),
          "planish lacks other tables than matrices of integers, with blocks along their rows");
  const int64_t bits = code_bits(n);
  const bool is_packed = n[0].dtype() == DType::u8;
  const auto rows_of = [&](size_t input) {
    const Term rows = n[input].take(0, n.indices(1)).cast(DType::i64);
    if (!is_packed || bits == 8) return rows.cast(DType::f32);
    const Term parts = rows.unsqueeze({-1}).call("ShiftRight", rows.integer(8 / bits).count_up() * rows.integer(bits));
    return parts.call("Mod", rows.integer(1 << bits))
        .reshape_to({rows.sizes().slice(0, 0, -1), rows.size(-1) * rows.integer(8 / bits)})
        .cast(DType::f32);
  };
  const Term codes = rows_of(0);
  const Term groups = codes.size(-1).count_up() / codes.integer(n.integer("block_size", 128));
  const Term zeros = n.has(3) ? rows_of(3).take(-1, groups) : codes.scalar(is_packed ? 1 << (bits - 1) : 0);
  return ((codes - zeros) * n[2].take(0, n.indices(1)).cast(DType::f32).take(-1, groups)).cast(n[2].dtype());
}

}  // namespace

std::vector<Translator> microsoft_quantization_translators() {
  return {
      {"QuantizeLinear DequantizeLinear", [](Call& n) { return translators().find(n.type())->second.translate(n); }},
      {"QLinearAdd QLinearMul",
       [](Call& n) -> Results {
         const Term y = dequantized_input(n, 0).call(n.type() == "QLinearAdd" ? "Add" : "Mul", dequantized_input(n, 3));
         return quantized_result(n, y, 6, n[0].dtype());
       }},
      {"QLinearAveragePool QLinearGlobalAveragePool QLinearLeakyRelu QLinearSigmoid QLinearSoftmax",
       translate_qlinear_unary},
      {"QLinearConcat", translate_qlinear_concat},
      {"QLinearWhere",
       [](Call& n) -> Results {
         return quantized_result(n, n[0].choose(dequantized_input(n, 1), dequantized_input(n, 4)), 7, n[1].dtype());
       }},
      {"QGemm", translate_qgemm},
      {"MatMulIntegerToFloat", translate_integer_to_float},
      {"DynamicQuantizeMatMul", translate_dynamic_matmul},
      {"MatMulNBits", translate_matmul_nbits},
      {"GatherBlockQuantized", translate_gather_blocks},
  };
}

}  // namespace planish::onnx
