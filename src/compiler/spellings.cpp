#include "compiler/spellings.h"

#include <numbers>

#include "compiler/simplify.h"
#include "ops/builder.h"
#include "ops/layers.h"

namespace planish {
namespace {

// Exporters write their constants to about seven digits.
bool is_about(double value, double number) { return std::abs(value - number) <= 1e-6 * std::abs(number); }
bool holds(const Value* value, double number) { return scalar_in(value) && is_about(*scalar_in(value), number); }

/// The factors of x to the powers 0 to 3.
using Cubic = std::array<double, 4>;

std::optional<Cubic> product_of(const Cubic& a, const Cubic& b) {
  Cubic result{};
  for (size_t i = 0; i < a.size(); ++i) {
    for (size_t j = 0; j < b.size(); ++j) {
      if (a[i] == 0 || b[j] == 0) continue;
      if (i + j >= result.size()) return std::nullopt;
      result[i + j] += a[i] * b[j];
    }
  }
  return result;
}

// The arguments of activations come in too many orders and groupings for patterns.
std::optional<Cubic> cubic_in(const Value* x, const Value* value, int depth = 6) {
  if (value == x) return Cubic{0, 1};
  if (const std::optional<float> number = scalar_in(value)) return Cubic{*number};
  const Node* node = value->producer;
  const std::string_view name = node && depth > 0 ? node->op.name() : "";
  if (name != "Add" && name != "Mul" && name != "Div" && name != "Pow" && name != "Neg") return std::nullopt;
  std::optional<Cubic> a = cubic_in(x, node->inputs[0], depth - 1);
  if (!a) return a;
  if (name == "Neg") return product_of(*a, {-1});
  if (const std::optional<float> number = scalar_in(node->inputs[1]); name == "Div" || name == "Pow") {
    if (name == "Div") return number ? product_of(*a, {1.0 / *number}) : std::nullopt;
    const std::optional<Cubic> square = number == 2 || number == 3 ? product_of(*a, *a) : std::nullopt;
    return square && number == 3 ? product_of(*square, *a) : square;
  }
  const std::optional<Cubic> b = cubic_in(x, node->inputs[1], depth - 1);
  if (!b || name == "Mul") return b ? product_of(*a, *b) : b;
  std::ranges::transform(*a, *b, a->begin(), std::plus{});
  return a;
}

bool keeps_type(const Match& match) {
  return match["x"]->type.dtype == DType::f32 && match.node("root").outputs[0]->type == match["x"]->type;
}

Values make_activation(const Match& match, const char* function, const Cubic& argument) {
  const std::optional<Cubic> found = cubic_in(match["x"], match["argument"]);
  if (!found || !std::ranges::equal(*found, argument, is_about) || !keeps_type(match)) return {};
  return match.graph->add_node(Activation{function}, {match["x"]});
}

void add_activation_rules(std::vector<Rule>& rules) {
  const Pattern x = any_value("x");
  const Pattern argument = any_value("argument");
  rules.push_back({op_node<Mul>("root", {x, {"curve", "Sigmoid", {argument}}}),
                   [](const Match& match) { return make_activation(match, "silu", {0, 1}); }});

  const auto add_gelu = [&](std::string_view join, std::string_view curve, const char* function, const Cubic& cubic) {
    const std::array<Pattern, 3> factors{
        x, any_value("half"), {"step", join, {any_value("one"), {"curve", curve, {argument}}}}};
    for (size_t last = 0; last < 3; ++last) {
      rules.push_back({op_node<Mul>("root", {op_node<Mul>("pair", {factors[(last + 1) % 3], factors[(last + 2) % 3]}),
                                             factors[last]}),
                       [=](const Match& match) {
                         return holds(match["half"], 0.5) && holds(match["one"], 1)
                                    ? make_activation(match, function, cubic)
                                    : Values{};
                       }});
    }
  };
  constexpr double kSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  add_gelu("Add", "Erf", "gelu", {0, 1 / std::numbers::sqrt2});
  add_gelu("Sub", "Erf", "gelu", {0, -1 / std::numbers::sqrt2});  // from erfc
  add_gelu("Add", "Tanh", "gelu_tanh", {0, kSlope, 0, kSlope * 0.044715});
}

bool is_mean_of_rows(const Node& node) {
  const Reduce& op = *node.op.as<Reduce>();
  const int64_t rank = node.inputs[0]->type.rank();
  return op.function == "Mean" && op.keeps_axes && listed_axes(node.inputs[1]->type, rank) == Index{rank - 1};
}

bool is_row_of(const Value* vector, const Value* x) {
  return vector->constant && vector->type.encoding.is_plain() && x->type.rank() > 0 && vector->type.rank() > 0 &&
         vector->shape().back() == x->shape().back() && product(vector->shape()) == x->shape().back();
}

Value* as_vector(Graph& graph, Value* row) {
  if (row->type.rank() == 1) return row;
  return graph.add_constant(row->name, make_constant(row->constant->codes().reshaped({row->constant->size()})));
}

// A norm is found without its gain and its bias, which join it later. Until then its gain is a row of ones.
class NormRules {
 public:
  static void add_to(std::vector<Rule>& rules) {
    const auto self = std::make_shared<NormRules>();
    const Pattern x = any_value("x");
    const Pattern mean = op_node<Reduce>("mean", {x});
    const Pattern centred{"centred", "Sub", {x, mean}};
    const auto add = [&](const Pattern& pattern, bool centres) {
      rules.push_back({pattern, [self, centres](const Match& match) { return self->make_norm(match, centres); }});
    };
    const auto with_gain = [](const Pattern& inverse) { return op_node<Mul>("scale", {inverse, any_value("gain")}); };
    for (const Pattern& variance : raised_variances(x)) {
      add({"root", "Div", {x, {"deviation", "Sqrt", {variance}}}}, false);
      for (const Pattern& inverse : inverse_roots(variance))
        for (const Pattern& scale : {inverse, with_gain(inverse)}) add(op_node<Mul>("root", {x, scale}), false);
    }
    // TensorFlow's batch_normalization computes x * scale + (bias - mean * scale).
    for (const Pattern& variance : raised_variances(centred)) {
      for (const Pattern& inverse : inverse_roots(variance)) {
        const Pattern shift{"shift", "Sub", {any_value("bias"), op_node<Mul>("lowered", {mean, with_gain(inverse)})}};
        add(op_node<Add>("root", {op_node<Mul>("scaled", {x, with_gain(inverse)}), shift}), true);
      }
    }
    const Pattern squares = op_node<Reduce>("variance", {op_node<Mul>("square", {x, x})});
    rules.push_back({{"root",
                      "Max",
                      {{"corrected", "Sub", {squares, op_node<Mul>("correction", {mean, mean})}}, any_value("zero")}},
                     drop_correction});
    rules.push_back({op_node<RmsNorm>("root", {centred, any_value("gain")}), take_centring});
    for (const std::string_view norm : {RmsNorm::kName, LayerNorm::kName})
      rules.push_back({op_node<Mul>("root", {{"norm", norm, {x}}, any_value("gain")}),
                       [self](const Match& match) { return self->take_gain(match); }});
    rules.push_back({op_node<Add>("root", {op_node<LayerNorm>("norm", {x}), any_value("bias")}), take_bias});
  }

