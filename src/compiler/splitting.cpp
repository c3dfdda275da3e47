#include "compiler/splitting.h"

#include <unordered_map>

#include "comm/collective.h"
#include "ops/attention.h"
#include "ops/layers.h"

namespace planish {
namespace {

/// Where each rank's share starts, and then the end. Empty for what is not split.
using Cuts = Index;

// Nothing unless each rank gets a whole unit.
Cuts even_cuts(int64_t length, int64_t unit, int ranks) {
  const int64_t units = length / unit;
  if (units < ranks) return {};
  Cuts cuts;
  for (int rank = 0; rank < ranks; ++rank) cuts.push_back(units * rank / ranks * unit);
  cuts.push_back(length);
  return cuts;
}

// Kernels take rows in strips of 32, and VPTQ's vectors run across rows.
Cuts cuts_of_rows(const EncodedTensor& weight, int ranks) {
  const VptqForm& form = weight.encoding().vptq;
  int64_t unit = 32;
  if (weight.encoding().is_vptq())
    unit = std::lcm<int64_t>(std::lcm<int64_t>(unit, form.length), form.outliers ? form.outlier_length : 1);
  return even_cuts(weight.rows(), unit, ranks);
}

bool lies_on(const Cuts& cuts, int64_t unit) {
  return std::ranges::all_of(cuts, [unit](int64_t cut) { return cut % unit == 0; });
}

bool has_fixed_weights(const Node& node) {
  return node.op.as<Linear>() && node.inputs[1]->constant && (!node.inputs[2] || node.inputs[2]->constant);
}

bool is_norm(const Node& node) { return node.op.as<RmsNorm>() || node.op.as<LayerNorm>(); }

class Splitter {
 public:
  Splitter(std::shared_ptr<comm::Group> group, const Graph& model) : group_(std::move(group)) {
    for (const Node& node : model.nodes())
      if (node.op.as<Attention>()) follow_heads(node);
    for (const Value* input : model.inputs()) wholes_[input] = graph_.add_input(input->name, input->type);
    for (const Node& node : model.nodes()) add(node);
    for (const auto& [name, value] : model.outputs()) graph_.add_output(name, whole(value));
  }

  Graph take() { return std::move(graph_); }

 private:
  struct Share {
    Value* value;
    /// Of the last axis or, with `is_by_head`, of the last two as one.
    Cuts cuts;
    bool is_by_head = false;
  };

  int64_t own_first(const Cuts& cuts) const { return cuts[group_->rank()]; }
  int64_t own_count(const Cuts& cuts) const { return cuts[group_->rank() + 1] - own_first(cuts); }

  // Each rank takes whole groups of heads. With more ranks than those, all attend with all heads.
  Cuts cuts_of_heads(const Node& attention, size_t operand) const {
    if (attention.inputs[3]) return {};
    const int64_t width = *attention.inputs[operand]->shape().back().known();
    return even_cuts(width, width / attention.op.as<Attention>()->kv_heads, group_->size());
  }

  void follow_heads(const Node& attention) {
    for (size_t operand = 0; operand < 3; ++operand) {
      const Node* maker = attention.inputs[operand]->producer;
      while (maker && (maker->op.as<Rope>() || maker->op.as<Reshape>() || is_norm(*maker)))
        maker = maker->inputs[0]->producer;
      const Cuts cuts = cuts_of_heads(attention, operand);
      if (maker && !cuts.empty() && maker->outputs[0]->shape().back() == cuts.back())
        cuts_for_heads_.emplace(maker, cuts);
    }
  }

  Value* whole(const Value* value) {
    if (!value) return nullptr;
    Value*& known = wholes_[value];
    if (known) return known;
    if (value->constant) return known = graph_.add_constant(value->name, value->constant);
    const Share& share = shares_.at(value);
    const Term own{&graph_, share.value};
    const Collective gather{.group = group_, .columns = share.cuts};
    if (!share.is_by_head) return known = own.apply(gather).value;
    Shape shape(own.shape().begin(), own.shape().end() - 1);
    shape.back() = own_count(share.cuts);
    return known = own.reshape(shape).apply(gather).reshape(value->shape()).value;
  }

  Value* own_rows(const Value& weight, const Cuts& cuts) {
    Value*& rows = rows_[{weight.constant, cuts}];
    return rows ? rows
                : rows = graph_.add_constant(weight.name, weight.constant->row_range(own_first(cuts), own_count(cuts)));
  }

  std::optional<Share> split_product(const Node& node) {
    const Value& weight = *node.inputs[1];
    const Cuts cuts =
        cuts_for_heads_.contains(&node) ? cuts_for_heads_.at(&node) : cuts_of_rows(*weight.constant, group_->size());
    if (cuts.empty()) return std::nullopt;
    Value* bias = nullptr;
    if (const Value* all = node.inputs[2]) {
      const Constant own = make_constant(all->constant->decoded().reshaped({cuts.back(), 1}))
                               ->row_range(own_first(cuts), own_count(cuts));
      bias = graph_.add_constant(all->name, own->reshaped({own_count(cuts)}));
    }
    return Share{graph_.add(node.op, {whole(node.inputs[0]), own_rows(weight, cuts), bias}), cuts};
  }

