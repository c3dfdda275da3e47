#include "convert/onnx/call.h"
#include "ops/control_flow.h"

namespace planish::onnx {
namespace {

enum RecurrentInput { kSequence, kInputWeights, kStateWeights, kBiases, kLengths, kFirstState, kPeepholes = 7 };

// One direction of an RNN, a GRU or an LSTM.
class Cell {
 public:
  Cell(Call& n, int64_t direction) : n_(n), direction_(direction) {
    functions_ = n.type() == "LSTM"  ? Names{"Sigmoid", "Tanh", "Tanh"}
                 : n.type() == "GRU" ? Names{"Sigmoid", "Tanh"}
                                     : Names{"Tanh"};
    const Names given = n.texts("activations");
    require(given.empty() || given.size() >= (direction + 1) * functions_.size(), "there are too few activations");
    if (!given.empty())
      std::copy_n(given.begin() + direction * std::ssize(functions_), functions_.size(), functions_.begin());
    for (const std::string_view name : functions_)
      if (name != "Sigmoid" && name != "Tanh" && name != "Relu" && name != "Softplus")
        fail("planish lacks the activation {}", name);
    require(n[kStateWeights].rank() == 3 && n[kStateWeights].shape()[2].known(), "planish needs a fixed hidden size");
    width_ = n[kStateWeights].width();
    n.ignore({"hidden_size", "activation_alpha", "activation_beta"});
  }

  /// The hidden state at every time, and then the last states.
  Terms run(Term x, const Terms& states, bool backward) {
    const Term inputs = matrix_product(x, part(kInputWeights).transpose({1, 0}), bias(0));
    const Term count = x.size(0).reshape({});
    const Term weights = part(kStateWeights).transpose({1, 0});
    Value* state_bias = bias(1);
    const Term peepholes = n_.has(kPeepholes) ? part(kPeepholes) : Term{};
    const Term lengths = n_.has(kLengths) ? n_.indices(kLengths).unsqueeze({1}) : Term{};
    Values carried;
    for (const Term& state : states) carried.push_back(state.value);

    const Values results = add_loop(*x.graph, count.value, nullptr, carried, [&](Body& body, const Values& in) {
      const Term iteration{&body.graph(), in[Loop::kCount]};
      const auto inside = [&](Value* value) { return iteration.with(value ? body.capture(value) : nullptr); };
      const Term time = backward ? inside(count.value) - 1 - iteration : iteration;
      Terms before;
      for (Value* value : std::span(in).subspan(Loop::kFirstCarried)) before.push_back(iteration.with(value));
      const Terms after = step(inside(inputs.value).take(0, time), before, inside(weights.value), inside(state_bias),
                               inside(peepholes.value));
      const auto while_running = [&](Term value, Term otherwise) {
        return (lengths.value ? (time < inside(lengths.value)).choose(value, otherwise) : value).value;
      };
      Values outputs{in[Loop::kCondition]};
      for (size_t index = 0; index < after.size(); ++index)
        outputs.push_back(while_running(after[index], before[index]));
      outputs.push_back(while_running(after[0], after[0].scalar(0)));
      return outputs;
    });
    Terms all{backward ? x.with(results.back()).reversed(0) : x.with(results.back())};
    for (size_t index = 0; index < states.size(); ++index) all.push_back(x.with(results[index]));
    return all;
  }

 private:
  using Names = std::vector<std::string_view>;

  Term part(size_t input) const { return n_[input].take(0, n_.builder.integer(direction_)); }
  Value* bias(int64_t half) const {
    return n_.has(kBiases) ? part(kBiases).reshape_to({2, -1}).take(0, n_.builder.integer(half)).value : nullptr;
  }
  Term gate(Term all, int64_t index) const { return all.columns(index * width_, (index + 1) * width_); }
  Term activate(size_t which, Term x, bool clips = true) {
    const double limit = n_.number("clip", INFINITY);
    return (clips && std::isfinite(limit) ? clamped(x, -limit, limit) : x).call(functions_[which]);
  }

  Terms step(Term input, const Terms& states, Term weights, Term bias, Term peepholes) {
    const Term h = states[0];
    const Term recurrent = matrix_product(h, weights, bias.value);
    const Term sums = input + recurrent;
    if (n_.type() == "RNN") return {activate(0, sums)};
    if (n_.type() == "GRU") {
      const Term update = activate(0, gate(sums, 0));
      const Term reset = activate(0, gate(sums, 1));
      const Term recalled = n_.integer("linear_before_reset", 0)
                                ? reset * gate(recurrent, 2)
                                : gate(matrix_product(reset * h, weights, bias.value), 2);
      return {(h.scalar(1) - update) * activate(1, gate(input, 2) + recalled) + update * h};
    }
    const auto peeping = [&](int64_t index, Term cell) {
      return activate(0, peepholes.value ? gate(sums, index) + gate(peepholes, index) * cell : gate(sums, index));
    };
    const Term admit = peeping(0, states[1]);
    const Term keep = n_.integer("input_forget", 0) ? h.scalar(1) - admit : peeping(2, states[1]);
    const Term cell = keep * states[1] + admit * activate(1, gate(sums, 3));
    return {peeping(1, cell) * activate(2, cell, false), cell};
  }

  Call& n_;
  int64_t direction_;
  int64_t width_ = 0;
  Names functions_;
};

Results translate_recurrent(Call& n) {
  const bool is_batch_first = n.integer("layout", 0) != 0;
  const size_t way = n.choice("direction", {"forward", "reverse", "bidirectional"});
  const Term x = is_batch_first ? n[kSequence].move_axis(0, 1) : n[kSequence];
  std::vector<Terms> outputs(n.type() == "LSTM" ? 3 : 2);
  for (int64_t direction = 0; direction < (way == 2 ? 2 : 1); ++direction) {
    Terms states;
    for (size_t input = kFirstState; states.size() + 1 < outputs.size(); ++input)
      states.push_back(n.has(input) ? n[input].take(is_batch_first, x.integer(direction))
                                    : x.scalar(0).expand(x.list({x.size(1), n[kStateWeights].size(2)})));
    const Terms results = Cell(n, direction).run(x, states, way == 1 || direction == 1);
    for (size_t index = 0; index < results.size(); ++index) outputs[index].push_back(results[index].unsqueeze({-3}));
  }
  Results results;
  for (const Terms& parts : outputs)
    results.push_back(is_batch_first ? concat(parts, -3).move_axis(-2, 0) : concat(parts, -3));
  return results;
}

}  // namespace

std::vector<Translator> recurrent_translators() { return {{"RNN GRU LSTM", translate_recurrent, Translator::in_f32}}; }

}  // namespace planish::onnx
