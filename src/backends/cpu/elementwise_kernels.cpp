// Functions of single elements, Where and Cast, over operands that broadcast.

#include <cmath>

#include "backends/cpu/kernels.h"
#include "ops/elementwise.h"

namespace planish::cpu {
namespace {

/// A stretch of results. Each operand either runs along with it or stands still.
struct Stretch {
  const Isa& isa;
  const void* a;
  const void* b;
  void* y;
  int64_t count;
  bool a_advances;
  bool b_advances;
};

struct ElementLoop {
  std::string_view function;
  DType dtype;
  void (*run)(const Stretch&);
};

template <class T>
constexpr DType kDTypeOf = std::is_same_v<T, float>     ? DType::f32
                           : std::is_same_v<T, int64_t> ? DType::i64
                           : std::is_same_v<T, int32_t> ? DType::i32
                                                        : DType::boolean;

template <class T, class Formula>
ElementLoop unary_loop(std::string_view name, Formula) {
  return {name, kDTypeOf<T>, [](const Stretch& s) {
            const auto* a = static_cast<const T*>(s.a);
            std::transform(a, a + s.count, static_cast<std::invoke_result_t<Formula, T>*>(s.y), Formula{});
          }};
}

template <class T, class Formula>
ElementLoop binary_loop(std::string_view name, Formula) {
  return {name, kDTypeOf<T>, [](const Stretch& s) {
            const auto* a = static_cast<const T*>(s.a);
            const auto* b = static_cast<const T*>(s.b);
            auto* y = static_cast<std::invoke_result_t<Formula, T, T>*>(s.y);
            if (!s.b_advances)
              std::transform(a, a + s.count, y, [still = *b](T value) { return Formula{}(value, still); });
            else if (!s.a_advances)
              std::transform(b, b + s.count, y, [still = *a](T value) { return Formula{}(still, value); });
            else
              std::transform(a, a + s.count, b, y, Formula{});
          }};
}

template <Curve kCurve>
ElementLoop curve_loop(std::string_view name) {
  return {name, DType::f32, [](const Stretch& s) {
            s.isa.apply_curve(kCurve, static_cast<const float*>(s.a), s.count, static_cast<float*>(s.y));
          }};
}

template <class T>
std::vector<ElementLoop> comparison_loops() {
  return {binary_loop<T>("Equal", [](T a, T b) { return a == b; }),
          binary_loop<T>("Less", [](T a, T b) { return a < b; }),
          binary_loop<T>("LessOrEqual", [](T a, T b) { return a <= b; })};
}

std::vector<ElementLoop> float_loops() {
  return {
      curve_loop<Curve::exp>("Exp"),
      curve_loop<Curve::sigmoid>("Sigmoid"),
      curve_loop<Curve::tanh>("Tanh"),
      unary_loop<float>("Abs", [](float x) { return std::abs(x); }),
      unary_loop<float>("Ceil", [](float x) { return std::ceil(x); }),
      unary_loop<float>("Cos", [](float x) { return std::cos(x); }),
      unary_loop<float>("Erf", [](float x) { return std::erf(x); }),
      unary_loop<float>("Expm1", [](float x) { return std::expm1(x); }),
      unary_loop<float>("Floor", [](float x) { return std::floor(x); }),
      unary_loop<float>("IsNaN", [](float x) { return std::isnan(x); }),
      unary_loop<float>("Log", [](float x) { return std::log(x); }),
      unary_loop<float>("Neg", [](float x) { return -x; }),
      unary_loop<float>("Relu", [](float x) { return x < 0 ? 0 : x; }),
      unary_loop<float>("Round", [](float x) { return std::rint(x); }),
      unary_loop<float>("Sin", [](float x) { return std::sin(x); }),
      unary_loop<float>("Softplus", [](float x) { return std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x))); }),
      unary_loop<float>("Sqrt", [](float x) { return std::sqrt(x); }),
      binary_loop<float>("Add", [](float a, float b) { return a + b; }),
      binary_loop<float>("Sub", [](float a, float b) { return a - b; }),
      binary_loop<float>("Mul", [](float a, float b) { return a * b; }),
      binary_loop<float>("Div", [](float a, float b) { return a / b; }),
      binary_loop<float>("Pow", [](float a, float b) { return b == 2 ? a * a : std::pow(a, b); }),
      binary_loop<float>("Max", [](float a, float b) { return larger(a, b); }),
      binary_loop<float>("Min", [](float a, float b) { return smaller(a, b); }),
  };
}

