// Writers for the operators that do arithmetic on elements, or move them.

#include "convert/onnx/export/graph_writer.h"
#include "convert/onnx/proto.h"
#include "ops/builder.h"
#include "ops/scattering.h"
#include "ops/selection.h"

namespace planish::onnx {
namespace {

using ToWrite = const NodeToWrite&;

void write_same(ToWrite n) { n.finish(n.node.op.name(), n.inputs()); }

template <class Definition>
void write_with_axis(ToWrite n) {
  n.finish(Definition::kName, n.inputs(), {{"axis", n.op<Definition>().axis}});
}

void write_logic(ToWrite n) {
  if (n.type(0).dtype == DType::boolean) return write_same(n);
  n.need(18, "a bitwise operator");
  const std::string_view name = n.node.op.name();
  n.finish(name == "BitwiseNot" ? std::string(name) : fmt::format("Bitwise{}", name), n.inputs());
}

void write_shift(ToWrite n) {
  if (range_of(n.carrier).first < 0) n.need(28, "a shift of signed integers");
  n.finish("BitShift", n.inputs(), {{"direction", n.node.op.name() == "ShiftLeft" ? "LEFT" : "RIGHT"}});
}

void write_reshape(ToWrite n) {
  const Shape& shape = n.op<Reshape>().shape;
  const auto is_kept = [&](size_t axis) {
    return axis < n.type(0).shape.size() && n.type(0).shape[axis] == shape[axis];
  };
  const bool has_one_open = std::ranges::count_if(shape, [](const Dim& dim) { return !(dim.known() > 0); }) == 1;
  // A constant list where that can say it: 0 keeps a length, and -1 takes what remains.
  Index sizes;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis].known() > 0)
      sizes.push_back(*shape[axis].known());
    else if (is_kept(axis) || has_one_open)
      sizes.push_back(is_kept(axis) ? 0 : -1);
  }
  if (sizes.size() == shape.size()) return n.finish("Reshape", {n[0], n.graph.model.add_list(sizes)});
  Names lengths;
  for (const Dim& dim : shape) lengths.push_back(n.graph.length_of(dim));
  n.finish("Reshape", {n[0], n.graph.add("Concat", lengths, {{"axis", int64_t{0}}})}, {{"allowzero", int64_t{1}}});
}

// To ONNX, no axes mean all.
void write_along_axes(ToWrite n) {
  if (n.type(1).integer_count() == 0) return n.finish("Identity", {n[0]});
  n.finish(n.node.op.name(), {n[0], n.with_rank(1, 1)});
}

void write_reduce(ToWrite n) {
  static const std::map<std::string, std::string> names{{"Add", "Sum"}, {"Mul", "Prod"}, {"LogAddExp", "LogSumExp"}};
  const auto& op = n.op<Reduce>();
  const std::string type = "Reduce" + (names.contains(op.function) ? names.at(op.function) : op.function);
  if (n.type(1).integer_count() == 0) return n.finish("Identity", {n[0]});
  const Settings::value_type keeps{"keepdims", int64_t{op.keeps_axes != 0}};
  if (n.type(0).dtype == DType::boolean) {
    // Of no elements, the i32 that carries bool would give an extreme, which is true.
    n.need(20, "a reduction of bool");
    return n.finish("Cast", {n.graph.add(type, {n.graph.name_of(n.node.inputs[0]), n.with_rank(1, 1)}, {keeps})},
                    cast_settings(n.carrier));
  }
  const std::optional<Index> axes = listed_axes(n.type(1), n.type(0).rank());
  if (axes && type != "ReduceSum" && n.graph.model.opset < 18) return n.finish(type, {n[0]}, {keeps, {"axes", *axes}});
  if (type != "ReduceSum") n.need(18, type + " along computed axes");
  n.finish(type, {n[0], n.with_rank(1, 1)}, {keeps});
}

void write_accumulate(ToWrite n) {
  const auto& op = n.op<Accumulate>();
  const std::optional<Dim> axis = only_element(n.type(1));
  if (op.function == "LogAddExp" && axis && axis->known() && !op.exclusive && !op.reverse) {
    n.need(29, "LogCumSumExp");
    return n.finish("LogCumSumExp", {n[0]}, {{"axis", *axis->known()}});
  }
  if (op.function != "Add" && op.function != "Mul") fail("planish lacks an ONNX form of a running {}.", op.function);
  if (op.function == "Mul") n.need(26, "CumProd");
  n.finish(op.function == "Add" ? "CumSum" : "CumProd", {n[0], n.with_rank(1, 0)},
           {{"exclusive", op.exclusive}, {"reverse", op.reverse}});
}

Settings scatter_settings(ToWrite n, std::string function) {
  if (function.empty()) return {};
  n.need(function == "Add" || function == "Mul" ? 16 : 18, "a scatter with " + function);
  function[0] = static_cast<char>(std::tolower(function[0]));
  return {{"reduction", function}};
}

