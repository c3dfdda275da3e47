#include "quant/tuning_tunables.h"

#include <cmath>

#include "calib/blocks.h"
#include "ir/rewrite.h"
#include "ir/vptq_matrix.h"
#include "ops/convolution.h"
#include "ops/gradient.h"
#include "ops/layers.h"
#include "quant/folded_scales.h"
#include "quant/input_transform.h"

namespace planish {
namespace {

/// Each number becomes `number + change * unit`.
class TunableVector final : public Tunable {
 public:
  enum class Role : uint8_t { factors, addends, weights };

  TunableVector(const Constant& vector, Role role) : Tunable(vector), units_(TensorView(vector->decoded()).copy()) {
    if (role == Role::factors) return;
    // A bias or a weight may pass through zero, so its unit is that of its kin.
    constexpr float kSmallestUnit = 0.01F;
    float sum = 0;
    for (const float number : units_.values<float>()) sum += std::abs(number);
    const auto count = static_cast<float>(units_.size());
    float unit = std::max(sum / count, kSmallestUnit);
    // Adam moves all the weights of an output the same way, so their steps add up.
    constexpr float kInputsAtFullStep = 100;
    if (role == Role::weights)
      unit *= std::min(1.0F, kInputsAtFullStep * static_cast<float>(units_.shape()[0]) / count);
    std::ranges::fill(units_.values<float>(), unit);
  }

  int64_t size() const override { return units_.size(); }

  void attach(const Values& holders, Term changes) const override {
    Graph& graph = *changes.graph;
    const Graph::InsertionPoint first(graph, graph.nodes().front());
    const Term tuned =
        changes.constant(constant()->decoded()) + changes.reshape(holders[0]->shape()) * changes.constant(units_);
    for (Value* holder : holders) graph.replace(holder, tuned.value);
  }

  Constant changed(std::span<const float> changes) const override {
    const Tensor numbers = TensorView(constant()->decoded()).copy();
    for (int64_t i = 0; i < size(); ++i) numbers.values<float>()[i] += changes[i] * units_.values<float>()[i];
    return make_constant(converted(numbers, constant()->codes().dtype()));
  }

 private:
  Tensor units_;
};

/// Each row of a packed weight is multiplied by `1 + change`. That is done to the results, so the weight stays a
/// constant, and its gradient is never formed.
class TunableRows final : public Tunable {
 public:
  using Tunable::Tunable;

  int64_t size() const override { return constant()->rows(); }

  void attach(const Values& holders, Term changes) const override {
    Graph& graph = *changes.graph;
    const Term weight = changes.with(graph.add_constant(holders[0]->name, constant()));
    rewrite_nodes(graph, [&](const Node& node) -> Values {
      if (!std::ranges::count(holders, weight_of(node))) return {};
      const Term factors = changes + 1;
      if (node.op.as<Gather>()) {
        const Term rows = weight.with(node.inputs[1]);
        return {(weight.take(0, rows) * factors.take(0, rows).unsqueeze({-1})).value};
      }
      const Term product = weight.with(node.inputs[0]).apply(node.op, weight);
      Shape by_output(node.op.as<Conv>() ? product.rank() - 1 : 1, 1);
      by_output[0] = size();
      const Term scaled = product * factors.reshape(by_output);
      return {(node.inputs[2] ? scaled + weight.with(node.inputs[2]).reshape(by_output) : scaled).value};
    });
  }

  Constant changed(std::span<const float> changes) const override {
    std::vector<float> factors(changes.begin(), changes.end());
    for (float& factor : factors) factor += 1;
    return with_scaled_rows(*constant(), factors);
  }
};

/// Each element of VPTQ's main centroids becomes `element + change`. They have about unit size.
class TunableCentroids final : public Tunable {
 public:
  explicit TunableCentroids(const Constant& weight) : Tunable(weight), matrix_(*weight) {}

  int64_t size() const override { return matrix_.part(VptqMatrix::kCentroids).size(); }

  void attach(const Values& holders, Term changes) const override {
    Graph& graph = *changes.graph;
    const VptqForm& form = matrix_.form;
    const int64_t rows = constant()->rows();
    const int64_t columns = constant()->columns();
    const int64_t vector_rows = ceil_div(rows, form.length);
    const Tensor indices(DType::i64, {vector_rows, columns});
    const Tensor scales = TensorView(converted(matrix_.part(VptqMatrix::kScales), DType::f32)).copy();
    for (int64_t place = 0; place < columns; ++place) {
      const int64_t column = matrix_.column_at(place);
      if (place < form.outliers) scales.values<float>()[column] = 0;
      for (int64_t row = 0; place >= form.outliers && row < vector_rows; ++row)
        indices.values<int64_t>()[row * columns + column] =
            vptq_field(matrix_.stream(0, row), place - form.outliers, form.field_bits()) & ((1U << form.bits) - 1);
    }
    const Graph::InsertionPoint first(graph, graph.nodes().front());
    const Term moves = changes.reshape({size() / form.length, form.length})
                           .take(0, changes.constant(indices))
                           .transpose({0, 2, 1})
                           .reshape({vector_rows * form.length, columns})
                           .slice(0, 0, rows);
    const Term weight = decoded_rows(changes.with(graph.add_constant(holders[0]->name, constant())), 0, rows);
    const Term tuned = weight + moves * changes.constant(scales);
    for (Value* holder : holders) graph.replace(holder, tuned.value);
  }