template <class T>
std::vector<ElementLoop> integer_loops() {
  using Bits = std::make_unsigned_t<T>;  // whose arithmetic wraps
  return {
      unary_loop<T>("Abs", [](T x) -> T { return x < 0 ? -static_cast<Bits>(x) : x; }),
      unary_loop<T>("Neg", [](T x) -> T { return -static_cast<Bits>(x); }),
      binary_loop<T>("Add", [](T a, T b) -> T { return static_cast<Bits>(a) + b; }),
      binary_loop<T>("Sub", [](T a, T b) -> T { return static_cast<Bits>(a) - b; }),
      binary_loop<T>("Mul", [](T a, T b) -> T { return static_cast<Bits>(a) * b; }),
      binary_loop<T>("Div",
                     [](T a, T b) -> T {
                       if (b == 0) fail("an integer is divided by zero");
                       return b == -1 ? -static_cast<Bits>(a) : a / b;
                     }),
      binary_loop<T>("Max", [](T a, T b) { return std::max(a, b); }),
      binary_loop<T>("Min", [](T a, T b) { return std::min(a, b); }),
  };
}

// A file may hold any byte for true.
std::vector<ElementLoop> truth_loops() {
  return {binary_loop<uint8_t>("And", [](uint8_t a, uint8_t b) { return std::min(a, b) != 0; }),
          binary_loop<uint8_t>("Or", [](uint8_t a, uint8_t b) { return std::max(a, b) != 0; }),
          binary_loop<uint8_t>("Xor", [](uint8_t a, uint8_t b) { return (a == 0) != (b == 0); }),
          binary_loop<uint8_t>("Equal", [](uint8_t a, uint8_t b) { return (a == 0) == (b == 0); })};
}

const std::vector<ElementLoop>& element_loops() {
  static const std::vector<ElementLoop> loops = [] {
    std::vector<ElementLoop> all;
    for (const auto& list :
         {float_loops(), comparison_loops<float>(), integer_loops<int64_t>(), comparison_loops<int64_t>(),
          integer_loops<int32_t>(), comparison_loops<int32_t>(), truth_loops()})
      all.insert(all.end(), list.begin(), list.end());
    return all;
  }();
  return loops;
}

const ElementLoop* loop_for(const Node& node) {
  for (const ElementLoop& loop : element_loops())
    if (loop.dtype == node.inputs[0]->type.dtype && loop.function == node.op.name()) return &loop;
  return nullptr;
}

Shapes broadcast_shapes(const Node& node) {
  const Shape& shape = node.outputs[0]->shape();
  const auto fits = [](const Dim& dim, const Dim& result) { return dim == result || dim == 1; };
  for (const Value* input : node.inputs)
    if (!std::equal(input->shape().rbegin(), input->shape().rend(), shape.rbegin(), fits)) return Shapes::to_check;
  return Shapes::proved;
}

template <class... Operands>
auto broadcast_walk(const TensorView& out, const Operands&... operands) {
  const size_t rank = out.shape.size();
  return Walk<1 + sizeof...(operands)>(out.shape,
                                       {strides_at_rank(out.shape, rank), strides_at_rank(operands.shape, rank)...});
}

std::unique_ptr<Kernel> make_function(const Node& node, const KernelContext& context) {
  return kernel_from(
      node, broadcast_shapes(node), [&isa = context.isa, loop = loop_for(node)->run](const KernelCall& call) {
        const TensorView& out = call.outputs[0];
        const TensorView& a = call.inputs.front();
        const TensorView& b = call.inputs.back();
        const Walk<3> walk = broadcast_walk(out, a, b);
        const size_t width = size_of(a.dtype);
        const size_t out_width = size_of(out.dtype);
        walk.for_each_run(call.threads, [&](const Walk<3>::Offsets& at, int64_t count) {
          loop({isa, a.as<std::byte>() + at[1] * width, b.as<std::byte>() + at[2] * width,
                out.as<std::byte>() + at[0] * out_width, count, walk.steps()[1] != 0, walk.steps()[2] != 0});
        });
      });
}

