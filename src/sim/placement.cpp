#include "sim/placement.h"

#include <ranges>
#include <set>

namespace planish::sim {
namespace {

template <class Value>
void override_with(Value& setting, const std::optional<Value>& given) {
  setting = given.value_or(setting);
}

bool is_one_of(const Step& step, std::initializer_list<std::string_view> types) {
  return std::ranges::count(types, step.type);
}

class Placer {
 public:
  Placer(const Outline& outline, const Setup& setup)
      : outline_(outline), wiring_(outline), setup_(setup), config_(setup.config) {
    for (const Step& step : outline.steps)
      for (const auto& [role, name] : step.parameters) add(name, setup.weights).role = role;
    for (const std::string& input : outline.inputs) add(input, setup.activations);
    for (const Step& step : outline.steps)
      for (const Names* names : {&step.inputs, &step.outputs})
        for (const std::string& name : *names) add(name, setup.activations);
  }

  std::vector<TensorQuantizer> place() {
    for (const Step& step : outline_.steps) apply_defaults(step);
    for (TensorQuantizer& one : all_) one.is_enabled = one.is_enabled && !is_source(one);
    for (const Step& step : outline_.steps) apply_type(step);
    empty_supergroups();
    for (TensorQuantizer& one : all_)
      if (is_source(one)) override_with(one.is_enabled, config_.quantizes_model_inputs);
    for (const std::string& output : outline_.outputs)
      if (TensorQuantizer* last = places_.contains(output) ? effective(output) : nullptr; places_.contains(output))
        override_with((last ? *last : at(output)).is_enabled, config_.quantizes_model_outputs);
    for (const Step& step : outline_.steps) apply_exceptions(step);
    for (const Step& step : std::views::reverse(outline_.steps))
      if (setup_.ties && is_one_of(step, {"Concat", "ScatterElements", "ScatterND"})) tie_to_result(step);
    for (const Step& step : outline_.steps)
      if (setup_.ties && is_one_of(step, {"AveragePool", "Relu", "Resize", "Upsample"})) tie_to_input(step);
    std::erase_if(all_, [](const TensorQuantizer& one) { return one.tensors.empty(); });
    return std::move(all_);
  }

 private:
  TensorQuantizer& add(const std::string& name, NumberType type) {
    if (places_.emplace(name, all_.size()).second)
      all_.push_back(
          {.tensors = {name}, .grid = {type, false, config_.is_strict, config_.may_be_unsigned}, .rule = setup_.rule});
    return at(name);
  }
  TensorQuantizer& at(const std::string& name) { return all_[places_.at(name)]; }
  bool is_source(const TensorQuantizer& one) const {
    const Step* maker = wiring_.maker(one.name());
    return !one.is_parameter() && (!maker || is_one_of(*maker, {"Constant", "ConstantOfShape"}));
  }
  // The enabled one on whose grid the tensor lies.
  TensorQuantizer* effective(const std::string& tensor) {
    for (const std::string& name : wiring_.grid_sources(tensor))
      if (at(name).is_enabled) return &at(name);
    return nullptr;
  }

  static void apply(const RuntimeConfig::ParameterRule& rule, TensorQuantizer& one) {
    override_with(one.is_enabled, rule.is_quantized);
    override_with(one.grid.is_symmetric, rule.is_symmetric);
  }

  void apply(const RuntimeConfig::OperatorRule& rule, const Step& step) {
    for (const auto& [names, enables] :
         {std::pair{&step.inputs, rule.quantizes_inputs}, {&step.outputs, rule.quantizes_outputs}}) {
      for (const std::string& name : *names) {
        TensorQuantizer& one = at(name);
        if (one.is_parameter()) continue;
        if (names == &step.outputs || enables != true || !effective(name)) override_with(one.is_enabled, enables);
        override_with(one.grid.is_symmetric, rule.is_symmetric);
        if (names == &step.inputs || (!rule.lowest && !rule.highest)) continue;
        std::tie(one.lowest, one.highest) = std::pair{rule.lowest, rule.highest};
        one.grid.is_symmetric |= rule.highest && rule.lowest == -*rule.highest;
      }
    }
    for (const auto& [role, name] : step.parameters) {
      TensorQuantizer& one = at(name);
      if (rule.parameters.contains(role)) apply(rule.parameters.at(role), one);
      if (!rule.is_by_channel || !step.multiplies()) continue;
      one.grid.axis = *rule.is_by_channel ? one.channel_axis : Grid::kWholeTensor;
    }
  }