  Constant changed(std::span<const float> changes) const override {
    std::vector<Tensor> parts = constant()->parts();
    const Tensor numbers = TensorView(converted(parts[VptqMatrix::kCentroids], DType::f32)).copy();
    std::ranges::transform(numbers.values<float>(), changes, numbers.values<float>().begin(), std::plus{});
    parts[VptqMatrix::kCentroids] = converted(numbers, matrix_.form.dtype);
    return std::make_shared<const EncodedTensor>(constant()->shape(), constant()->encoding(), std::move(parts));
  }

 private:
  VptqMatrix matrix_;
};

// Null if nothing of it can be learned.
std::unique_ptr<const Tunable> tunable_for(const Value& value, bool learns_floats) {
  const auto is_operand = [&](size_t operand, const auto&... kinds) {
    return std::ranges::any_of(value.users, [&](const Node* user) {
      return (user->op.as<std::remove_cvref_t<decltype(kinds)>>() || ...) && user->inputs[operand] == &value;
    });
  };
  if (value.type.dtype != DType::f32 || value.constant->size() == 0 || !value.output_places.empty()) return nullptr;
  if (const VptqForm& form = value.type.encoding.vptq; value.type.encoding.is_vptq())
    return form.groups == 1 && form.normalizes ? std::make_unique<TunableCentroids>(value.constant) : nullptr;
  if (value.type.encoding.is_packed()) {
    if (!has_scalable_rows(value.type.encoding) ||
        !std::ranges::all_of(value.users, [&](const Node* user) { return weight_of(*user) == &value; }))
      return nullptr;
    return std::make_unique<TunableRows>(value.constant);
  }
  if (learns_floats && is_operand(1, Linear{}, Conv{}))
    return std::make_unique<TunableVector>(value.constant, TunableVector::Role::weights);
  if (value.type.rank() != 1) return nullptr;
  if (value.name.ends_with(kInputScaleEnding) || is_operand(1, RmsNorm{}, LayerNorm{}))
    return std::make_unique<TunableVector>(value.constant, TunableVector::Role::factors);
  if (is_operand(2, Linear{}, Conv{}, LayerNorm{}))
    return std::make_unique<TunableVector>(value.constant, TunableVector::Role::addends);
  return nullptr;
}

Values holders_of(const Constant& constant, const Graph& graph) {
  Values holders = graph.constants();
  std::erase_if(holders, [&](const Value* value) { return value->constant != constant; });
  return holders;
}

std::map<Constant, size_t> uses_of_constants(const Graph& graph) {
  std::map<Constant, size_t> uses;
  for (const Value* value : graph.constants()) uses[value->constant] += value->users.size();
  return uses;
}

}  // namespace

Tunables::Tunables(const Graph& part, const Graph& model, bool learns_floats) {
  std::map<Constant, size_t> uses_inside = uses_of_constants(part);
  const std::map<Constant, size_t> uses = uses_of_constants(model);
  for (const Value* value : part.constants()) {
    // Taking the count leaves none for a second holder of the same constant.
    if (std::exchange(uses_inside[value->constant], 0) != uses.at(value->constant)) continue;
    std::unique_ptr<const Tunable> tunable = tunable_for(*value, learns_floats);
    if (!tunable) continue;
    size_ += tunable->size();
    all_.push_back(std::move(tunable));
  }
}

std::vector<Tunables::Port> Tunables::attach(Graph& graph) const {
  std::vector<Port> ports;
  for (int64_t first = 0; const auto& tunable : all_) {
    if (const Values holders = holders_of(tunable->constant(), graph); !holders.empty()) {
      ports.push_back({graph.add_input("changes", {DType::f32, {tunable->size()}}), first, tunable->size()});
      tunable->attach(holders, {&graph, ports.back().input});
    }
    first += tunable->size();
  }
  return ports;
}

void Tunables::store(const Tensor& changes, Graph& graph) const {
  for (int64_t first = 0; const auto& tunable : all_) {
    const Constant changed = tunable->changed(changes.values<float>().subspan(first, tunable->size()));
    for (Value* holder : holders_of(tunable->constant(), graph))
      graph.replace(holder, graph.add_constant(holder->name, changed));
    first += tunable->size();
  }
  graph.remove_unused();
}

}  // namespace planish
