#include "quant/folded_rotation.h"

#include <set>

#include "base/error.h"
#include "ops/attention.h"
#include "ops/elementwise.h"
#include "ops/experts.h"
#include "ops/layers.h"
#include "ops/movement.h"
#include "ops/quantization.h"
#include "ops/shaping.h"
#include "quant/input_transform.h"

namespace planish {
namespace {

void turn_each_column(std::span<float> matrix, int64_t rows, ThreadPool& threads) {
  constexpr int64_t kColumnsAtOnce = 16;
  const InputTransform turn(rows, {}, true);
  const int64_t columns = std::ssize(matrix) / rows;
  threads.for_each(ceil_div(columns, kColumnsAtOnce), [&](int64_t task, int) {
    const int64_t count = std::min(kColumnsAtOnce, columns - task * kColumnsAtOnce);
    float* corner = &matrix[task * kColumnsAtOnce];
    std::vector<float> upright(count * rows);
    for (int64_t row = 0; row < rows; ++row)
      for (int64_t column = 0; column < count; ++column) upright[column * rows + row] = corner[row * columns + column];
    for (int64_t column = 0; column < count; ++column) turn.apply_to_weight_row(&upright[column * rows]);
    for (int64_t row = 0; row < rows; ++row)
      for (int64_t column = 0; column < count; ++column) corner[row * columns + column] = upright[column * rows + row];
  });
}

}  // namespace

/// Follows one basis from a value to all the others that would have to turn with it.
class FoldedRotations::Tracer {
 public:
  Tracer(const Value& start, int64_t period, const std::function<bool(const Value&)>& is_spared)
      : period_(period), is_spared_(is_spared), can_turn_(period % Rotate::kMinBlock == 0) {
    reach(&start, nullptr);
    for (size_t next = 0; next < values_.size();) {
      const auto [value, gain] = values_[next++];
      can_turn_ = value->output_places.empty() && value->producer && can_turn_;
      if (value->producer) follow_back(*value->producer, gain);
      for (const Node* user : value->users) follow_on(*user, *value, gain);
    }
  }

  void add_to(std::map<Value*, Change>& changes, std::vector<Basis>& bases) const {
    if (!can_turn_) return;
    Basis& basis = bases.emplace_back(Basis{.period = period_, .gains = gains_});
    for (Value* constant : order_) {
      const Change& own = changes_.at(constant);
      if (own.column_period) basis.by_column.push_back(constant);
      if (own.row_period) basis.by_row.push_back(constant);
      Change& both = changes[constant];
      both = {std::max(both.column_period, own.column_period), std::max(both.row_period, own.row_period),
              own.gain ? own.gain : both.gain, own.becomes_ones};
    }
  }
  const std::set<const Value*>& seen() const { return seen_; }

 private:
  void reach(const Value* value, Value* gain) {
    if (seen_.insert(value).second) values_.emplace_back(value, gain);
  }

  Change& change_of(Value* constant) {
    can_turn_ = can_turn_ && constant->constant && constant->users.size() == 1 && constant->output_places.empty() &&
                !constant->type.encoding.is_packed() && !is_spared_(*constant);
    if (!changes_.contains(constant)) order_.push_back(constant);
    return changes_[constant];
  }

  // The operands that are in the basis of a node's result, but for a norm's.
  static std::span<Value* const> carried_by(const Node& node) {
    const std::span<Value* const> all = node.inputs;
    if (node.op.name() == Add::kName && all[0]->shape() == all[1]->shape()) return all;
    if (node.op.as<Combine>()) return all.subspan(Combine::kFirstExpert);
    if (node.op.as<Attention>()) return all.subspan(2, 1);
    if (node.op.as<Dispatch>()) return all.first(1);
    for (size_t side = 0; node.op.name() == Mul::kName && side < 2; ++side)
      if (all[side]->shape().empty() || all[side]->shape().back() == 1) return all.subspan(1 - side, 1);
    return {};
  }

  void follow_back(const Node& node, Value* gain) {
    if (node.op.as<Linear>()) {
      change_of(node.inputs[1]).row_period = period_;
      if (node.inputs[2]) change_of(node.inputs[2]).column_period = period_;
    } else if (const Gather* gather = node.op.as<Gather>(); gather && gather->axis == 0) {
      change_of(node.inputs[0]).column_period = period_;
    } else if (node.op.as<RmsNorm>()) {
      can_turn_ = can_turn_ && gain == node.inputs[1];
    } else {
      can_turn_ = can_turn_ && !carried_by(node).empty();
      for (const Value* input : carried_by(node)) reach(input, gain);
    }
  }

