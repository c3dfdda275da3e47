#include "ops/adam.h"

#include "ops/builder.h"

namespace planish {

Graph adam_step(const AdamSettings& settings) {
  Graph graph;
  const auto input = [&](const char* name, const Shape& shape) {
    return Term{&graph, graph.add_input(name, {DType::f32, shape})};
  };
  const Shape vector{Dim::symbol("count")};
  const Term numbers = input("numbers", vector);
  const Term old_means = input("means", vector);
  const Term old_squares = input("squares", vector);
  const Term gradient = input("gradient", vector);
  const Term rate = input("rate", {});
  const Term step = input("step", {});

  const auto decayed = [](Term old, Term fresh, double decay) { return old * decay + fresh * (1 - decay); };
  // The share of a running mean that is not its starting zero.
  const auto filled = [&](double decay) { return -(step * std::log(decay)).call("Expm1"); };
  const Term means = decayed(old_means, gradient, settings.mean_decay);
  const Term squares = decayed(old_squares, gradient * gradient, settings.square_decay);
  const Term spread = (squares / filled(settings.square_decay)).call("Sqrt") + settings.epsilon;
  graph.add_output("numbers", (numbers - means * (rate / filled(settings.mean_decay)) / spread).value);
  graph.add_output("means", means.value);
  graph.add_output("squares", squares.value);
  return graph;
}

}  // namespace planish