 private:
  static constexpr int64_t kMaxWidth = 1 << 14;

  static std::vector<Pattern> raised_variances(const Pattern& of) {
    std::vector<Pattern> patterns;
    for (const Pattern& square : {Pattern{"square", "Pow", {of, any_value("two")}}, op_node<Mul>("square", {of, of})})
      patterns.push_back(op_node<Add>("raised", {op_node<Reduce>("variance", {square}), any_value("epsilon")}));
    return patterns;
  }

  static std::vector<Pattern> inverse_roots(const Pattern& of) {
    return {{"inverse", "Div", {any_value("one"), {"deviation", "Sqrt", {of}}}},
            {"inverse", "Pow", {of, any_value("minus_half")}}};
  }

  Values make_norm(const Match& match, bool centres) {
    for (const auto& [label, number] : {std::pair{"two", 2.0}, {"one", 1.0}, {"minus_half", -0.5}})
      if (match.values.contains(label) && scalar_in(match[label]) != number) return {};
    Graph& graph = *match.graph;
    Value* x = match["x"];
    const std::optional<float> epsilon = scalar_in(match["epsilon"]);
    if (!(epsilon >= 0) || !keeps_type(match) || !is_mean_of_rows(match.node("variance"))) return {};
    const int64_t width = x->shape().back().known().value_or(0);
    if (width == 0 || width > kMaxWidth) return {};
    const bool has_gain = match.values.contains("gain");
    if (has_gain && !is_row_of(match["gain"], x)) return {};
    if (centres && (!is_mean_of_rows(match.node("mean")) || !is_row_of(match["bias"], x))) return {};
    Value* gain = has_gain ? as_vector(graph, match["gain"]) : graph.add_constant("", ones(width));
    return centres ? graph.add_node(LayerNorm{*epsilon}, {x, gain, as_vector(graph, match["bias"])})
                   : graph.add_node(RmsNorm{*epsilon}, {x, gain});
  }

