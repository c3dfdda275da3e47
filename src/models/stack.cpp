#include "models/stack.h"

#include "ops/experts.h"
#include "ops/layers.h"
#include "ops/selection.h"

namespace planish {
namespace {

// In standard operators, which a back end fuses as it does those of an imported graph.
Term attend_to_all(const Terms& qkv, const AttentionSpec& attention, const Terms& biases) {
  const auto by_head = [&](Term x, const Index& perm) {
    return x.reshape({x.shape()[0], x.shape()[1], attention.heads, x.width() / attention.heads}).transpose(perm);
  };
  Term scores = by_head(qkv[0], {0, 2, 1, 3}).apply(MatMul{}, by_head(qkv[1], {0, 2, 3, 1}));
  if (attention.scale != 1) scores = scores * attention.scale;
  for (const Term bias : biases) scores = scores + bias;
  const Term mixed = scores.apply(Softmax{}).apply(MatMul{}, by_head(qkv[2], {0, 2, 1, 3}));
  return mixed.transpose({0, 2, 1, 3}).reshape(qkv[0].shape());
}

class StackBuilder {
 public:
  StackBuilder(Modules& modules, const StackSpec& spec, const StackContext& context)
      : modules_(modules), spec_(spec), context_(context) {}

  Term build(Term x) {
    modules_.checkpoint().require_used(spec_.layer_prefix);
    width_ = x.width();
    if (spec_.attention.rope) rope_ = named(rope_table(*spec_.attention.rope, context_.positions), "rope");
    sliding_rope_ =
        spec_.attention.sliding_rope ? rope_table(*spec_.attention.sliding_rope, context_.positions) : rope_;
    for (int64_t index = 0; const AttentionSpec& attention : spec_.attention.layers) {
      const std::string name = spec_.layer_prefix + std::to_string(index);
      layer_ = name + ".";
      x = with_residual(x, spec_.attention, [&](Term input) { return self_attention(input, attention); });
      if (spec_.cross_attention)
        x = with_residual(x, *spec_.cross_attention, [&](Term input) { return cross_attention(input, attention); });
      const bool has_experts = spec_.mixture && !std::ranges::count(spec_.mixture->plain_layers, index);
      x = with_residual(x, spec_.feed_forward, [&](Term input) {
        return has_experts ? mixture(input, *spec_.mixture) : feed_forward(input, "", spec_.feed_forward);
      });
      x = named(x, name);
      ++index;
    }
    return spec_.final_norm.empty() ? x : modules_.norm(x, spec_.final_norm, spec_.norm);
  }

 private:
  Term norm(Term x, const std::string& module) {
    return module.empty() ? x : modules_.norm(x, layer_ + module, spec_.norm);
  }

  Term linear(Term x, const std::string& module, int64_t outputs, bool has_bias) {
    return modules_.linear(x, layer_ + module, outputs, has_bias, spec_.stored);
  }

  template <class Names, class Block>
  Term with_residual(Term x, const Names& names, const Block& block) {
    if (spec_.norms_follow) return norm(x + block(x), names.norm);
    const Term result = norm(block(norm(x, names.norm)), names.result_norm);
    return x + (spec_.result_scale == 1 ? result : result * spec_.result_scale);
  }

  Terms projections(Term x, Term source, const StackSpec::AttentionModules& names, const AttentionSpec& attention) {
    const int64_t query_width = attention.heads * names.head_size;
    const int64_t kv_width = attention.kv_heads * names.head_size;
    if (!names.joined_qkv.empty())
      return modules_.split_linear(x, layer_ + names.joined_qkv,
                                   {{":q", query_width}, {":k", kv_width}, {":v", kv_width}}, names.qkv_bias,
                                   spec_.stored);
    return {linear(x, names.query, query_width, names.qkv_bias),
            linear(source, names.key, kv_width, names.qkv_bias && !names.key_lacks_bias),
            linear(source, names.value, kv_width, names.qkv_bias)};
  }

