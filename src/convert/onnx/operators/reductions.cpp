#include "convert/onnx/call.h"
#include "ops/scattering.h"
#include "ops/selection.h"

namespace planish::onnx {
namespace {

Term reduced(Call& n, Term x, const std::string& function) {
  Term axes = n.list(1, "axes");
  const bool empty_means_none = n.integer("noop_with_empty_axes", 0) != 0;
  if (!axes.value || axes.shape() == Shape{0}) axes = x.integers(axes_between(0, empty_means_none ? 0 : x.rank()));
  return x.apply(Reduce{function, n.integer("keepdims", 1)}, axes);
}

// For formulas that integers may pass through too.
Term as_floats(Term x) { return is_float(x.dtype()) ? x : x.cast(DType::f64); }

Terms top_k(Term x, Term count, int64_t axis, bool largest) {
  const Values results = x.graph->add_node(TopK{axis, largest}, {x.value, count.value});
  return {x.with(results[0]), x.with(results[1])};
}

Results translate_arg_extreme(Call& n) {
  const int64_t axis = n.integer("axis", 0);
  const bool takes_last = n.integer("select_last_index", 0) != 0;
  Term index = top_k(takes_last ? n[0].reversed(axis) : n[0], n.builder.integer(1), axis, n.type() == "ArgMax")[1];
  if (takes_last) index = n[0].size(axis) - 1 - index;
  return n.integer("keepdims", 1) ? index : index.squeeze({axis});
}

Results translate_top_k(Call& n) {
  n.ignore({"sorted"});
  return top_k(n[0], n.list(1, "k"), n.integer("axis", -1), n.integer("largest", 1) != 0);
}

Results translate_softmax(Call& n) {
  int64_t axis = checked_axis(n.integer("axis", n.opset < 13 ? 1 : -1), n[0].rank());
  // Earlier opsets take all the axes from there on as one.
  const bool flattens = n.opset < 13 && axis + 1 < n[0].rank();
  Term x = flattens ? n[0].reshape_to({n[0].sizes().slice(0, 0, axis), -1}) : n[0];
  if (n.type() == "Hardmax")
    x = top_k(x, x.integer(1), axis, true)[1]
            .call("Equal", along_axis(x.size(axis).count_up(), axis, x.rank()))
            .cast(x.dtype());
  else
    x = n.type() == "Softmax" ? x.apply(Softmax{axis}) : log_softmax(x, axis);
  return flattens ? x.view(ReshapeAs{}, n[0].sizes()) : x;
}

Term likelihood_loss(Call& n, Term log_probabilities) {
  const Term zero = log_probabilities.scalar(0);
  const Term is_ignored = n.indices(1).call("Equal", zero.integer(n.integer("ignore_index", INT64_MIN)));
  const Term targets = is_ignored.choose(zero.integer(0), n.indices(1));
  const Term weights = is_ignored.choose(zero, n.has(2) ? n[2].take(0, targets) : zero.scalar(1));
  const Term picked = log_probabilities.apply(GatherElements{1}, targets.unsqueeze({1})).squeeze({1});
  const Term losses = is_ignored.choose(zero, -picked * weights);
  const auto total = [](Term x) { return x.apply(Reduce{"Add", 0}, x.integers(axes_between(0, x.rank()))); };
  const size_t reduction = n.choice("reduction", {"mean", "sum", "none"});
  return reduction == 0 ? total(losses) / total(weights) : reduction == 1 ? total(losses) : losses;
}

}  // namespace

Term log_softmax(Term x, int64_t axis) {
  const Term shifted = x - x.reduce("Max", {axis});
  return shifted - shifted.reduce("LogAddExp", {axis});
}

std::vector<Translator> reduction_translators() {
  constexpr auto kInF32 = Translator::in_f32;
  return {
      {"ReduceMax ReduceMin ReduceMean",
       [](Call& n) -> Results { return reduced(n, n[0], std::string(n.type().substr(6))); }},
      {"ReduceSum", [](Call& n) -> Results { return reduced(n, n[0], "Add"); }},
      {"ReduceProd", [](Call& n) -> Results { return reduced(n, n[0], "Mul"); }},
      {"ReduceL1", [](Call& n) -> Results { return reduced(n, n[0].call("Abs"), "Add"); }},
      {"ReduceSumSquare", [](Call& n) -> Results { return reduced(n, n[0] * n[0], "Add"); }, kInF32},
      {"ReduceL2",
       [](Call& n) -> Results { return as_floats(reduced(n, n[0] * n[0], "Add")).call("Sqrt").cast(n[0].dtype()); },
       kInF32},
      {"ReduceLogSum",
       [](Call& n) -> Results { return as_floats(reduced(n, n[0], "Add")).call("Log").cast(n[0].dtype()); }, kInF32},
      {"ReduceLogSumExp",
       [](Call& n) -> Results { return reduced(n, as_floats(n[0]), "LogAddExp").cast(n[0].dtype()); }},
      {"CumSum CumProd",
       [](Call& n) -> Results {
         const Accumulate op{n.type() == "CumSum" ? "Add" : "Mul", n.integer("exclusive", 0), n.integer("reverse", 0)};
         return n[0].apply(op, n.indices(1));
       }},
      {"LogCumSumExp",
       [](Call& n) -> Results { return n[0].apply(Accumulate{"LogAddExp"}, n.builder.integer(n.integer("axis", 0))); }},
      {"ArgMax ArgMin", translate_arg_extreme},
      {"TopK", translate_top_k},
      {"Softmax LogSoftmax Hardmax", translate_softmax, kInF32},
      {"NegativeLogLikelihoodLoss", [](Call& n) -> Results { return likelihood_loss(n, n[0]); }, kInF32},
      {"SoftmaxCrossEntropyLoss",
       [](Call& n) -> Results {
         const Term log_probabilities = log_softmax(n[0], 1);
         return {likelihood_loss(n, log_probabilities), log_probabilities};
       },
       kInF32},
  };
}

}  // namespace planish::onnx
