// Outlines an ONNX file node by node, and imports it with marks.

#include <cmath>

#include "compiler/filters.h"
#include "compiler/fixed_grids.h"
#include "ops/layers.h"
#include "sim/marked_model.h"
#include "sim/marks.h"

namespace planish::sim {
namespace {

// Of the inputs from the second on.
Names parameter_roles(std::string_view type) {
  if (type == "BatchNormalization") return {"weight", "bias", "running_mean", "running_var"};
  if (type == "RNN" || type == "LSTM" || type == "GRU") return {"weight", "weight_r", "bias"};
  const bool has_both = type == "Conv" || type == "ConvTranspose" || type == "Gemm" || type.ends_with("Normalization");
  return has_both || type == "MatMul" ? Names{"weight", "bias"} : Names{};
}

class OnnxMarker {
 public:
  OnnxMarker(const Path& file, const RuntimeConfig& config) : config_(config) {
    model_.document = std::make_shared<onnx::Document>(file);
    for (const onnx::NodeProto& node : proto().nodes) {
      for (const std::string_view output : node.outputs) makers_[output] = &node;
      for (const std::string_view input : node.inputs) readers_.emplace(input, &node);
    }
    for (const onnx::ValueProto& output : proto().outputs) readers_.emplace(output.name, nullptr);
  }

  MarkedModel mark(bool folds_batch_norms) {
    for (const onnx::NodeProto& node : proto().nodes) {
      if (joined_.contains(&node)) continue;
      Step& step = model_.outline.steps.emplace_back(step_of(node));
      if (!reads_weight_in_place(node)) continue;
      spare_operands(node);
      if (node.type == "MatMul" && config_.joins_bias) join_bias(node, step);
      if (node.type != "MatMul" && folds_batch_norms) fold_batch_norm(node, step);
    }
    model_.graph =
        model_.document
            ->import([this](Graph& graph, std::string_view name, Value* value) { return marked(graph, name, value); })
            .clone();
    name_operands();
    flatten_filters(model_.graph);
    model_.find_constants();
    keep_what_is_marked();
    if (config_.joins_layer_norms || config_.joins_rms_norms) join_spelled_norms();
    return std::move(model_);
  }

 private:
  /// A constant, as a node sees it through an Identity or a Transpose.
  struct Origin {
    std::string name;
    MarkedModel::Layout layout;
  };

  const onnx::GraphProto& proto() const { return model_.document->graph(); }
  size_t place_of(const onnx::NodeProto& node) const { return &node - proto().nodes.data(); }

  std::optional<Origin> origin(std::string_view name, int steps_left = 2) const {
    if (const std::optional<onnx::TensorProto> tensor = model_.document->description(name)) {
      if (!onnx::has_dtype(tensor->element_type) || !can_be_rounded(onnx::dtype_of(tensor->element_type)))
        return std::nullopt;
      return Origin{std::string(name), {tensor->shape, onnx::dtype_of(tensor->element_type)}};
    }
    const onnx::NodeProto* maker = makers_.contains(name) && steps_left ? makers_.at(name) : nullptr;
    if (!maker || maker->inputs.empty() || (maker->type != "Identity" && maker->type != "Transpose"))
      return std::nullopt;
    std::optional<Origin> source = origin(maker->inputs[0], steps_left - 1);
    if (!source || source->layout.is_turned) return std::nullopt;
    if (maker->type == "Identity") return Origin{std::string(name), source->layout};
    const onnx::AttributeProto* perm = maker->attribute("perm");
    source->layout.is_turned = true;
    return source->layout.shape.size() == 2 && (!perm || perm->integers == Index{1, 0}) ? source : std::nullopt;
  }

  const onnx::NodeProto* only_reader(std::string_view name) const {
    return readers_.count(name) == 1 ? readers_.find(name)->second : nullptr;
  }

  // Whether it becomes a Linear, a Conv or a ConvTranspose with constants for operands.
  bool reads_weight_in_place(const onnx::NodeProto& node) const {
    const std::optional<Origin> weight = node.inputs.size() > 1 && node.outputs.size() == 1 && node.domain.empty()
                                             ? origin(node.inputs[1])
                                             : std::nullopt;
    if (!weight || element_count(weight->layout.shape) == 0) return false;
    const auto is_one = [&](const char* key) {
      return !node.attribute(key) || node.attribute(key)->floats == std::vector{1.0F};
    };
    const std::optional<Origin> bias = node.inputs.size() > 2 ? origin(node.inputs[2]) : std::nullopt;
    const bool is_plain_gemm =
        node.type == "Gemm" && is_one("alpha") && is_one("beta") && (!bias || bias->layout.shape.size() == 1);
    return node.type == "Conv" || node.type == "ConvTranspose" ||
           ((node.type == "MatMul" || is_plain_gemm) && weight->layout.shape.size() == 2);
  }

