#include "api/simulation_json.h"

namespace planish {
namespace {

template <class AnyJson = Json>
AnyJson or_null(const auto& number) {
  return number ? AnyJson(*number) : AnyJson();
}

}  // namespace

sim::Setup setup_from(const Json& json) {
  return {sim::RuntimeConfig::load(json.value("config", "")), NumberType::parse(json.value("weights", "int8")),
          NumberType::parse(json.value("activations", "int8")), sim::RangeRule::parse(json.value("ranges", "")),
          json.value("ties", true)};
}

sim::Outline outline_from(const Json& json) {
  sim::Outline outline{.inputs = json.at("inputs"), .outputs = json.at("outputs")};
  for (const Json& step : json.at("steps"))
    outline.steps.push_back({step.at("name"), step.at("type"), step.at("inputs"), step.at("outputs"),
                             step.at("parameters"), step.at("stands_alone")});
  return outline;
}

Json outline_json(const sim::Outline& outline) {
  Json steps = Json::array();
  for (const sim::Step& step : outline.steps)
    steps.push_back({{"name", step.name},
                     {"type", step.type},
                     {"inputs", step.inputs},
                     {"outputs", step.outputs},
                     {"parameters", step.parameters}});
  return steps;
}

Json quantizer_json(const sim::TensorQuantizer& quantizer) {
  const Grid& grid = quantizer.grid;
  return {{"tensors", quantizer.tensors},
          {"role", quantizer.role},
          {"enabled", quantizer.is_enabled},
          {"frozen", quantizer.is_frozen},
          {"ranges", quantizer.rule.text()},
          {"lowest", or_null(quantizer.lowest)},
          {"highest", or_null(quantizer.highest)},
          {"type", grid.type.text()},
          {"bits", grid.type.bits},
          {"symmetric", grid.is_symmetric},
          {"strict", grid.is_strict},
          {"unsigned", grid.may_be_unsigned},
          {"by_channel", grid.axis != Grid::kWholeTensor},
          {"block", grid.block},
          {"scale_bits", grid.scale_bits},
          {"fitted", grid.is_fitted()},
          {"scales", grid.scales},
          {"zero_points", grid.zero_points},
          {"row_scales", grid.row_scales}};
}

Grid patched_grid(Grid grid, const Json& patch) {
  const Grid before = grid;
  grid.type = NumberType::parse(patch.value("type", grid.type.text()));
  grid.is_symmetric = patch.value("symmetric", grid.is_symmetric);
  grid.is_strict = patch.value("strict", grid.is_strict);
  grid.may_be_unsigned = patch.value("unsigned", grid.may_be_unsigned);
  grid.axis =
      patch.value("by_channel", grid.axis != Grid::kWholeTensor) ? std::max<int64_t>(grid.axis, 0) : Grid::kWholeTensor;
  grid.block = patch.value("block", grid.axis == Grid::kWholeTensor ? 0 : grid.block);
  grid.scale_bits =
      patch.value("scale_bits", grid.type == before.type && grid.block == before.block ? grid.scale_bits : 0);
  const bool keeps_form = grid == before;
  for (const auto& [key, numbers] :
       {std::pair{"scales", &grid.scales}, {"zero_points", &grid.zero_points}, {"row_scales", &grid.row_scales}})
    *numbers = patch.value(key, keeps_form ? *numbers : std::vector<float>());
  return grid;
}

sim::Precision precision_from(const Json& json) {
  const auto side = [&](const char* key) {
    return json.at(key).is_null() ? std::nullopt : std::optional(NumberType::parse(json[key].get<std::string>()));
  };
  return {side("activations"), side("weights")};
}

Json pareto_json(std::span<const sim::ParetoPoint> points) {
  Json list = Json::array();
  const auto name = [](const std::optional<NumberType>& type) { return type ? type->text() : "float"; };
  for (const sim::ParetoPoint& point : points)
    list.push_back({{"group", point.group},
                    {"activations", name(point.precision.activations)},
                    {"weights", name(point.precision.weights)},
                    {"cost", point.cost},
                    {"score", or_null(point.score)},
                    {"taken", point.is_taken}});
  return list;
}

OrderedJson analysis_json(const sim::Analysis& analysis) {
  OrderedJson json{{"measure", analysis.is_divergence ? "kl" : "relative_error"},
                   {"weights_only", analysis.weights_only},
                   {"activations_only", analysis.activations_only},
                   {"everything", analysis.everything},
                   {"layers", OrderedJson::array()}};
  for (const sim::TensorFindings& one : analysis.tensors)
    json["layers"].push_back({{"name", one.name},
                              {"kind", one.is_weight ? "weight" : "activation"},
                              {"type", one.type},
                              {"alone", one.alone},
                              {"without", or_null<OrderedJson>(one.without)},
                              {"min", one.seen.first},
                              {"max", one.seen.second},
                              {"grid_min", one.spanned.first},
                              {"grid_max", one.spanned.second},
                              {"error", one.error},
                              {"drift", or_null<OrderedJson>(one.drift)},
                              {"histogram", one.histogram}});
  return json;
}

}  // namespace planish