  // Keras takes the squared mean of centred rows off their variance. That mean is only what rounding left.
  static Values drop_correction(const Match& match) {
    const Node* centring = match["x"]->producer;
    const Node* centre = centring && centring->op.name() == "Sub" ? centring->inputs[1]->producer : nullptr;
    Value* variance = match.node("variance").outputs[0];
    const bool fits = centre && centre->op.as<Reduce>() && centre->inputs[0] == centring->inputs[0] &&
                      is_mean_of_rows(*centre) && is_mean_of_rows(match.node("mean")) &&
                      is_mean_of_rows(match.node("variance")) && scalar_in(match["zero"]) == 0 &&
                      variance->type == match.node("root").outputs[0]->type;
    return fits ? Values{variance} : Values{};
  }

  static Values take_centring(const Match& match) {
    if (!is_mean_of_rows(match.node("mean"))) return {};
    return match.graph->add_node(LayerNorm{match.op<RmsNorm>("root").epsilon}, {match["x"], match["gain"]});
  }

  Values take_gain(const Match& match) const {
    const Node& norm = match.node("norm");
    const Constant& old_gain = norm.inputs[1]->constant;
    const auto found = ones_.find(old_gain ? old_gain->size() : 0);
    if (found == ones_.end() || found->second != old_gain || (norm.op.as<LayerNorm>() && norm.inputs[2]) ||
        !keeps_type(match) || !is_row_of(match["gain"], match["x"]))
      return {};
    return match.graph->add_node(norm.op, {match["x"], as_vector(*match.graph, match["gain"])});
  }

  static Values take_bias(const Match& match) {
    const Node& norm = match.node("norm");
    if (norm.inputs[2] || !keeps_type(match) || !is_row_of(match["bias"], match["x"])) return {};
    return match.graph->add_node(norm.op, {match["x"], norm.inputs[1], as_vector(*match.graph, match["bias"])});
  }

  const Constant& ones(int64_t width) {
    Constant& row = ones_[width];
    if (!row) row = make_constant(make_tensor(DType::f32, {width}, std::vector<float>(width, 1)));
    return row;
  }

  std::map<int64_t, Constant> ones_;
};

}  // namespace

std::vector<Rule> spelling_rules() {
  std::vector<Rule> rules;
  add_activation_rules(rules);
  NormRules::add_to(rules);
  return rules;
}

}  // namespace planish