  Step step_of(const onnx::NodeProto& node) {
    Step step{std::string(node.name.empty() && !node.outputs.empty() ? node.outputs[0] : node.name),
              std::string(node.type)};
    step.outputs.assign(node.outputs.begin(), node.outputs.end());
    const Names roles = parameter_roles(node.type);
    const bool is_in_place = reads_weight_in_place(node);
    for (size_t place = 0; place < node.inputs.size(); ++place) {
      const std::string_view input = node.inputs[place];
      if (place > 0 && (node.type == "Resize" || node.type == "Upsample")) {  // sizes, though they are floats
        unmarked_.insert(input);
        continue;
      }
      const std::optional<Origin> constant = origin(input);
      if (constant && !constant->layout.is_turned) model_.layouts.emplace(constant->name, constant->layout);
      if (constant && place > 0 && place <= roles.size() && (is_in_place || !constant->layout.is_turned))
        step.parameters[roles[place - 1]] = constant->name;
      else
        step.inputs.emplace_back(input);
    }
    if (node.type == "Conv" && step.parameters.contains("weight")) {
      const Index shape = origin(node.inputs[1])->layout.shape;
      step.stands_alone = shape.size() == 5 || (shape.size() > 1 && shape[1] == 1 && node.integer("group", 1) > 1);
    }
    return step;
  }

  void spare(std::string_view name) {
    for (; origin(name) && unmarked_.insert(name).second && !model_.document->description(name);
         name = makers_.at(name)->inputs[0]) {
    }
  }

  void spare_operands(const onnx::NodeProto& node) {
    std::ranges::for_each(std::span(node.inputs).subspan(1), [&](std::string_view name) { spare(name); });
    Origin weight = *origin(node.inputs[1]);
    weight.layout.is_turned ^= node.type == "MatMul" || (node.type == "Gemm" && !node.integer("transB", 0));
    weight.layout.node = place_of(node);
    model_.layouts[weight.name] = weight.layout;
    products_.push_back(model_.outline.steps.size() - 1);
  }

  void join(const onnx::NodeProto& node, const onnx::NodeProto& next, Step& step) {
    unmarked_.insert(node.outputs[0]);
    std::ranges::for_each(next.inputs, [&](std::string_view name) { spare(name); });
    joined_.insert(&next);
    step.outputs = {std::string(next.outputs[0])};
  }

  void join_bias(const onnx::NodeProto& node, Step& step) {
    const onnx::NodeProto* sum = only_reader(node.outputs[0]);
    if (!sum || sum->type != "Add" || sum->inputs.size() != 2 || sum->outputs.size() != 1) return;
    const MarkedModel::Layout& weight = model_.layouts.at(step.parameters.at("weight"));
    const std::optional<Origin> bias = origin(sum->inputs[sum->inputs[0] == node.outputs[0] ? 1 : 0]);
    if (!bias || bias->layout.shape != Index{weight.shape[weight.is_turned]} || bias->layout.dtype != DType::f32)
      return;
    join(node, *sum, step);
    model_.layouts[step.parameters["bias"] = bias->name] = bias->layout;
    step.type = "Gemm";
  }

  std::vector<float> numbers_named(std::string_view name) const {
    while (!model_.document->description(name)) name = makers_.at(name)->inputs[0];
    const Tensor numbers = converted(*model_.document->constant(name), DType::f32);
    return {numbers.values<float>().begin(), numbers.values<float>().end()};
  }

  void fold_batch_norm(const onnx::NodeProto& node, Step& step) {
    const onnx::NodeProto* norm = only_reader(node.outputs[0]);
    const auto is_constant = [&](std::string_view name) {
      return origin(name) && origin(name)->layout.dtype == DType::f32;
    };
    const auto is_own = [&](std::string_view name) { return name.empty() || (is_constant(name) && only_reader(name)); };
    if (!norm || norm->type != "BatchNormalization" || norm->inputs.size() != 5 || norm->outputs.size() != 1 ||
        norm->integer("training_mode", 0) || !std::all_of(norm->inputs.begin() + 1, norm->inputs.end(), is_constant) ||
        !std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_own))
      return;
    join(node, *norm, step);
    const std::string weight = step.parameters.at("weight");
    const std::string bias = step.parameters.emplace("bias", weight + ".bias").first->second;
    model_.rewired[place_of(node)] = {{std::string(node.inputs[0]), std::string(node.inputs[1]), bias}, step.outputs};
    model_.rewired[place_of(*norm)] = {};
    model_.folded.insert(model_.folded.end(), {weight, bias});
    ChannelMoments& moments = model_.moments[weight] = {numbers_named(norm->inputs[2]), numbers_named(norm->inputs[1])};
    for (float& deviation : moments.deviations) deviation = std::abs(deviation);
  }

