// Elewise, Activation and Softmax.

#include "operations/operators/bytes.h"
#include "ops/layers.h"

namespace planish::ops {
namespace {

Term computed(const Operand& x) { return is_float(x.dtype()) ? x.floats() : x.held(); }

Term is_set(const Operand& x) {
  if (x.typed({DType::i8, DType::boolean}).dtype() == DType::boolean) return x.held();
  return x.held().cast(DType::boolean);
}

Definition of_floats(std::function<Term(Term)> formula) {
  return {{"x"}, 1, [formula = std::move(formula)](Call& call) {
            return Operands{{formula(call["x"].of_floats().floats()), call["x"].dtype()}};
          }};
}

Definition of_float_function(const char* function) {
  return of_floats([function](Term x) { return x.call(function); });
}

Definition of_activation(const char* function) {
  return of_floats([function](Term x) { return x.apply(Activation{function}); });
}

Definition of_pair(std::function<Operand(const Operand&, const Operand&)> formula) {
  return {{"x", "y"}, 1, [formula = std::move(formula)](Call& call) {
            const Operand& x = call["x"];
            const Operand y = call["y"].typed({x.dtype()});
            for (int64_t axis = -std::min(x.rank(), y.rank()); axis < 0; ++axis)
              if (x.length(axis) != y.length(axis) && x.length(axis) != 1 && y.length(axis) != 1)
                y.refuse(fmt::format("broadcast with {}", shape_text(x.shape())));
            return Operands{formula(x, y)};
          }};
}

Definition of_arithmetic(const char* function) {
  return of_pair([function](const Operand& x, const Operand& y) {
    return Operand(computed(x.of_numbers()).call(function, computed(y)), x.dtype());
  });
}

// Floats are compared as their own type holds them.
Definition of_comparison(const char* function, bool swaps) {
  return of_pair([=](const Operand& x, const Operand& y) {
    const auto rounded = [](const Operand& one) { return computed(one.of_numbers().stored()); };
    return rounded(swaps ? y : x).call(function, rounded(swaps ? x : y)).cast(DType::i8);
  });
}

Definition of_logic(const char* function) {
  return of_pair(
      [function](const Operand& x, const Operand& y) { return is_set(x).call(function, is_set(y)).cast(DType::i8); });
}

Definition of_one(std::function<Operand(const Operand&)> formula) {
  return {{"x"}, 1, [formula = std::move(formula)](Call& call) { return Operands{formula(call["x"])}; }};
}

Definition by_channel(bool quantizes) {
  return {
      {"x", "scale", "offset"}, 1, [=](Call& call) -> Operands {
        const Operand x = quantizes ? call["x"].of_floats() : call["x"].typed({DType::i8});
        const Term scale = call["scale"].of_floats().broadcasting_to(x.shape()).floats();
        const Operand& given = call["offset"];
        const Term offset =
            given.size() == 0 ? scale.scalar(0) : given.typed({DType::i8}).broadcasting_to(x.shape()).floats();
        if (quantizes) return {to_int8(x.floats() / scale + offset)};
        const auto [lowest, highest] = range_of(DType::f16);
        return {{((x.floats() - offset) * scale).call("Max", scale.scalar(lowest)).call("Min", scale.scalar(highest)),
                 DType::f16}};
      }};
}

std::pair<Term, Term> halves_of(const Operand& x, int64_t axis) {
  const int64_t length = x.of_floats().length(axis);
  if (length % 2) x.refuse(fmt::format("have an even length along axis {}", axis));
  return {x.floats().slice(axis, 0, length / 2), x.floats().slice(axis, length / 2, length)};
}

Operands swiglu_gradient(const Call& call, int64_t axis) {
  const auto [a, b] = halves_of(call["x"], axis);
  const Term g = call["g"].typed({call["x"].dtype()}).shaped(shape_of(a)).floats();
  const Term sigmoid = a.call("Sigmoid");
  return {{concat({g * b * sigmoid * (a * (-a).call("Sigmoid") + 1), g * a * sigmoid}, axis), call["x"].dtype()}};
}

}  // namespace

Definition define(const ElewiseParam& param) {
  using enum ElewiseParam::ElewiseType;
  switch (param.elewise_type) {
    case ELEWISE_CAST:
      return of_one([to = element_type(param.out_tensor_type)](const Operand& x) { return x.stored().cast(to); });
    case ELEWISE_MULS:
      return of_one([factor = param.muls_param.var_attr](const Operand& x) {
        const DType wide = is_float(x.of_numbers().dtype())                            ? DType::f32
                           : factor == std::floor(factor) && std::abs(factor) < 0x1p31 ? x.dtype()
                                                                                       : DType::f64;
        const Term product = x.held().cast(wide) * factor;
        return Operand(wide == DType::f32 ? product : product.cast(x.dtype()), x.dtype());
      });
    case ELEWISE_COS:
      return of_float_function("Cos");
    case ELEWISE_SIN:
      return of_float_function("Sin");
    case ELEWISE_TANH:
      return of_float_function("Tanh");
    case ELEWISE_NEG:
      return of_one([](const Operand& x) { return Operand(-computed(x.of_numbers()), x.dtype()); });
    case ELEWISE_QUANT:
      return of_one([grid = param.quant_param](const Operand& x) {
        return to_int8(x.of_floats().floats() * grid.input_scale + static_cast<double>(grid.input_offset));
      });
    case ELEWISE_LOGICAL_NOT:
      return of_one([](const Operand& x) { return is_set(x).call("Xor", is_set(x).scalar(1)).cast(DType::i8); });
    case ELEWISE_ADD:
      return of_arithmetic("Add");
    case ELEWISE_SUB:
      return of_arithmetic("Sub");
    case ELEWISE_MUL:
      return of_arithmetic("Mul");
    case ELEWISE_REALDIV:
      return of_arithmetic("Div");
    case ELEWISE_LOGICAL_AND:
      return of_logic("And");
    case ELEWISE_LOGICAL_OR:
      return of_logic("Or");
    case ELEWISE_LESS:
      return of_comparison("Less", false);
    case ELEWISE_GREATER:
      return of_comparison("Less", true);
    case ELEWISE_EQUAL:
      return of_comparison("Equal", false);
    case ELEWISE_QUANT_PER_CHANNEL:
      return by_channel(true);
    case ELEWISE_DEQUANT_PER_CHANNEL:
      return by_channel(false);
    case ELEWISE_DYNAMIC_QUANT:
      return {
          {"x"}, param.quant_param.asymmetric ? 3U : 2U, [is_symmetric = !param.quant_param.asymmetric](Call& call) {
            if (call["x"].of_floats().length(-1) == 0) call["x"].refuse("have elements along its last axis");
            return to_int8_by_rows(call["x"].floats(), is_symmetric);
          }};
    default:
      fail<UsageError>("choose an elewise_type.");
  }
}

Definition define(const ActivationParam& param) {
  const auto swish = [](double factor) {
    return factor == 1 ? of_activation("silu")
                       : of_floats([factor](Term x) { return x * (x * factor).call("Sigmoid"); });
  };
  switch (param.activation_type) {
    case ACTIVATION_RELU:
      return of_activation("relu");
    case ACTIVATION_GELU:
      return of_activation(param.gelu_mode == ActivationParam::TANH_MODE ? "gelu_tanh" : "gelu");
    case ACTIVATION_FAST_GELU:
    case ACTIVATION_FASTER_GELU_FORWARD:
      return swish(1.702);
    case ACTIVATION_SWISH:
      return swish(param.scale);
    case ACTIVATION_LOG:
      return of_float_function("Log");
    case ACTIVATION_SIGMOID:
      return of_float_function("Sigmoid");
    case ACTIVATION_SWIGLU_FORWARD:
      return of_one([axis = param.dim](const Operand& x) {
        const auto [a, b] = halves_of(x, axis);
        return Operand(a.apply(Activation{"silu"}) * b, x.dtype());
      });
    case ACTIVATION_SWIGLU_BACKWARD:
      return {{"g", "x"}, 1, [axis = param.dim](Call& call) { return swiglu_gradient(call, axis); }};
    default:
      fail<UsageError>("choose an activation_type.");
  }
}

Definition define(const SoftmaxParam& param) {
  require_option(!param.axes.empty(), "axes is empty. List one or more, such as -1.");
  for (size_t index = 1; index < param.axes.size(); ++index)
    require_option(
        param.axes[index] == param.axes[index - 1] + 1 || (param.axes[index] == -1 && param.axes[index - 1] >= 0),
        "axes is {}, but must be neighbours in ascending order.", shape_text(param.axes));
  return of_one([axes = param.axes](const Operand& x) {
    int64_t joined = 1;
    for (const int64_t axis : axes) joined *= x.of_floats().length(axis);
    const auto from_start = [&](int64_t axis) { return axis < 0 ? axis + x.rank() : axis; };
    const int64_t last = from_start(axes.back());
    if (last - from_start(axes[0]) + 1 != std::ssize(axes))
      x.refuse(fmt::format("have the axes {} as neighbours", shape_text(axes)));
    if (x.size() == 0) return Operand(x.floats(), x.dtype());
    const int64_t inner = element_count(std::span(x.shape()).subspan(last + 1));
    const Operand lines = x.viewed(inner == 1 ? Index{kAny, joined} : Index{kAny, joined, inner});
    return Operand(reshaped(lines.floats().apply(Softmax{1}), x.shape()), x.dtype());
  });
}

}  // namespace planish::ops
