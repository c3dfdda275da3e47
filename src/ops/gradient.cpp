#include "ops/gradient.h"

#include <ranges>

#include "ops/scattering.h"

namespace planish {
namespace {

Term in_f32(Term x) { return x.value && is_float(x.dtype()) ? x.cast(DType::f32) : x; }

Term zero_beside(Term x) { return x.constant(Tensor(DType::f32, {})); }

Term count_of(Term x) { return sizes_of(x).apply(Reduce{"Mul", 0}, x.integers({0})); }

// Only a run shows whether the axis was broadcast. Either way it is some number of copies of what the operand has.
Term summed_over_copies(Term gradient, int64_t axis, Term length) {
  const Term sizes = gradient.sizes();
  const Term copies = gradient.size(axis) / length.call("Max", length.integer(1));
  return gradient.reshape_to({sizes.slice(0, 0, axis), copies, length, sizes.slice(0, axis + 1, gradient.rank())})
      .apply(Reduce{"Add", 0}, gradient.integers({axis}));
}

std::vector<Node*> last_nodes(Graph& graph, size_t count) {
  std::vector<Node*> nodes(count);
  auto node = graph.nodes().end();
  for (Node*& entry : std::views::reverse(nodes)) entry = &*--node;
  return nodes;
}

}  // namespace

Term sizes_of(Term x) {
  const auto fixed = fixed_shape(x.shape());
  return fixed ? x.integers(*fixed) : x.sizes();
}

Term filled_like(Term x, double number) { return zero_beside(x).scalar(number).expand(sizes_of(x)); }

Term shaped_like(Term x, Term model) {
  if (x.shape() == model.shape()) return x;
  const bool is_proved = !has_unknown(model.shape()) && product(x.shape()) == product(model.shape());
  return is_proved ? x.reshape(model.shape()) : x.apply(ReshapeAs{}, sizes_of(model));
}

Term as_rows(Term x) { return x.rank() == 2 ? x : x.reshape_to({-1, sizes_of(x).take(0, x.integers({-1}))}); }

Term decoded_rows(Term matrix, int64_t first, int64_t end) {
  return matrix.take(0, matrix.integers(axes_between(first, end)));
}

Values add_gradients(Graph& graph, std::span<const Seed> seeds, const Values& sources) {
  for (const Value* source : sources)
    if (!is_float(source->type.dtype)) fail<NoGradient>("'{}' holds no floats, so it has no gradient", source->name);
  GradientSums sums(graph, sources);
  sums.go_back(last_nodes(graph, graph.nodes().size()), seeds);
  Values gradients;
  gradients.reserve(sources.size());
  for (Value* source : sources) gradients.push_back(sums.total(source).value);
  return gradients;
}

void GradientSums::go_back(std::span<Node* const> nodes, std::span<const Seed> seeds) {
  const auto takes_active = [&](const Node& node) {
    return std::ranges::any_of(node.inputs, [&](const Value* input) { return is_active(input); });
  };
  for (const Node* node : nodes)
    for (const Value* result : node->outputs)
      if (is_float(result->type.dtype) && takes_active(*node)) active_.insert(result);
  for (const Seed& seed : seeds) add(seed.value, {&graph_, seed.gradient});

  for (const Node* node : std::views::reverse(nodes)) {
    const auto is_reached = [&](const Value* result) { return sums_.contains(result); };
    if (!std::ranges::any_of(node->outputs, is_reached) || !takes_active(*node)) continue;
    if (Backward pass(*this, *node); !node->op.gradient(pass)) go_through_decomposition(*node);
    check_interrupt();
  }
}

void GradientSums::add(Value* value, Term gradient) {
  if (!is_active(value)) return;
  PLANISH_CHECK(gradient.dtype() == DType::f32);
  const Term fitted = shaped_like(gradient, gradient.with(value));
  Value*& sum = sums_[value];
  sum = (sum ? fitted.with(sum) + fitted : fitted).value;
}

Term GradientSums::total(Value* value) const {
  const auto found = sums_.find(value);
  return found == sums_.end() ? filled_like({&graph_, value}, 0) : Term{&graph_, found->second};
}

void GradientSums::go_through_decomposition(const Node& node) {
  const size_t count_before = graph_.nodes().size();
  const Values results = node.op.decompose(graph_, node.inputs);
  if (results.empty()) Backward(*this, node).refuse("");
  const std::vector<Node*> steps = last_nodes(graph_, graph_.nodes().size() - count_before);
  std::vector<Seed> seeds;
  for (size_t index = 0; index < results.size(); ++index)
    if (const auto found = sums_.find(node.outputs[index]); found != sums_.end())
      seeds.push_back({results[index], found->second});
  go_back(steps, seeds);
}

Term Backward::in(size_t operand) const { return in_f32({&sums_.graph(), node_.inputs[operand]}); }
Term Backward::out(size_t result) const { return in_f32({&sums_.graph(), node_.outputs[result]}); }

void Backward::give(size_t operand, Term gradient) const { sums_.add(node_.inputs[operand], gradient); }

void Backward::give_summed(size_t operand, Term gradient) const {
  if (!wants(operand)) return;
  const Term x = gradient.with(node_.inputs[operand]);
  const int64_t added = gradient.rank() - x.rank();
  Index axes = axes_between(0, added);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Dim& length = x.shape()[axis];
    if (length == gradient.shape()[added + axis]) continue;
    if (length == 1) axes.push_back(added + axis);
    if (!length.known()) gradient = summed_over_copies(gradient, added + axis, x.size(axis));
  }
  give(operand, axes.empty() ? gradient : gradient.reduce("Add", axes));
}

void Backward::give_at(Term places, Term gradient) const {
  const Term zeros = zero_beside(places).expand(places.list({count_of(places.with(node_.inputs[0]))}));
  give(0, zeros.apply(ScatterElements{0, "Add"}, places.reshape_to({-1}), gradient.reshape_to({-1})));
}

void Backward::give_to_picked() const {
  const Term x{&sums_.graph(), node_.inputs[0]};
  Values picking = node_.inputs;
  picking[0] = shaped_like(count_of(x).count_up(), x).value;
  for (Value*& operand : picking)
    if (operand && is_float(operand->type.dtype)) operand = x.integer(0).value;  // a filler that is never used
  give_at(x.with(x.graph->add(node_.op, picking)), seed());
}

void Backward::refuse(std::string_view which) const {
  const std::string& name = node_.outputs[0]->name;
  fail<NoGradient>("the operator {}{} has no gradient{}{}, so nothing before it can be learned", node_.op.name(),
                   name.empty() ? "" : " that makes '" + name + "'", which.empty() ? "" : " ", which);
}

}  // namespace planish
