#include "sim/simulation.h"

#include "base/strings.h"
#include "compiler/fixed_grids.h"
#include "compiler/recognize.h"
#include "compiler/spellings.h"
#include "ops/convolution.h"
#include "sim/marks.h"

namespace planish::sim {

Simulation::Simulation(std::shared_ptr<const MarkedModel> model, const Setup& setup, Compute compute)
    : model_(std::move(model)),
      wiring_(std::make_shared<Wiring>(model_->outline)),
      compute_(std::make_shared<Compute>(compute)),
      quantizers_(place_quantizers(model_->outline, setup)) {
  for (size_t place = 0; place < quantizers_.size(); ++place) {
    TensorQuantizer& one = quantizers_[place];
    for (const std::string& tensor : one.tensors) places_[tensor] = place;
    if (!is_constant(one)) continue;
    const MarkedModel::HeldConstant& held = model_->constants.at(one.name());
    one.grid.period = period_of(*held.value);
    const ConvTranspose* transposed = held.product ? held.product->op.as<ConvTranspose>() : nullptr;
    // Behind a mark, a product's weight is in a layout of its own; and with groups, no one axis holds the outputs.
    if (held.value->producer || (transposed && transposed->groups > 1)) one.grid.axis = Grid::kWholeTensor;
    if (held.numbers->size() == 0) one.is_enabled = false;
  }
  if (!model_->stored_grids.empty()) {
    std::map<std::string, Grid> grids = model_->stored_grids;
    std::erase_if(grids, [&](const auto& entry) { return !find(entry.first); });
    adopt(grids, true, true);
  }
}

TensorQuantizer* Simulation::find(const std::string& tensor) {
  const auto found = places_.find(tensor);
  return found == places_.end() ? nullptr : &quantizers_[found->second];
}

TensorQuantizer& Simulation::at(const std::string& tensor) {
  if (!find(tensor))
    fail("the model has no tensor of floats called '{}'. Check the name, and that it is the same model.",
         printable(tensor));
  return *find(tensor);
}

TensorQuantizer* Simulation::effective(const std::string& tensor) {
  for (const std::string& name : wiring_->grid_sources(tensor))
    if (TensorQuantizer* one = find(name); one && one->is_enabled) return one;
  return nullptr;
}

std::vector<TensorQuantizer*> Simulation::product_weights() {
  std::vector<TensorQuantizer*> weights;
  for (TensorQuantizer& one : quantizers_)
    if (one.is_enabled && is_constant(one) && model_->constants.at(one.name()).product) weights.push_back(&one);
  return weights;
}

Constant Simulation::exact_constant(const std::string& name) const {
  if (changed_.contains(name)) return changed_.at(name);
  return model_->constants.contains(name) ? model_->constants.at(name).numbers : nullptr;
}

Tensor Simulation::numbers(const std::string& constant) const {
  return converted(exact_constant(constant)->decoded(), DType::f32);
}

Tensor Simulation::bias_of(const Node& product) const {
  if (exact_constant(bias_name(product))) return numbers(bias_name(product));
  const Shape& result = product.outputs[0]->shape();
  return Tensor(DType::f32, {*(product.op.name() == "Linear" ? result.back() : result[1]).known()});
}

void Simulation::change(const std::string& constant, const Tensor& numbers) {
  const Constant before = exact_constant(constant);
  changed_[constant] = make_constant(before ? numbers.reshaped(before->shape()) : numbers);
  for (TensorQuantizer& one : quantizers_) {
    if (is_constant(one) && one.name() != constant) continue;
    one.observed = {};
    one.fitted.reset();
    one.is_frozen = false;
    one.refit();
  }
}

const Grid& Simulation::grid_of(TensorQuantizer& constant) try {
  if (!constant.grid.is_fitted())
    fit_to_constant(constant.grid, numbers(constant.name()), constant.rule, compute_->threads);
  return constant.grid;
} catch (const Error& error) {
  fail("cannot round {}: {}. Disable its quantizer, or change its settings.", printable(constant.name()), error.what());
}

void Simulation::set_grid(TensorQuantizer& quantizer, Grid grid) const try {
  const bool has_numbers = !grid.scales.empty();
  if (grid.axis != Grid::kWholeTensor) grid.axis = quantizer.channel_axis;
  grid.period = quantizer.grid.period;
  if (!is_constant(quantizer) && (grid.axis != Grid::kWholeTensor || grid.block)) fail("an activation has one scale");
  const int64_t entries = is_constant(quantizer) ? grid.entries(exact_constant(quantizer.name())->shape()) : 1;
  if (has_numbers && (std::ssize(grid.scales) != entries || std::ssize(grid.zero_points) != entries))
    fail("it takes {} scales and zero points, and was given {} and {}", entries, grid.scales.size(),
         grid.zero_points.size());
  if (!std::ranges::all_of(grid.scales, [](float scale) { return std::isnormal(scale) && scale > 0; }))
    fail("its scales must be above 0");
  for (const float zero : grid.zero_points)
    if (zero != std::round(zero) || zero < 0 || zero > grid.top_code())
      fail("the zero point {} is none of its codes", zero);
  if (has_numbers && grid.lowest_code() > 0 && !grid.is_signed()) grid.is_strict = false;
  if (has_numbers && grid.scale_bits && std::ssize(grid.row_scales) != exact_constant(quantizer.name())->rows())
    fail("LPBQ takes a scale for each output");
  quantizer.grid = std::move(grid);
  if (!has_numbers) quantizer.refit();
} catch (const Error& error) {
  fail("cannot give {} that encoding: {}.", printable(quantizer.name()), error.what());
}

void Simulation::adopt(const std::map<std::string, Grid>& grids, bool freezes, bool disables_others) {
  std::vector<TensorQuantizer> adopted = quantizers_;
  std::map<std::string, size_t> places = places_;
  std::set<size_t> given;
  for (const auto& [tensor, grid] : grids) {
    size_t place = &at(tensor) - quantizers_.data();
    TensorQuantizer one = adopted[place];
    set_grid(one, grid);
    one.is_enabled = true;
    one.is_frozen = freezes;
    if (!given.insert(place).second && one.grid != adopted[place].grid) {  // the file does not tie them
      std::erase(adopted[place].tensors, tensor);
      one.tensors = {tensor};
      given.insert(place = places[tensor] = adopted.size());
      adopted.emplace_back();
    }
    adopted[place] = std::move(one);
  }
  for (size_t place = 0; disables_others && place < quantizers_.size(); ++place) {
    if (!given.contains(place)) adopted[place].is_enabled = false;
    for (const std::string& tensor : given.contains(place) ? adopted[place].tensors : Names{}) {
      if (grids.contains(tensor)) continue;
      std::erase(adopted[place].tensors, tensor);
      places[tensor] = adopted.size();
      adopted.push_back({.tensors = {tensor}, .grid = adopted[place].grid, .rule = adopted[place].rule});
    }
  }
  quantizers_ = std::move(adopted);
  places_ = std::move(places);
}

std::map<std::string, Tensor> Simulation::altered_constants() {
  std::map<std::string, Tensor> altered;
  for (const std::string& name : model_->folded)
    if (exact_constant(name)) altered[name] = numbers(name);
  for (const auto& entry : changed_) altered[entry.first] = numbers(entry.first);
  for (const TensorQuantizer* weight : product_weights()) {
    const TensorQuantizer::Fitted* chosen = weight->chosen();
    if (chosen && chosen->numbers.size()) altered[weight->name()] = chosen->numbers;
    if (chosen && chosen->bias.size()) altered[bias_name(*model_->constants.at(weight->name()).product)] = chosen->bias;
  }
  return altered;
}

const GridConstant& Simulation::stored_form(TensorQuantizer& quantizer) {
  const Grid& grid = grid_of(quantizer);
  const Constant source = exact_constant(quantizer.name());
  const Tensor chosen = quantizer.chosen() ? quantizer.chosen()->numbers : Tensor();
  Stored& stored = stored_[quantizer.name()];
  if (stored.source != source || stored.grid != grid || stored.chosen.data() != chosen.data()) {
    const bool packs = may_pack(*model_->constants.at(quantizer.name()).value);
    stored = {grid, source, chosen, grid.stored(chosen.size() ? chosen : numbers(quantizer.name()), packs)};
    source->release();
  }
  return stored.form;
}

Value* Simulation::rounded_activation(const Node& mark, Graph& part, const Choice& choice, const Watcher& watcher) {
  const std::string& tensor = mark.op.as<Mark>()->tensor;
  if (model_->constants.contains(tensor)) return part.add_constant(tensor, model_->constants.at(tensor).numbers);
  const Term x = watcher ? watcher(tensor, {&part, mark.inputs[0]}) : Term{&part, mark.inputs[0]};
  const TensorQuantizer* one = find(tensor);
  if (!one || !one->is_enabled || !choice(*one)) return x.value;
  if (!one->grid.is_fitted())
    fail("the activation {} has no range yet. Compute the encodings first.", printable(tensor));
  return one->grid.encode(x).value;
}

void Simulation::put_biases(Graph& part, const Choice& choice) {
  const Node* added = nullptr;
  rewrite_nodes(part, [&](const Node& node) -> Values {
    if (!has_weight_and_bias(node) || !node.inputs[1]->constant || std::exchange(added, nullptr) == &node) return {};
    const TensorQuantizer* weight = find(node.inputs[1]->name);
    const TensorQuantizer::Fitted* chosen =
        weight && weight->is_enabled && choice(*weight) ? weight->chosen() : nullptr;
    const std::string name = bias_name(node);
    const Constant bias = chosen && chosen->bias.size() ? make_constant(chosen->bias)
                          : node.inputs[2]              ? nullptr
                                                        : exact_constant(name);
    if (!bias) return {};
    // Under another name, so that put_constants() leaves it.
    const Values results = part.add_node(
        node.op, {node.inputs[0], node.inputs[1], part.add_constant(chosen ? name + ".corrected" : name, bias)});
    added = results[0]->producer;
    return results;
  });
}

void Simulation::put_constants(Graph& part, const Choice& choice) {
  for (Value* value : part.constants()) {
    const std::string name = value->name;
    const Constant exact = exact_constant(name);
    if (!exact || !can_be_rounded(value->type.dtype) || part.nodes().empty()) continue;
    TensorQuantizer* one = find(name);
    const bool rounds = one && one->is_enabled && choice(*one);
    if (!rounds && !changed_.contains(name)) continue;
    const Graph::InsertionPoint first(part, part.nodes().front());
    value->name.clear();
    Term numbers{&part, rounds ? stored_form(*one).add_to(part, name) : part.add_constant(name, exact)};
    if (numbers.shape() != value->shape()) numbers = numbers.reshape(value->shape());
    part.replace(value, numbers.cast(value->type.dtype).value);
  }
}

void Simulation::apply(Graph& part, const Choice& choice, const Watcher& watcher) {
  rewrite_nodes(part, [&](const Node& node) {
    return node.op.as<Mark>() ? Values{rounded_activation(node, part, choice, watcher)} : Values{};
  });
  put_biases(part, choice);
  put_constants(part, choice);
  if (model_->document) rewrite(part, spelling_rules());
  part.remove_unused();
  carry_grids(part);
  round_biases(part);
}

Graph Simulation::graph(const Choice& choice, const Watcher& watcher) {
  Graph whole = model_->graph.clone();
  apply(whole, choice, watcher);
  whole = whole.clone();  // whose shapes follow from the constants that were behind marks
  if (model_->document) recognize_layers(whole);
  return whole;
}

Graph Simulation::exact() {
  Graph whole = model_->graph.clone();
  apply(whole, nothing);
  return whole;
}

}  // namespace planish::sim