  void apply_defaults(const Step& step) {
    for (const auto& [role, name] : step.parameters) {
      apply(config_.parameters, at(name));
      at(name).channel_axis = step.type == "ConvTranspose" && role == "weight" ? 1 : 0;
    }
    apply(config_.operators, step);
  }

  void apply_type(const Step& step) {
    const auto rule = config_.by_type.find(step.type);
    if (step.keeps_grid() && rule == config_.by_type.end()) apply({.quantizes_outputs = false}, step);
    if (rule != config_.by_type.end()) apply(rule->second, step);
  }

  void empty_supergroups() {
    std::vector<Names> groups = config_.supergroups;
    std::ranges::stable_sort(groups, std::greater{}, &Names::size);
    std::set<const Step*> taken;
    for (const Names& types : groups) {
      for (const Step& first : outline_.steps) {
        std::vector<const Step*> chain;
        for (const Step* step = first.stands_alone ? nullptr : &first;
             step && chain.size() < types.size() && step->type == types[chain.size()] && !taken.contains(step);
             step = step->outputs.size() == 1 ? wiring_.only_reader(step->outputs[0]) : nullptr)
          chain.push_back(step);
        if (chain.empty() || chain.size() < types.size()) continue;
        taken.insert(chain.begin(), chain.end());
        for (const Step* inner : std::span(chain).first(chain.size() - 1)) at(inner->outputs[0]).is_enabled = false;
      }
    }
  }

  void apply_exceptions(const Step& step) {
    // An activation in a weight's place must suit the same kernel.
    if (TensorQuantizer* second = step.multiplies() && step.parameters.empty() && step.inputs.size() > 1
                                      ? effective(step.inputs[1])
                                      : nullptr)
      second->grid.is_symmetric = config_.parameters.is_symmetric.value_or(false);
    if (!step.type.ends_with("Normalization") || step.outputs.empty()) return;
    const TensorQuantizer& result = at(step.outputs[0]);
    for (const auto& entry : step.parameters) {
      Grid& grid = at(entry.second).grid;
      if (grid.type.floats) continue;
      grid.type.bits = std::max(grid.type.bits, 8);
      const bool follows_result = !is_one_of(step, {"LayerNormalization", "BatchNormalization"});
      grid.is_symmetric = follows_result ? result.is_enabled && result.grid.is_symmetric : grid.type.bits == 16;
      if (follows_result && result.is_enabled) grid.type.bits = result.grid.type.bits;
    }
  }

  void merge(TensorQuantizer& leader, TensorQuantizer& other) {
    if (&leader == &other) return;
    for (const std::string& name : other.tensors) places_[name] = &leader - all_.data();
    std::ranges::move(std::exchange(other.tensors, {}), std::back_inserter(leader.tensors));
  }

  // Whether nothing else reads the tensor, nor those between it and its quantizer.
  bool is_private(const std::string& tensor) {
    for (const std::string& name : wiring_.grid_sources(tensor)) {
      if (!wiring_.only_reader(name)) return false;
      if (at(name).is_enabled) break;
    }
    return true;
  }

  void tie_to_result(const Step& step) {
    if (step.outputs.empty() || !at(step.outputs[0]).is_enabled) return;
    for (const std::string& input : step.inputs) {
      TensorQuantizer* source = effective(input);
      if (source && !source->is_parameter() && !is_source(*source) && !source->lowest && !source->highest &&
          is_private(input))
        merge(at(step.outputs[0]), *source);
    }
  }

  void tie_to_input(const Step& step) {
    TensorQuantizer* source = step.inputs.empty() || step.outputs.empty() ? nullptr : effective(step.inputs[0]);
    if (!source || source->is_parameter()) return;
    TensorQuantizer& result = at(step.outputs[0]);
    if (!result.is_enabled || ((result.lowest || result.highest) && !is_private(step.inputs[0]))) return;
    if (result.lowest) source->lowest = result.lowest;
    if (result.highest) source->highest = result.highest;
    merge(*source, result);
  }

  const Outline& outline_;
  Wiring wiring_;
  const Setup& setup_;
  const RuntimeConfig& config_;
  std::vector<TensorQuantizer> all_;
  std::map<std::string, size_t> places_;
};

}  // namespace

std::vector<TensorQuantizer> place_quantizers(const Outline& outline, const Setup& setup) {
  return Placer(outline, setup).place();
}

}  // namespace planish::sim