  Value* marked(Graph& graph, std::string_view name, Value* value) {
    if (!can_be_rounded(value->type.dtype)) return value;
    if (!unmarked_.contains(name)) return graph.add(Mark{std::string(name)}, {value});
    // Exporters store equal parameters once, behind Identity nodes. Each must be free to change alone.
    const bool is_alias = value->constant && value->name != name;
    return is_alias ? graph.add_constant(std::string(name), std::make_shared<const EncodedTensor>(*value->constant))
                    : value;
  }

  void name_operands() {
    for (const Node& node : model_.graph.nodes())
      if (const Mark* mark = node.op.as<Mark>()) marks_[mark->tensor] = &node;
    for (const size_t place : products_) {
      const Step& step = model_.outline.steps[place];
      if (!marks_.contains(step.outputs[0])) continue;  // nothing reads it
      const Node* node = marks_.at(step.outputs[0])->inputs[0]->producer;
      if (node && node->op.as<Cast>()) node = node->inputs[0]->producer;
      if (!node || !has_weight_and_bias(*node) || !node->inputs[1]->constant) {
        if (model_.moments.contains(step.parameters.at("weight")))
          fail("the batch norm behind {} is not finite", step.name);
        continue;
      }
      node->inputs[1]->name = step.parameters.at("weight");
      if (node->inputs[2] && node->inputs[2]->constant && step.parameters.contains("bias"))
        node->inputs[2]->name = step.parameters.at("bias");
    }
  }

  void keep_what_is_marked() {
    Outline& outline = model_.outline;
    for (const Value* input : model_.graph.inputs()) outline.inputs.push_back(input->name);
    for (const Output& output : model_.graph.outputs()) outline.outputs.push_back(output.name);
    const auto is_absent = [&](const std::string& name) {
      return !marks_.contains(name) && !model_.constants.contains(name);
    };
    std::erase_if(outline.inputs, is_absent);
    for (Step& step : outline.steps) {
      std::erase_if(step.inputs, is_absent);
      std::erase_if(step.outputs, is_absent);
      std::erase_if(step.parameters, [&](const auto& entry) { return !model_.constants.contains(entry.second); });
    }
  }

  // The importer recognizes them when no mark is in the way, and tells their ends.
  void join_spelled_norms() {
    const Graph plain = model_.document->import({});
    const Wiring wiring(model_.outline);
    std::set<std::string> inner;
    for (const Node& node : plain.nodes()) {
      const bool is_wanted =
          (node.op.as<LayerNorm>() && config_.joins_layer_norms) || (node.op.as<RmsNorm>() && config_.joins_rms_norms);
      const Step* last = is_wanted ? wiring.maker(node.outputs[0]->name) : nullptr;
      if (!last || last->type.ends_with("Normalization") || !marks_.contains(node.inputs[0]->name)) continue;
      for (Names pending = last->inputs; !pending.empty();) {
        const Step* step = pending.back() == node.inputs[0]->name ? nullptr : wiring.maker(pending.back());
        pending.pop_back();
        if (step && inner.insert(step->outputs[0]).second)
          pending.insert(pending.end(), step->inputs.begin(), step->inputs.end());
      }
      Step& norm = model_.outline.steps[last - model_.outline.steps.data()];
      norm = {norm.name,
              node.op.as<LayerNorm>() ? "LayerNormalization" : "RMSNormalization",
              {node.inputs[0]->name},
              norm.outputs};
      for (size_t operand = 1; operand < node.inputs.size(); ++operand)
        if (node.inputs[operand] && model_.constants.contains(node.inputs[operand]->name))
          norm.parameters[operand == 1 ? "weight" : "bias"] = node.inputs[operand]->name;
    }
    std::erase_if(model_.outline.steps,
                  [&](const Step& step) { return !step.outputs.empty() && inner.contains(step.outputs[0]); });
  }

  const RuntimeConfig& config_;
  MarkedModel model_;
  std::map<std::string_view, const onnx::NodeProto*> makers_;
  std::multimap<std::string_view, const onnx::NodeProto*> readers_;  // null for an output
  std::set<const onnx::NodeProto*> joined_;
  std::set<std::string_view> unmarked_;
  std::vector<size_t> products_;  // among the steps
  std::map<std::string, const Node*> marks_;
};

}  // namespace

MarkedModel mark_onnx(const Path& file, const RuntimeConfig& config, bool folds_batch_norms) {
  return OnnxMarker(file, config).mark(folds_batch_norms);
}

}  // namespace planish::sim