  void follow_on(const Node& node, const Value& value, Value* gain) {
    const bool is_first = node.inputs[0] == &value && std::ranges::count(node.inputs, &value) == 1;
    if (node.op.as<Linear>() && is_first) {
      Change& change = change_of(node.inputs[1]);
      std::tie(change.column_period, change.gain) = std::pair{period_, gain ? gain->constant : nullptr};
      if (gain) gains_[node.inputs[1]] = gain;
    } else if (node.op.as<RmsNorm>() && is_first && !gain) {
      change_of(node.inputs[1]).becomes_ones = true;
      reach(node.outputs[0], node.inputs[1]);
    } else if (!node.op.as<Sizes>()) {
      // A gain must reach the weights that take it over without meeting anything that lacks it.
      const std::span<Value* const> carried = carried_by(node);
      const Attention* attention = node.op.as<Attention>();
      can_turn_ = can_turn_ && std::ranges::count(carried, &value) == std::ranges::count(node.inputs, &value) &&
                  (!gain || (carried.size() == 1 && !attention)) &&
                  (!attention || value.shape().back() == period_ * attention->kv_heads);
      for (const Value* output : can_turn_ ? node.outputs : Values{}) reach(output, gain);
    }
  }

  int64_t period_;
  const std::function<bool(const Value&)>& is_spared_;
  bool can_turn_;
  std::set<const Value*> seen_;
  std::vector<std::pair<const Value*, Value*>> values_;  // each with the gain that it has been multiplied by
  std::map<Value*, Change> changes_;
  Values order_;
  std::map<const Value*, Value*> gains_;
};

FoldedRotations::FoldedRotations(const Graph& model, const std::function<bool(const Value&)>& is_spared) {
  std::map<Value*, Change> changes;
  std::set<const Value*> seen;
  for (const Node& node : model.nodes()) {
    const Attention* attention = node.op.as<Attention>();
    const Value* start = attention ? node.inputs[2] : node.op.as<RmsNorm>() ? node.inputs[0] : nullptr;
    if (!start || seen.contains(start) || !start->shape().back().known()) continue;
    const Tracer tracer(*start, *start->shape().back().known() / (attention ? attention->kv_heads : 1), is_spared);
    tracer.add_to(changes, bases_);
    seen.insert(tracer.seen().begin(), tracer.seen().end());
  }
  for (Value* constant : model.constants())
    if (const auto found = changes.find(constant); found != changes.end()) changes_.emplace_back(*found);
}

uint64_t FoldedRotations::bytes() const {
  uint64_t total = 0;
  for (const auto& entry : changes_) total += entry.first->constant->bytes();
  return total;
}

Tensor FoldedRotations::changed(const EncodedTensor& source, const Change& change, ThreadPool& threads) {
  constexpr int64_t kRowsAtOnce = 256;
  const int64_t columns = source.columns();
  const InputTransform column_turn(std::max<int64_t>(change.column_period, 1), {}, true);
  const Tensor gain = change.gain ? change.gain->decoded() : Tensor();
  const Tensor result(source.codes().dtype(), source.shape());
  const int64_t band = change.row_period ? change.row_period : kRowsAtOnce;
  for (int64_t first = 0; first < source.rows(); first += band) {
    check_interrupt();
    const int64_t rows = std::min(band, source.rows() - first);
    std::vector<float> numbers(rows * columns, 1);
    threads.for_each(change.becomes_ones ? 0 : rows, [&](int64_t row, int) {
      float* own = &numbers[row * columns];
      source.decode_row(first + row, own);
      if (change.gain) std::ranges::transform(gain.values<float>(), std::span(own, columns), own, std::multiplies{});
      for (int64_t at = 0; change.column_period && at < columns; at += change.column_period)
        column_turn.apply_to_weight_row(own + at);
    });
    if (change.row_period) turn_each_column(numbers, rows, threads);
    convert_elements(numbers.data(), DType::f32,
                     static_cast<std::byte*>(result.data()) + first * columns * size_of(result.dtype()), result.dtype(),
                     std::ssize(numbers));
  }
  return result;
}

void FoldedRotations::apply(ThreadPool& threads, const WorkFolder* folder) const {
  if (changes_.empty()) return;
  Progress progress("Rotating", bytes());
  for (size_t index = 0; const auto& [value, change] : changes_) {
    const Constant source = value->constant;
    const std::string step = fmt::format("rotated-{}", index++);
    std::optional<std::vector<Tensor>> parts = folder ? folder->load(step) : std::nullopt;
    if (!parts) {
      parts = {changed(*source, change, threads)};
      if (folder) parts = folder->save(step, *parts);
    }
    value->constant = std::make_shared<const EncodedTensor>(source->shape(), source->encoding(), std::move(*parts));
    source->release();
    value->constant->release();
    progress.advance(source->bytes());
  }
}

}  // namespace planish
