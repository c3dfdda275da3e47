#include "sim/runtime_config.h"

#include "base/error.h"
#include "base/json.h"
#include "base/progress.h"
#include "base/strings.h"
#include "convert/onnx/import.h"

namespace planish::sim {
namespace {

RuntimeConfig built_in_config(const std::string& name) {
  RuntimeConfig config{.parameters = {true, true}, .joins_bias = true};
  config.operators.parameters["bias"].is_quantized = false;
  for (const char* role : {"running_mean", "running_var"}) config.operators.parameters[role].is_quantized = false;
  const bool is_for_products = name == "products";
  for (const char* type : {"Conv", "ConvTranspose", "Gemm", "MatMul"})
    config.by_type[type].is_by_channel = name != "per-tensor";
  if (is_for_products) {
    config.parameters.is_quantized = false;
    for (auto& entry : config.by_type) {
      entry.second.quantizes_inputs = true;
      entry.second.parameters["weight"].is_quantized = true;
    }
    return config;
  }
  config.operators.quantizes_outputs = config.quantizes_model_inputs = true;
  config.by_type["Cast"].quantizes_outputs = false;
  config.supergroups = {
      {"Conv", "Relu"}, {"Conv", "Clip"}, {"ConvTranspose", "Relu"}, {"Add", "Relu"}, {"Gemm", "Relu"}};
  return config;
}

/// An object, each of whose keys must be asked for: one that is misspelt would silently change what is rounded.
class Section {
 public:
  Section(Json json, std::string path) : json_(std::move(json)), path_(std::move(path)) {
    if (!json_.is_object()) fail("{} must be an object", path_.empty() ? "it" : path_);
  }

  Json take(const std::string& key, const Json& fallback = {}) {
    Json value = json_.value(key, fallback);
    json_.erase(key);
    return value;
  }
  template <class Read>
  void section(const std::string& key, const Read& read) {
    Section inner(take(key, Json::object()), path_of(key));
    read(inner);
    inner.finish();
  }
  template <class Read>
  void each_section(const std::string& key, const Read& read) {
    section(key, [&](Section& all) {
      while (!all.json_.empty()) {
        const std::string name = all.json_.begin().key();
        all.section(name, [&](Section& one) { read(name, one); });
      }
    });
  }
  std::optional<bool> flag(const std::string& key) {
    const Json value = take(key);
    const std::string text = lower_case(value.is_string() ? value.get<std::string>() : json_text(value));
    if (!value.is_null() && text != "true" && text != "false") fail(R"({} must be "True" or "False")", path_of(key));
    return value.is_null() ? std::nullopt : std::optional(text == "true");
  }
  std::optional<float> number(const std::string& key) {
    const Json value = take(key);
    return value.is_null() ? std::nullopt : std::optional(value.get<float>());
  }
  void finish() const {
    if (!json_.empty()) fail("planish does not know {}", path_of(json_.begin().key()));
  }

 private:
  std::string path_of(const std::string& key) const { return path_ + (path_.empty() ? "" : ".") + printable(key); }

  Json json_;
  std::string path_;
};

RuntimeConfig::ParameterRule read_parameter_rule(Section& json) {
  return {json.flag("is_quantized"), json.flag("is_symmetric")};
}

void read_sides(Section& json, RuntimeConfig::OperatorRule& rule) {
  rule.quantizes_inputs = json.flag("is_input_quantized");
  rule.quantizes_outputs = json.flag("is_output_quantized");
  rule.is_symmetric = json.flag("is_symmetric");
}

void read_roles(Section& json, RuntimeConfig::OperatorRule& rule) {
  json.each_section("params", [&](const std::string& role, Section& one) {
    if (!std::ranges::count(Names{"weight", "weight_r", "bias", "running_mean", "running_var"}, role))
      fail("'{}' is no role of a parameter, as weight and bias are", printable(role));
    rule.parameters[role] = read_parameter_rule(one);
  });
}

// Configs also name operators of their runtimes that ONNX lacks, so only a near miss is refused.
void require_spelling(const std::string& type) {
  for (const std::string& known : onnx_operators())
    if (known != type && lower_case(known) == lower_case(type)) fail("ONNX spells {} as {}", printable(type), known);
}

RuntimeConfig read_config(Section json, const std::string& source) {
  RuntimeConfig config;
  json.section("defaults", [&](Section& defaults) {
    defaults.section("ops", [&](Section& ops) { read_sides(ops, config.operators); });
    defaults.section("params", [&](Section& params) { config.parameters = read_parameter_rule(params); });
    config.operators.is_by_channel = defaults.flag("per_channel_quantization");
    config.is_strict = defaults.flag("strict_symmetric").value_or(false);
    config.may_be_unsigned = defaults.flag("unsigned_symmetric").value_or(false);
    defaults.take("supported_kernels");
    if (!defaults.take("hw_version").is_null())
      warn(fmt::format("{} names a hw_version. Its rules for products of two 16-bit activations are not applied",
                       source));
  });
  read_roles(json, config.operators);
  json.each_section("op_type", [&](const std::string& type, Section& one) {
    require_spelling(type);
    RuntimeConfig::OperatorRule& rule = config.by_type[type];
    read_sides(one, rule);
    read_roles(one, rule);
    rule.is_by_channel = one.flag("per_channel_quantization");
    one.section("encoding_constraints", [&](Section& ends) {
      std::tie(rule.lowest, rule.highest) = std::pair{ends.number("min"), ends.number("max")};
      if (rule.lowest && rule.highest && *rule.lowest >= *rule.highest)
        fail("the min of {} is not below its max", printable(type));
    });
    one.take("supported_kernels");
  });
  for (const Json& group : json.take("supergroups")) config.supergroups.push_back(group.at("op_list").get<Names>());
  for (const Names& group : config.supergroups) std::ranges::for_each(group, require_spelling);
  for (const Json& pass : json.take("supergroup_pass_list")) {
    if (pass != "MatmulAdd" && pass != "LayerNormalization" && pass != "RMSNormalization")
      fail("planish lacks the supergroup pass {}", printable(json_text(pass)));
    (pass == "MatmulAdd"          ? config.joins_bias
     : pass == "RMSNormalization" ? config.joins_rms_norms
                                  : config.joins_layer_norms) = true;
  }
  json.section("model_input", [&](Section& one) { config.quantizes_model_inputs = one.flag("is_input_quantized"); });
  json.section("model_output", [&](Section& one) { config.quantizes_model_outputs = one.flag("is_output_quantized"); });
  json.finish();
  return config;
}

}  // namespace

RuntimeConfig RuntimeConfig::load(const std::string& source) {
  if (source.empty() || source == "default" || source == "per-tensor" || source == "products")
    return built_in_config(source);
  if (std::error_code ignored; !exists(Path(source), ignored))
    fail<UsageError>("there is no runtime config {}. Give a JSON file, or one of default, per-tensor and products.",
                     source);
  const Json json = parse_json(read_text_file(source, kMaxJsonBytes), source);
  try {
    if (!json.contains("defaults")) fail(R"(it has no "defaults")");
    return read_config({json, ""}, source);
  } catch (const Json::exception& error) {
    fail("the runtime config {} is malformed: {}. Compare it with docs/simulation.md.", source, cause_of(error));
  } catch (const Error& error) {
    fail("cannot use the runtime config {}: {}. Compare it with docs/simulation.md.", source, error.what());
  }
}

}  // namespace planish::sim