  Term positioned(Term x, const std::string& head_norm, Term table) {
    if (!head_norm.empty()) {
      const int64_t size = spec_.attention.head_size;
      x = norm(x.reshape({x.shape()[0], x.shape()[1], x.width() / size, size}), head_norm).reshape(x.shape());
    }
    return table.value ? x.apply(Rope{spec_.attention.head_size}, table) : x;
  }

  Term self_attention(Term x, const AttentionSpec& attention) {
    const StackSpec::AttentionModules& names = spec_.attention;
    Terms qkv = projections(x, x, names, attention);
    const Term table = attention.window ? sliding_rope_ : rope_;
    qkv[0] = positioned(qkv[0], names.query_norm, table);
    qkv[1] = positioned(qkv[1], names.key_norm, table);
    const Values operands{qkv[0].value, qkv[1].value, qkv[2].value, context_.distance_bias.value};
    const Term mixed = spec_.causal ? x.with(x.graph->add(Attention{attention}, operands))
                                    : attend_to_all(qkv, attention, context_.score_biases);
    return linear(mixed, names.output, width_, names.output_bias);
  }

  Term cross_attention(Term x, const AttentionSpec& attention) {
    const StackSpec::AttentionModules& names = *spec_.cross_attention;
    const Terms qkv = projections(x, context_.memory, names, attention);
    return linear(attend_to_all(qkv, attention, context_.memory_biases), names.output, width_, names.output_bias);
  }

  Term feed_forward(Term x, const std::string& owner, const StackSpec::FeedForward& names) {
    Terms wide;
    if (!names.joined_gate_up.empty())
      wide = modules_.split_linear(x, layer_ + owner + names.joined_gate_up,
                                   {{":gate", names.width}, {":up", names.width}}, names.bias, spec_.stored);
    else
      for (const std::string& module : {names.gate, names.up})
        if (!module.empty()) wide.push_back(linear(x, owner + module, names.width, names.bias));
    const Term active = wide[0].apply(Activation{names.activation});
    return linear(wide.size() > 1 ? active * wide[1] : active, owner + names.down, width_, names.bias);
  }

  Term mixture(Term x, const StackSpec::Mixture& names) {
    Graph& graph = modules_.graph();
    const Term shares = linear(x, names.router, names.experts, false).apply(Softmax{});
    const Values best = graph.add_node(TopK{}, {shares.value, x.integers({names.chosen}).value});
    const Term weights = x.with(best[0]);
    Values operands{best[1], (names.normalizes ? weights / weights.reduce("Add", {-1}) : weights).value};
    for (int64_t index = 0; Value * rows : graph.add_node(Dispatch{names.experts}, {x.value, best[1]})) {
      const std::string expert = names.expert_prefix + std::to_string(index++) + ".";
      operands.push_back(feed_forward(x.with(rows), expert, names.expert).value);
    }
    const Term mixed = x.with(graph.add(Combine{}, operands));
    if (names.shared_expert.empty()) return mixed;
    StackSpec::FeedForward shared = names.expert;
    shared.width = names.shared_width;
    const Term common = feed_forward(x, names.shared_expert + ".", shared);
    return mixed + linear(x, names.shared_gate, 1, false).call("Sigmoid") * common;
  }

  Modules& modules_;
  const StackSpec& spec_;
  const StackContext& context_;
  int64_t width_ = 0;
  std::string layer_;
  Term rope_;
  Term sliding_rope_;
};

}  // namespace

Term build_stack(Modules& modules, const StackSpec& spec, Term x, const StackContext& context) {
  return StackBuilder(modules, spec, context).build(x);
}

Term padding_bias(Term mask) {
  const Term zero = mask.constant(Tensor(DType::f32, {}));
  const Term visible = mask.cast(DType::boolean).reshape({mask.shape()[0], 1, 1, mask.shape()[1]});
  // Finite, so that a row of nothing but padding gives no NaN.
  return visible.choose(zero, zero.scalar(range_of(DType::f32).first));
}

}  // namespace planish
