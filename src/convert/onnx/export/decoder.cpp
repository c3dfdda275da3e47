#include "convert/onnx/export/lowering.h"
#include "ir/rewrite.h"
#include "ops/attention.h"
#include "ops/builder.h"

namespace planish::onnx {
namespace {

class PastAndPresent {
 public:
  explicit PastAndPresent(Graph& graph) : graph_(graph), tokens_{&graph, graph.inputs()[0]} {
    mask_ = tokens_.with(graph.add_input("attention_mask", {DType::i64, {batch_, past_ + length_}}));
    positions_ = graph.add_input("position_ids", tokens_.value->type);
  }

  Values operator()(const Node& node) {
    if (node.op.as<Positions>() && node.outputs[0]->type == positions_->type) return {positions_};
    if (const Exceeds* exceeds = node.op.as<Exceeds>()) {
      const Term positions = tokens_.with(positions_);
      return {(positions.integer(exceeds->limit) <= positions * 0 + positions.reduce("Max", {1})).value};
    }
    const Attention* op = node.op.as<Attention>();
    if (!op) return {};
    const int64_t size = tokens_.with(node.inputs[0]).width() / op->heads;
    const auto by_head = [&](size_t input, int64_t heads) {
      return tokens_.with(node.inputs[input]).reshape({batch_, length_, heads, size}).move_axis(2, 1);
    };
    const Term k = present("key", op->rounded(by_head(1, op->kv_heads)));
    const Term v = present("value", op->rounded(by_head(2, op->kv_heads)));
    ++layer_;
    // The queries of a group become rows of one matrix, so that keys and values need no repeating.
    const auto with_heads = [&](Term x, int64_t heads) {
      return op->heads == op->kv_heads ? x : x.reshape({batch_, heads, length_ * (op->heads / heads), x.shape()[3]});
    };
    const Term products = with_heads(by_head(0, op->heads), op->kv_heads).apply(MatMul{}, k.move_axis(3, 2));
    const Term scores = op->scores(with_heads(products, op->heads), distance(), tokens_.with(node.inputs[3]));
    const Term weights = (scores + bias(op->window)).apply(Softmax{});
    const Term mixed = with_heads(with_heads(weights, op->kv_heads).apply(MatMul{}, v), op->heads);
    return {mixed.move_axis(1, 2).reshape(node.outputs[0]->shape()).value};
  }

 private:
  Term present(const char* part, Term added) {
    Shape shape = added.shape();
    shape[2] = past_;
    Value* past = graph_.add_input(fmt::format("past_key_values.{}.{}", layer_, part), {DType::f32, shape});
    const Term all = concat({added.with(past), added}, 2);
    graph_.add_output(fmt::format("present.{}.{}", layer_, part), all.value);
    return all;
  }

  Term distance() {
    if (distance_.value) return distance_;
    const Term total = mask_.size(1).reshape({});
    const Term count = tokens_.size(1).reshape({});
    return distance_ = (count.count_up() + (total - count)).reshape({length_, 1}) - total.count_up();
  }

  // As [batch, 1, queries, keys]. It is finite, so that padding, which sees nothing, gives no NaN.
  Term bias(int64_t window) {
    Term& known = biases_[window];
    if (known.value) return known;
    Term visible = mask_.integer(0) <= distance();
    if (window) visible = visible.call("And", distance() < mask_.integer(window));
    visible = visible.call("And", mask_.cast(DType::boolean).reshape({batch_, 1, 1, past_ + length_}));
    const Term zero = mask_.constant(Tensor(DType::f32, {}));
    return known = visible.choose(zero, zero.scalar(range_of(DType::f32).first));
  }

  Graph& graph_;
  Term tokens_;
  Dim batch_ = tokens_.shape()[0];
  Dim length_ = tokens_.shape()[1];
  Dim past_ = Dim::symbol("past_sequence_length");
  Term mask_;
  Term distance_;
  Value* positions_;
  int layer_ = 0;
  std::map<int64_t, Term> biases_;
};

}  // namespace

Graph with_past_and_present(const Graph& model) {
  Graph graph = model.clone();
  PastAndPresent replacement(graph);
  rewrite_nodes(graph, std::ref(replacement));
  return graph;
}

}  // namespace planish::onnx
