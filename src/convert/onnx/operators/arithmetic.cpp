#include <numbers>

#include "convert/onnx/call.h"
#include "ops/layers.h"

namespace planish::onnx {
namespace {

Term joined_inputs(Call& n, std::string_view function) {
  Term result = n[0];
  for (size_t input = 1; input < n.input_count(); ++input) result = result.call(function, n[input]);
  return result;
}

Term is_equal(Term x, double number) { return x.call("Equal", x.scalar(number)); }

Term cast_to(Call& n, DType to) {
  const bool saturates = n.integer("saturate", 1) != 0;
  const bool rounds_up = n.text("round_mode", "up") == "up";
  require(to != DType::f8e8m0 || (saturates && rounds_up),
          "planish lacks other casts to f8e8m0 than saturating and up");
  if (!saturates || !is_narrow(to) || !is_float(to)) return n[0].cast(to);
  return clamped(n[0].cast(DType::f64), range_of(to).first, range_of(to).second).cast(to);
}

Results translate_clip(Call& n) {
  Term x = n[0];
  if (n.opset < 11)
    return clamped(x, n.number("min", range_of(DType::f32).first), n.number("max", range_of(DType::f32).second));
  if (n.has(1)) x = x.call("Max", n[1]);
  return n.has(2) ? x.call("Min", n[2]) : x;
}

Results translate_pow(Call& n) {
  const DType dtype = n[0].dtype();
  // A square with an exponent of another type still reaches the fast kernel, and the rules that find norms.
  const TensorType& exponent = n[1].value->type;
  const bool squares = exponent.elements && exponent.rank() == 0 && known_numbers(exponent)[0] == 2;
  if (is_float(dtype) && squares) return n[0].call("Pow", n[1].cast(dtype));
  if (is_float(dtype) == is_float(n[1].dtype()) && (!is_float(dtype) || dtype == n[1].dtype()))
    return n[0].call("Pow", n[1].cast(dtype));
  return n[0].cast(DType::f64).call("Pow", n[1].cast(DType::f64)).cast(dtype);
}

// A logarithm of a sum of exponentials neither overflows nor loses its small terms if it is taken in one step.
Results translate_log(Call& n) {
  const Node* sum = n[0].value->producer;
  const Reduce* reduce = sum ? sum->op.as<Reduce>() : nullptr;
  const Node* power = reduce && reduce->function == "Add" ? sum->inputs[0]->producer : nullptr;
  if (!power || power->op.name() != "Exp") return n[0].call("Log");
  return n[0].with(power->inputs[0]).apply(Reduce{"LogAddExp", reduce->keeps_axes}, n[0].with(sum->inputs[1]));
}

Results translate_is_inf(Call& n) {
  const Term x = n[0].cast(DType::f64);
  return is_equal(x, n.integer("detect_positive", 1) ? INFINITY : NAN)
      .call("Or", is_equal(x, n.integer("detect_negative", 1) ? -INFINITY : NAN));
}

Term gelu(Call& n) { return activation(n[0], n.choice("approximate", {"none", "tanh"}) ? "gelu_tanh" : "gelu"); }
Term swish(Call& n) { return n[0] * (n[0] * n.number("alpha", 1)).call("Sigmoid"); }
Term elu(Term x, double alpha) { return (x < 0).choose(x.call("Expm1") * alpha, x); }

Results translate_shrink(Call& n) {
  const Term x = n[0].cast(DType::f64);
  const double bias = n.number("bias", 0);
  const double limit = n.number("lambd", 0.5);
  return (x < -limit).choose(x + bias, (x.scalar(limit) < x).choose(x - bias, x.scalar(0))).cast(n[0].dtype());
}

Results translate_dropout(Call& n) {
  n.ignore({"ratio", "seed"});
  require(!n.has(2) || n[2].value->type.integers == Integers{0}, "planish lacks training_mode");
  return {n[0], n.wants(1) ? filled_like(n[0], 1).cast(n.opset < 10 ? n[0].dtype() : DType::boolean) : Term{}};
}

Results translate_noise(Call& n) {
  require(!n.sets("seed"), "planish lacks seeds");
  const Term like = n.sets("dtype") ? n[0].cast(dtype_of(n.integer("dtype"))) : n[0];
  return like.apply(Noise{}) * n.number("scale", 1) + n.number("mean", 0);
}

Results translate_window(Call& n) {
  const Term size = n.indices(0);
  const Term period = (size - static_cast<double>(n.integer("periodic", 1) == 0)).cast(DType::f64);
  const Term angles = size.count_up().cast(DType::f64) * (2 * std::numbers::pi) / period;
  std::array<double, 3> terms{0.5, 0.5, 0};
  if (n.type() == "BlackmanWindow") terms = {0.42, 0.5, 0.08};
  if (n.type() == "HammingWindow" && n.opset < 29) terms = {25.0 / 46, 21.0 / 46, 0};
  if (n.type() == "HammingWindow" && n.opset >= 29) terms = {n.number("alpha", 0.54F), n.number("beta", 0.46F), 0};
  const Term window = angles.call("Cos") * -terms[1] + (angles * 2).call("Cos") * terms[2] + terms[0];
  return window.cast(dtype_of(n.integer("output_datatype", 1)));
}

}  // namespace

Term clamped(Term x, double lowest, double highest) {
  return x.call("Max", x.scalar(lowest)).call("Min", x.scalar(highest));
}

Term activation(Term x, const char* function) {
  const Activation op{function};
  return x.dtype() == DType::f32 ? x.apply(op) : x.with(op.decompose(*x.graph, {x.value}));
}

Term filled_like(Term x, double number) { return x.scalar(number).expand(x.sizes()); }

std::vector<Translator> arithmetic_translators() {
  constexpr auto kInF32 = Translator::in_f32;
  return {
      {"Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Cos Cosh Erf Exp Expm1 Floor IsNaN Log1p Neg Round "
       "Sigmoid Sign Sin Sinh Softplus Sqrt Tan Tanh",
       [](Call& n) -> Results { return n[0].call(n.type()); }},
      {"Add And Div Equal Less LessOrEqual Mul Or Sub Xor",
       [](Call& n) -> Results { return n[0].call(n.type(), n[1]); }},
      {"BitwiseAnd BitwiseOr BitwiseXor", [](Call& n) -> Results { return n[0].call(n.type().substr(7), n[1]); }},
      {"BitShift",
       [](Call& n) -> Results {
         return n[0].call(n.choice("direction", {"LEFT", "RIGHT"}) ? "ShiftRight" : "ShiftLeft", n[1]);
       }},
      {"Greater", [](Call& n) -> Results { return n[1] < n[0]; }},
      {"GreaterOrEqual", [](Call& n) -> Results { return n[1] <= n[0]; }},
      {"Not", [](Call& n) -> Results { return is_equal(n[0], 0); }},
      {"Mod", [](Call& n) -> Results { return n[0].call(n.integer("fmod", 0) ? "Fmod" : "Mod", n[1]); }},
      {"Log", translate_log},
      // No standard operator, but tf2onnx leaves it in Keras's GELU.
      {"Erfc", [](Call& n) -> Results { return n[0].scalar(1) - n[0].call("Erf"); }, kInF32},
      {"Pow", translate_pow},
      {"Reciprocal", [](Call& n) -> Results { return n[0].scalar(1) / n[0]; }},
      {"Max Min", [](Call& n) -> Results { return joined_inputs(n, n.type()); }},
      {"Sum", [](Call& n) -> Results { return joined_inputs(n, "Add"); }, kInF32},
      {"Mean", [](Call& n) -> Results { return joined_inputs(n, "Add") / static_cast<double>(n.input_count()); },
       kInF32},
      {"Clip", translate_clip},
      {"IsInf", translate_is_inf},
      {"Where", [](Call& n) -> Results { return n[0].choose(n[1], n[2]); }},
      {"Cast", [](Call& n) -> Results { return cast_to(n, dtype_of(n.integer("to"))); }},
      {"CastLike", [](Call& n) -> Results { return cast_to(n, n[1].dtype()); }},
      {"BitCast", [](Call& n) -> Results { return n[0].apply(BitCast{dtype_of(n.integer("to"))}); }},
      {"Relu", [](Call& n) -> Results { return activation(n[0], "relu"); }},
      {"Gelu", [](Call& n) -> Results { return gelu(n); }, kInF32},
      {"GeGLU", [](Call& n) -> Results { return gelu(n) * n[1]; }, kInF32},
      {"Swish", [](Call& n) -> Results { return swish(n); }, kInF32},
      {"SwiGLU", [](Call& n) -> Results { return swish(n) * n[1]; }, kInF32},
      {"Elu", [](Call& n) -> Results { return elu(n[0], n.number("alpha", 1)); }, kInF32},
      {"Selu",
       [](Call& n) -> Results { return elu(n[0], n.number("alpha", 1.6732632F)) * n.number("gamma", 1.050701F); },
       kInF32},
      {"Celu", [](Call& n) -> Results { return elu(n[0] / n.number("alpha", 1), 1) * n.number("alpha", 1); }, kInF32},
      {"LeakyRelu", [](Call& n) -> Results { return (n[0] < 0).choose(n[0] * n.number("alpha", 0.01F), n[0]); },
       kInF32},
      {"PRelu", [](Call& n) -> Results { return (n[0] < 0).choose(n[0] * n[1], n[0]); }},
      {"ThresholdedRelu",
       [](Call& n) -> Results { return (n[0].scalar(n.number("alpha", 1)) < n[0]).choose(n[0], n[0].scalar(0)); },
       kInF32},
      {"HardSigmoid",
       [](Call& n) -> Results { return clamped(n[0] * n.number("alpha", 0.2F) + n.number("beta", 0.5), 0, 1); },
       kInF32},
      {"HardSwish", [](Call& n) -> Results { return n[0] * clamped(n[0] / 6 + 0.5, 0, 1); }, kInF32},
      {"Mish", [](Call& n) -> Results { return n[0] * n[0].call("Softplus").call("Tanh"); }, kInF32},
      {"Softsign", [](Call& n) -> Results { return n[0] / (n[0].call("Abs") + 1); }, kInF32},
      {"Shrink", translate_shrink},
      {"Dropout", translate_dropout},
      {"RandomNormalLike", translate_noise},
      {"BlackmanWindow HammingWindow HannWindow", translate_window},
  };
}

}  // namespace planish::onnx