template <int kStepA, int kStepB, class Word>
void choose_each(const uint8_t* choices, const Word* a, const Word* b, int64_t count, Word* y) {
  for (int64_t i = 0; i < count; ++i) {
    const Word chosen = choices[i] ? ~Word{} : Word{};  // a branch would not be vectorised
    y[i] = (a[i * kStepA] & chosen) | (b[i * kStepB] & ~chosen);
  }
}

void run_where(const KernelCall& call) {
  const Walk<4> walk = broadcast_walk(call.outputs[0], call.inputs[0], call.inputs[1], call.inputs[2]);
  const Walk<4>::Offsets steps = walk.steps();
  with_word_of(call.outputs[0].dtype, [&]<class Word>(Word) {
    const auto choose = steps[2] ? (steps[3] ? choose_each<1, 1, Word> : choose_each<1, 0, Word>)
                                 : (steps[3] ? choose_each<0, 1, Word> : choose_each<0, 0, Word>);
    walk.for_each_run(call.threads, [&](const Walk<4>::Offsets& at, int64_t count) {
      const uint8_t* choices = call.inputs[0].as<uint8_t>() + at[1];
      const Word* a = call.inputs[1].as<Word>() + at[2];
      const Word* b = call.inputs[2].as<Word>() + at[3];
      Word* y = call.outputs[0].as<Word>() + at[0];
      if (steps[1])
        choose(choices, a, b, count, y);
      else if (steps[*choices ? 2 : 3])
        std::copy_n(*choices ? a : b, count, y);
      else
        std::fill_n(y, count, *choices ? *a : *b);
    });
  });
}

std::unique_ptr<Kernel> make_where(const Node& node, const KernelContext&) {
  return kernel_from(node, broadcast_shapes(node), run_where);
}

std::unique_ptr<Kernel> make_cast(const Node& node, const KernelContext& context) {
  return kernel_from(node, Shapes::proved, [&isa = context.isa](const KernelCall& call) {
    const TensorView& x = call.inputs[0];
    const TensorView& out = call.outputs[0];
    for_each_stretch(call.threads, x.size(), [&](int64_t first, int64_t count) {
      if (x.dtype == DType::f32 && out.dtype == DType::f16)
        return isa.to_half(x.as<float>() + first, count, out.as<Half>() + first);
      convert_elements(x.as<std::byte>() + first * size_of(x.dtype), x.dtype,
                       out.as<std::byte>() + first * size_of(out.dtype), out.dtype, count);
    });
  });
}

// Narrow types are converted one element at a time.
bool casts_whole_types(const Node& node) {
  return !is_narrow(node.inputs[0]->type.dtype) && !is_narrow(node.outputs[0]->type.dtype) && takes_plain(node);
}

std::unique_ptr<Kernel> make_activation(const Node& node, const KernelContext& context) {
  return kernel_from(
      node, Shapes::proved, [&isa = context.isa, kind = node.op.as<Activation>()->kind()](const KernelCall& call) {
        for_each_stretch(call.threads, call.inputs[0].size(), [&](int64_t first, int64_t count) {
          isa.activate(kind, call.inputs[0].as<float>() + first, count, call.outputs[0].as<float>() + first);
        });
      });
}

}  // namespace

bool has_f32_loop(std::string_view function) {
  return std::ranges::any_of(
      element_loops(), [&](const ElementLoop& loop) { return loop.dtype == DType::f32 && loop.function == function; });
}

std::vector<KernelEntry> elementwise_kernels() {
  std::vector<KernelEntry> entries{{Activation::kName, make_activation},
                                   {Cast::kName, make_cast, casts_whole_types},
                                   {Where::kName, make_where, takes_plain}};
  for (const ElementLoop& loop : element_loops())
    if (!std::ranges::count(entries, loop.function, &KernelEntry::op))
      entries.push_back(
          {loop.function, make_function, [](const Node& node) { return takes_plain(node) && loop_for(node); }});
  return entries;
}

}  // namespace planish::cpu