  // Only the rank that holds a row adds anything to it. Float tables are read where they are mapped, and stay whole.
  Value* split_table(const Node& node) {
    const Value& table = *node.inputs[0];
    if (node.op.as<Gather>()->axis != 0 || !table.constant || table.type.rank() != 2 ||
        !table.type.encoding.is_packed())
      return nullptr;
    const Cuts cuts = cuts_of_rows(*table.constant, group_->size());
    if (cuts.empty()) return nullptr;
    const Term rows{&graph_, own_rows(table, cuts)};
    // Looking it up refuses an index that the whole table lacks.
    const Term place = rows.integers(axes_between(-own_first(cuts), cuts.back() - own_first(cuts)))
                           .take(0, rows.with(whole(node.inputs[1])));
    const Term is_own = (rows.integer(0) <= place).call("And", place < rows.integer(own_count(cuts)));
    const Term found = rows.take(0, is_own.choose(place, rows.integer(0)));
    return is_own.unsqueeze({-1})
        .choose(found, found.scalar(0))
        .apply(Collective{group_, comm::Exchange::Kind::all_reduce})
        .value;
  }

  std::optional<Share> split_reshape(const Node& node, const Share& share) {
    const Shape& from = node.inputs[0]->shape();
    Shape to = node.outputs[0]->shape();
    const Shape& flat = share.is_by_head ? to : from;
    const Shape& by_head = share.is_by_head ? from : to;
    if (flat.empty() || by_head.size() != flat.size() + 1 || !std::equal(flat.begin(), flat.end() - 1, by_head.begin()))
      return std::nullopt;
    const int64_t size = by_head.back().known().value_or(0);
    if (size == 0 || !lies_on(share.cuts, size)) return std::nullopt;
    to[flat.size() - 1] = own_count(share.cuts) / (share.is_by_head ? 1 : size);
    return Share{graph_.add(Reshape(to), {share.value}), share.cuts, !share.is_by_head};
  }

  std::optional<Share> split_attention(const Node& node) {
    Values operands;
    for (size_t operand = 0; operand < 3; ++operand) {
      const auto found = shares_.find(node.inputs[operand]);
      if (found == shares_.end() || found->second.is_by_head || found->second.cuts != cuts_of_heads(node, operand))
        return std::nullopt;
      operands.push_back(found->second.value);
    }
    const Cuts cuts = cuts_of_heads(node, 0);
    Attention own = *node.op.as<Attention>();
    own.heads = own.heads * own_count(cuts) / cuts.back();
    own.kv_heads = own.kv_heads * own_count(cuts) / cuts.back();
    return Share{graph_.add(own, operands), cuts};
  }

  /// The node on this rank's share of its first operand, if that needs no other rank's.
  std::optional<Share> on_share(const Node& node, Share share) {
    if (node.op.as<Reshape>()) return split_reshape(node, share);
    if (node.op.as<Attention>()) return split_attention(node);
    Values operands{share.value};
    const Rope* rope = node.op.as<Rope>();
    if (node.op.name() == Mul::kName) {
      const auto other = shares_.find(node.inputs[1]);
      if (other == shares_.end() || other->second.cuts != share.cuts ||
          node.inputs[1]->shape() != node.inputs[0]->shape())
        return std::nullopt;
      operands.push_back(other->second.value);
    } else if (node.op.as<Activation>() || (is_norm(node) && share.is_by_head) ||
               (rope && !share.is_by_head &&
                lies_on(share.cuts, std::max(rope->head_size, *node.inputs[1]->shape().back().known())))) {
      for (const Value* other : std::span(node.inputs).subspan(1)) operands.push_back(whole(other));
    } else {
      return std::nullopt;
    }
    share.value = graph_.add(node.op, operands);
    return share;
  }

  void add(const Node& node) {
    const auto first = node.inputs.empty() ? shares_.end() : shares_.find(node.inputs[0]);
    const std::optional<Share> share = has_fixed_weights(node)  ? split_product(node)
                                       : first != shares_.end() ? on_share(node, first->second)
                                                                : std::nullopt;
    if (share) {
      share->value->name = node.outputs[0]->name;
      shares_.emplace(node.outputs[0], *share);
      return;
    }
    Values results{node.op.as<Gather>() ? split_table(node) : nullptr};
    if (!results[0]) {
      Values operands(node.inputs.size());
      std::ranges::transform(node.inputs, operands.begin(), [&](const Value* input) { return whole(input); });
      results = graph_.add_node(node.op, operands);
    }
    for (size_t index = 0; const Value* output : node.outputs)
      (wholes_[output] = results[index++])->name = output->name;
  }

  std::shared_ptr<comm::Group> group_;
  Graph graph_;
  std::unordered_map<const Node*, Cuts> cuts_for_heads_;
  // By the values of the whole model.
  std::unordered_map<const Value*, Value*> wholes_;
  std::unordered_map<const Value*, Share> shares_;
  std::map<std::pair<Constant, Cuts>, Value*> rows_;
};

}  // namespace

Graph split_across(const std::shared_ptr<comm::Group>& group, const Graph& model) {
  return Splitter(group, model).take();
}

}  // namespace planish
