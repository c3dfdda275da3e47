// The gradient of each ScalarFunction on floats.

#include <numbers>

#include "ops/gradient.h"

namespace planish {
namespace {

/// y = function(a, b), and g is the gradient of y.
struct FunctionPoint {
  Term a, b, y, g;

  Term number(double value) const { return g.scalar(value); }
  Term where(Term condition) const { return condition.choose(g, number(0)); }
  Term over_root(Term square) const { return g / square.call("Sqrt"); }
};

struct Derivatives {
  using Rule = Term (*)(const FunctionPoint&);

  std::string_view function;
  /// Null where the function is flat.
  Rule of_first = nullptr;
  Rule of_second = nullptr;
};

std::vector<Derivatives> all_derivatives() {
  using At = const FunctionPoint&;
  const Derivatives::Rule unchanged = [](At at) { return at.g; };
  const Derivatives::Rule negated = [](At at) { return -at.g; };
  return {
      {"Abs", [](At at) { return (at.a < 0).choose(-at.g, at.where(at.number(0) < at.a)); }},
      {"Acos", [](At at) { return -at.over_root(at.number(1) - at.a * at.a); }},
      {"Acosh", [](At at) { return at.over_root(at.a * at.a - 1); }},
      {"Asin", [](At at) { return at.over_root(at.number(1) - at.a * at.a); }},
      {"Asinh", [](At at) { return at.over_root(at.a * at.a + 1); }},
      {"Atan", [](At at) { return at.g / (at.a * at.a + 1); }},
      {"Atanh", [](At at) { return at.g / (at.number(1) - at.a * at.a); }},
      {"Ceil"},
      {"Cos", [](At at) { return -at.g * at.a.call("Sin"); }},
      {"Cosh", [](At at) { return at.g * at.a.call("Sinh"); }},
      {"Erf", [](At at) { return at.g * (-(at.a * at.a)).call("Exp") * (2 * std::numbers::inv_sqrtpi); }},
      {"Exp", [](At at) { return at.g * at.y; }},
      {"Expm1", [](At at) { return at.g * at.a.call("Exp"); }},
      {"Floor"},
      {"Log", [](At at) { return at.g / at.a; }},
      {"Log1p", [](At at) { return at.g / (at.a + 1); }},
      {"Neg", negated},
      {"Relu", [](At at) { return at.where(at.number(0) < at.a); }},
      {"Round", unchanged},
      {"Sigmoid", [](At at) { return at.g * at.y * (at.number(1) - at.y); }},
      {"Sign"},
      {"Sin", [](At at) { return at.g * at.a.call("Cos"); }},
      {"Sinh", [](At at) { return at.g * at.a.call("Cosh"); }},
      {"Softplus", [](At at) { return at.g * at.a.call("Sigmoid"); }},
      {"Sqrt", [](At at) { return at.g / (at.y * 2); }},
      {"Tan", [](At at) { return at.g * (at.y * at.y + 1); }},
      {"Tanh", [](At at) { return at.g * (at.number(1) - at.y * at.y); }},

      {"Add", unchanged, unchanged},
      {"Sub", unchanged, negated},
      {"Mul", [](At at) { return at.g * at.b; }, [](At at) { return at.g * at.a; }},
      {"Div", [](At at) { return at.g / at.b; }, [](At at) { return -(at.g / at.b) * at.y; }},
      {"Mod", unchanged, [](At at) { return at.g * ((at.y - at.a) / at.b); }},
      {"Fmod", unchanged, [](At at) { return at.g * ((at.y - at.a) / at.b); }},
      {"Pow", [](At at) { return at.g * at.b * at.a.call("Pow", at.b - 1); },
       [](At at) { return (at.number(0) < at.a).choose(at.g * at.y * at.a.call("Log"), at.number(0)); }},
      {"LogAddExp", [](At at) { return at.g * (at.a - at.y).call("Exp"); },
       [](At at) { return at.g * (at.b - at.y).call("Exp"); }},
      // A tie goes to the first, so that a value which lies on its bound still learns.
      {"Max", [](At at) { return at.where(at.b <= at.a); }, [](At at) { return at.where(at.a < at.b); }},
      {"Min", [](At at) { return at.where(at.a <= at.b); }, [](At at) { return at.where(at.b < at.a); }},
  };
}

}  // namespace

void Elementwise::gradient(Backward& pass) const {
  static const std::vector<Derivatives> all = all_derivatives();
  const auto found = std::ranges::find(all, name(), &Derivatives::function);
  if (found == all.end()) pass.refuse("");
  const FunctionPoint at{pass.in(0), pass.in(pass.operands() - 1), pass.out(), pass.seed()};
  if (found->of_first && pass.wants(0)) pass.give_summed(0, found->of_first(at));
  if (found->of_second && pass.wants(1)) pass.give_summed(1, found->of_second(at));
}

}  // namespace planish