void write_scatter_elements(ToWrite n) {
  Settings settings = scatter_settings(n, n.op<ScatterElements>().function);
  settings["axis"] = n.op<ScatterElements>().axis;
  n.finish("ScatterElements", n.inputs(), settings);
}

void write_pad(ToWrite n) {
  if (n.op<Pad>().mode == "wrap") n.need(19, "padding that wraps");
  n.finish("Pad", {n[0], n[1], n.with_rank(2, 0)}, {{"mode", n.op<Pad>().mode}});
}

void write_non_max_suppression(ToWrite n) {
  n.finish("NonMaxSuppression", {n[0], n[1], n.graph.cast(n[2], DType::i64), n[3], n[4]});
}

}  // namespace

NodeWriters tensor_writers() {
  constexpr auto kAny = NodeWriter::any;
  constexpr auto kWide = NodeWriter::wide_numbers;
  NodeWriters all{
      {"Equal", {write_same}},
      {"Fmod", {[](ToWrite n) { n.finish("Mod", n.inputs(), {{"fmod", int64_t{1}}}); }}},
      {"Where", {write_same, kWide, 1}},
      {"Cast", {[](ToWrite n) { n.finish("Cast", n.inputs(), cast_settings(n.op<Cast>().to)); }, kAny}},
      {"BitCast",
       {[](ToWrite n) {
          n.need(26, "BitCast");
          n.finish("BitCast", n.inputs(), {{"to", element_type_of(n.op<BitCast>().to)}});
        },
        kAny}},
      {"Noise", {[](ToWrite n) { n.finish("RandomNormalLike", n.inputs()); }}},
      {"Reshape", {write_reshape}},
      {"ReshapeAs", {[](ToWrite n) {
         n.finish("Reshape", {n[0], n.with_rank(1, 1)}, {{"allowzero", int64_t{!n.op<ReshapeAs>().zero_keeps}}});
       }}},
      {"Squeeze", {write_along_axes}},
      {"Unsqueeze", {write_along_axes}},
      {"Shape", {write_same, kAny}},
      {"Expand", {[](ToWrite n) { n.finish("Expand", {n[0], n.with_rank(1, 1)}); }}},
      {"Range",
       {[](ToWrite n) {
          const Names bounds{n.with_rank(0, 0), n.with_rank(1, 0), n.with_rank(2, 0)};
          if (n.carrier == DType::f16) n.need(27, "a Range of f16");
          n.finish("Range", bounds);
        },
        kWide}},
      {"Transpose", {[](ToWrite n) { n.finish("Transpose", n.inputs(), {{"perm", n.op<Transpose>().perm}}); }}},
      {"Slice", {[](ToWrite n) {
         n.finish("Slice", {n[0], n.with_rank(1, 1), n.with_rank(2, 1), n.with_rank(3, 1), n.with_rank(4, 1)});
       }}},
      {"Concat", {write_with_axis<Concat>}},
      {"Pad", {write_pad}},
      {"GatherElements", {write_with_axis<GatherElements>}},
      {"GatherND",
       {[](ToWrite n) { n.finish("GatherND", n.inputs(), {{"batch_dims", n.op<GatherND>().batch_axes}}); }}},
      {"ScatterElements", {write_scatter_elements}},
      {"ScatterND",
       {[](ToWrite n) { n.finish("ScatterND", n.inputs(), scatter_settings(n, n.op<ScatterND>().function)); }}},
      {"Reduce", {write_reduce, kWide}},
      {"Accumulate", {write_accumulate, kWide}},
      {"Softmax", {write_with_axis<Softmax>}},
      {"TopK",
       {[](ToWrite n) {
          n.finish("TopK", {n[0], n.with_rank(1, 1)}, {{"axis", n.op<TopK>().axis}, {"largest", n.op<TopK>().largest}});
        },
        kWide}},
      {"Det", {write_same}},
      {"NonZero", {write_same}},
      {"NonMaxSuppression", {write_non_max_suppression}},
  };
  for (const char* name :
       {"Abs",  "Acos", "Acosh",    "Add",  "Asin",  "Asinh", "Atan", "Atanh",       "Ceil",    "Cos",
        "Cosh", "Div",  "Erf",      "Exp",  "Floor", "IsNaN", "Less", "LessOrEqual", "Log",     "MatMul",
        "Max",  "Min",  "Mod",      "Mul",  "Neg",   "Pow",   "Relu", "Round",       "Sigmoid", "Sign",
        "Sin",  "Sinh", "Softplus", "Sqrt", "Sub",   "Tan",   "Tanh"})
    all[name] = {write_same, kWide};
  for (const char* name : {"And", "Or", "Xor", "BitwiseNot"}) all[name] = {write_logic};
  for (const char* name : {"ShiftLeft", "ShiftRight"}) all[name] = {write_shift};
  return all;
}

}  // namespace planish::onnx
