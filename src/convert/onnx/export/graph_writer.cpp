#include "convert/onnx/export/graph_writer.h"

#include "convert/onnx/export/fixed_products.h"
#include "convert/onnx/export/lowering.h"
#include "convert/onnx/export/products.h"

namespace planish::onnx {
namespace {

// A type that holds every value of `dtype`, and that such operators take.
DType carrier_of(DType dtype, NodeWriter::Types types) {
  if (types == NodeWriter::any) return dtype;
  if (is_narrow(dtype) || dtype == DType::bf16) return is_float(dtype) ? DType::f32 : DType::i32;
  if (types == NodeWriter::standard || is_float(dtype)) return dtype;
  return size_of(dtype) < 4 ? DType::i32 : dtype == DType::u32 ? DType::i64 : dtype;
}

// Empty for a length that only a run can tell.
std::string axis_name(const Dim& dim, const std::map<std::string, std::string>& other_names) {
  if (dim.has_unknown()) return "";
  Dim renamed;
  for (const auto& [symbols, factor] : dim.terms()) {
    Dim term = factor;
    for (const std::string& name : symbols)
      term = term * Dim::symbol(other_names.contains(name) ? other_names.at(name) : name);
    renamed = renamed + term;
  }
  std::string text;
  for (const char c : renamed.text()) text += c == '+' ? " + " : std::string(1, c);
  return text;
}

}  // namespace

void ModelParts::need(int64_t lowest_opset, std::string_view reason) const {
  if (opset < lowest_opset) throw NeedsOpset{lowest_opset, std::string(reason)};
}

void ModelParts::need(DType dtype) const {
  using enum DType;
  static const std::map<DType, int64_t> since{{i4, 21}, {u4, 21}, {f4e2m1, 23}, {f8e8m0, 24}, {i2, 25}, {u2, 25}};
  if (is_narrow(dtype)) need(since.contains(dtype) ? since.at(dtype) : 19, fmt::format("the type {}", name_of(dtype)));
}

std::string ModelParts::unique_name(const std::string& wish) {
  std::string name = wish;
  for (size_t number = names.size(); name.empty() || !names.insert(name).second; ++number)
    name = fmt::format("{}_{}", wish, number);
  return name;
}

const NodeWriters& node_writers() {
  static const NodeWriters all = [] {
    NodeWriters table = tensor_writers();
    table.merge(layer_writers());
    table.merge(product_writers());
    table.merge(control_flow_writers());
    return table;
  }();
  return all;
}

std::string GraphWriter::write_main(const Graph& graph) {
  Names inputs;
  for (const Value* input : graph.inputs()) {
    inputs.push_back(model.unique_name(input->name));
    declare(ValueRole::input, inputs.back(), input->type);
  }
  Names outputs;
  for (const auto& [name, value] : graph.outputs()) {
    const bool is_repeated =
        std::ranges::count(outputs, name) || (!value->producer && !value->constant && value->name == name);
    outputs.push_back(is_repeated ? name : model.unique_name(name));
  }
  add_nodes(graph, inputs, outputs);
  for (size_t index = 0; index < outputs.size(); ++index) {
    TensorType type = graph.outputs()[index].value->type;
    for (int64_t axis = 0; axis < type.rank(); ++axis)
      if (type.shape[axis].has_unknown()) type.shape[axis] = Dim::symbol(fmt::format("output{}_axis{}", index, axis));
    declare(ValueRole::output, outputs[index], type);
  }
  return model.decoding_nodes + finish("main").fields;
}

Names GraphWriter::add_nodes(const Graph& graph, const Names& inputs, const Names& names) {
  Graph lowered = graph.clone();
  join_rounded_products(lowered, model.may_use_microsoft_operators);
  spell_fixed_products(lowered, model.may_raise_opset || model.opset >= 21);
  lower_for_export(lowered, model.opset);
  for (size_t index = 0; index < inputs.size(); ++index) bind(lowered.inputs()[index], inputs[index]);
  std::map<const Value*, std::string> given;
  for (size_t index = 0; index < names.size(); ++index) given.emplace(lowered.outputs()[index].value, names[index]);

  for (const Node& node : lowered.nodes()) {
    check_interrupt();
    Names outputs;
    for (const Value* value : node.outputs)
      outputs.push_back(given.contains(value) ? given.at(value) : model.unique_name(value->name));
    add_node(node, outputs);
    for (size_t index = 0; const Value* value : node.outputs) {
      if (!given.contains(value)) declare(ValueRole::inner, outputs[index], value->type);
      bind(value, outputs[index++]);
    }
  }
  Names results;
  for (const Output& output : lowered.outputs()) {
    const std::string result = name_of(output.value);
    const std::string name = names.empty() ? result : names[results.size()];
    if (name != result && !std::ranges::count(results, name)) add("Identity", {result}, {name}, {});
    results.push_back(name);
  }
  names_.clear();
  return results;
}

void GraphWriter::bind(const Value* value, const std::string& name) {
  names_[value] = name;
  for (int64_t axis = 0; axis < value->type.rank(); ++axis)
    if (const std::string* symbol = value->shape()[axis].as_symbol()) symbol_sources_.try_emplace(*symbol, name, axis);
}

void GraphWriter::add_node(const Node& node, const Names& outputs) {
  const auto found = node_writers().find(node.op.name());
  if (found == node_writers().end()) fail("planish lacks an ONNX form of {}.", node.op.name());
  const NodeWriter& writer = found->second;
  const DType dtype = writer.types == NodeWriter::any ? DType::f32 : node.inputs[writer.subject]->type.dtype;
  NodeToWrite to_write{*this, node, outputs, dtype, carrier_of(dtype, writer.types), writer.subject};
  for (size_t index = 0; index < outputs.size(); ++index)
    if (dtype != to_write.carrier && node.outputs[index]->type.dtype == dtype)
      to_write.outputs[index] = model.unique_name("");
  writer.write(to_write);
  for (size_t index = 0; index < outputs.size(); ++index)
    if (to_write.outputs[index] != outputs[index])
      add("Identity", {cast(to_write.outputs[index], dtype)}, {outputs[index]}, {});
}

void GraphWriter::declare(ValueRole role, const std::string& name, const TensorType& type) {
  model.need(type.dtype);
  std::vector<std::variant<int64_t, std::string>> axes;
  for (const Dim& dim : type.shape) {
    if (dim.known())
      axes.emplace_back(*dim.known());
    else
      axes.emplace_back(axis_name(dim, model.axis_names));
  }
  fields_ += value_field(role, name, type.dtype, axes);
}

void GraphWriter::add_body_output(const std::string& name, const TensorType& type) {
  declare(ValueRole::output, add("Identity", {name}), type);
}

void GraphWriter::add(std::string_view type, Names inputs, const Names& outputs, const Settings& settings) {
  while (!inputs.empty() && inputs.back().empty() && type != "Loop") inputs.pop_back();
  model.has_microsoft_operators |= type.starts_with(kMicrosoftDomain);
  fields_ += node_field(type, inputs, outputs, settings);
}

std::string GraphWriter::add(std::string_view type, const Names& inputs, const Settings& settings) {
  std::string name = model.unique_name("");
  add(type, inputs, {name}, settings);
  return name;
}

std::string GraphWriter::cast(const std::string& value, DType to) { return add("Cast", {value}, cast_settings(to)); }

std::string GraphWriter::name_of(const Value* value) {
  return !value ? "" : value->constant ? model.add_constant(*value) : names_.at(value);
}

std::string GraphWriter::length_of_symbol(const std::string& symbol) {
  std::string& length = lengths_[{{{symbol}, 1}}];
  if (!length.empty()) return length;
  if (!symbol_sources_.contains(symbol)) fail("no axis gives the length {}.", symbol);
  const auto& [source, axis] = symbol_sources_.at(symbol);
  return length = add("Gather", {add("Shape", {source}), model.add_list({axis})});
}

std::string GraphWriter::length_of(const Dim& dim) {
  if (dim.known()) return model.add_list({*dim.known()});
  if (lengths_.contains(dim.terms())) return lengths_.at(dim.terms());
  std::string sum;
  for (const auto& [symbols, factor] : dim.terms()) {
    std::string term = factor != 1 || symbols.empty() ? model.add_list({factor}) : "";
    for (const std::string& symbol : symbols) {
      const std::string length = length_of_symbol(symbol);
      term = term.empty() ? length : add("Mul", {term, length});
    }
    sum = sum.empty() ? term : add("Add", {sum, term});
  }
  return lengths_[dim.terms()] = sum;
}

std::string NodeToWrite::operator[](size_t input) const {
  const std::string name = graph.name_of(node.inputs[input]);
  const bool is_carried = carrier != carried && input >= first_carried && !name.empty() && type(input).dtype == carried;
  return is_carried ? graph.cast(name, carrier) : name;
}

Names NodeToWrite::inputs() const {
  Names all;
  for (size_t input = 0; input < node.inputs.size(); ++input) all.push_back((*this)[input]);
  return all;
}

std::string NodeToWrite::with_rank(size_t input, int64_t rank) const {
  if (!node.inputs[input] || type(input).rank() == rank) return (*this)[input];
  return graph.add("Reshape", {(*this)[input], graph.model.add_list(Index(rank, 1))});
}

}  // namespace planish::onnx
