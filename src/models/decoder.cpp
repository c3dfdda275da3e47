#include "models/decoder.h"

#include <cstring>

#include "ops/builder.h"
#include "ops/layers.h"

namespace planish {
namespace {

// `count` columns of a matrix, as rows.
Tensor transposed_columns(const Tensor& matrix, int64_t first, int64_t count) {
  const int64_t rows = matrix.shape()[0];
  if (!matrix.data()) return {matrix.dtype(), {count, rows}, nullptr, nullptr};
  const Tensor result(matrix.dtype(), {count, rows});
  const auto copy = [&]<class Bits>(Bits) {
    constexpr int64_t kBand = 16;
    const Bits* from = matrix.values<Bits>().data() + first;
    Bits* to = result.values<Bits>().data();
    for (int64_t band = 0, stride = matrix.shape()[1]; band < rows; band += kBand)
      for (int64_t column = 0; column < count; ++column)
        for (int64_t row = band; row < std::min(rows, band + kBand); ++row)
          to[column * rows + row] = from[row * stride + column];
  };
  if (matrix.dtype() == DType::f32)
    copy(uint32_t{});
  else
    copy(uint16_t{});
  release_mapped(matrix.data(), matrix.bytes());
  return result;
}

Tensor leading_slice(const Tensor& tensor, int64_t first, int64_t count) {
  std::vector<int64_t> shape = tensor.shape();
  const size_t offset = tensor.bytes() / shape[0] * first;
  shape[0] = count;
  std::byte* start = tensor.data() ? static_cast<std::byte*>(tensor.data()) + offset : nullptr;
  return {tensor.dtype(), shape, start, std::make_shared<Tensor>(tensor)};
}

bool same_contents(const Tensor& a, const Tensor& b) {
  const bool same = a.dtype() == b.dtype() && std::memcmp(a.data(), b.data(), a.bytes()) == 0;
  release_mapped(b.data(), b.bytes());
  return same;
}

class DecoderBuilder {
 public:
  DecoderBuilder(const DecoderSpec& spec, Checkpoint& checkpoint) : spec_(spec), checkpoint_(checkpoint) {}

  Graph build() {
    const Term tokens{&graph_,
                      graph_.add_input("input_ids", {DType::i64, {Dim::symbol("batch"), Dim::symbol("length")}})};
    const Term positions = tokens.apply(Positions{});
    if (const auto& rope = spec_.attention.rope) {
      const Tensor frequencies = make_tensor(DType::f32, {std::ssize(rope->frequencies)}, rope->frequencies);
      rope_table_ = named(positions.apply(RopeTable{rope->scale}, constant({"rope.frequencies", frequencies})), "rope");
    }

    const auto [embedding, head] = embedding_and_head();
    Term x = named(embedding.apply(Gather{}, tokens), spec_.embedding);
    if (!spec_.position_embedding.empty()) {
      const Term table = constant(checkpoint_.take(spec_.position_embedding + ".weight", {spec_.context, spec_.width}));
      x = x + named(table.apply(Gather{}, positions), spec_.position_embedding);
    }
    for (size_t index = 0; index < spec_.attention.layers.size(); ++index) {
      const std::string layer = spec_.layer_prefix + std::to_string(index);
      x = x + self_attention(x, layer + ".", spec_.attention.layers[index]);
      x = named(x + feed_forward(x, layer + "."), layer);
    }
    graph_.add_output("logits", named(norm(x, spec_.final_norm).apply(Linear{}, head), "logits").value);
    checkpoint_.finish(spec_.layer_prefix);
    return std::move(graph_);
  }

 private:
  struct Part {
    std::string suffix;
    int64_t outputs;
  };

  static Term named(Term term, std::string name) {
    term.value->name = std::move(name);
    return term;
  }

  Term constant(const NamedTensor& source) {
    return {&graph_, graph_.add_constant(source.name, make_constant(source.tensor))};
  }

  // As in transformers, a tied table may be stored under either name, and two that differ are not tied.
  std::pair<Term, Term> embedding_and_head() {
    const std::vector<int64_t> shape{spec_.vocabulary, spec_.width};
    const std::string head_name = "lm_head.weight";
    const std::string embedding_name = spec_.embedding + ".weight";
    const bool head_only = spec_.tied_head && checkpoint_.has(head_name) && !checkpoint_.has(embedding_name);
    const NamedTensor table = checkpoint_.take(head_only ? head_name : embedding_name, shape);
    const Term embedding = constant(table);
    if (spec_.tied_head && !checkpoint_.has(head_name)) return {embedding, embedding};
    const NamedTensor head = checkpoint_.take(head_name, shape);
    return {embedding, spec_.tied_head && same_contents(table.tensor, head.tensor) ? embedding : constant(head)};
  }

  Term norm(Term x, const std::string& module) {
    const Term gain = constant(checkpoint_.take(module + ".weight", {x.width()}));
    if (!spec_.norm.centres) return named(x.apply(RmsNorm{spec_.norm.epsilon}, gain), module);
    return named(
        x.apply(LayerNorm{spec_.norm.epsilon}, gain, constant(checkpoint_.take(module + ".bias", {x.width()}))),
        module);
  }

  // One stored module as a Linear for each part, so that each can have an encoding of its own.
  std::vector<Term> split_linear(Term x, const std::string& module, const std::vector<Part>& parts, bool has_bias) {
    int64_t outputs = 0;
    for (const Part& part : parts) outputs += part.outputs;
    const NamedTensor weight =
        checkpoint_.take(module + ".weight",
                         spec_.transposed_weights ? std::vector{x.width(), outputs} : std::vector{outputs, x.width()});
    const NamedTensor bias = has_bias ? checkpoint_.take(module + ".bias", {outputs}) : NamedTensor{};
    std::vector<Term> results;
    int64_t first = 0;
    for (const auto& [suffix, count] : parts) {
      const Tensor rows = (spec_.transposed_weights ? transposed_columns : leading_slice)(weight.tensor, first, count);
      const Term offsets = has_bias ? constant({bias.name + suffix, leading_slice(bias.tensor, first, count)}) : Term{};
      results.push_back(named(x.apply(Linear{}, constant({weight.name + suffix, rows}), offsets), module + suffix));
      first += count;
    }
    return results;
  }

  Term linear(Term x, const std::string& module, int64_t outputs, bool has_bias) {
    return split_linear(x, module, {{"", outputs}}, has_bias)[0];
  }

  Term positioned(Term x, const std::string& layer, const std::string& head_norm) {
    if (!head_norm.empty()) {
      const int64_t size = spec_.attention.head_size;
      x = norm(x.reshape({x.shape()[0], x.shape()[1], x.width() / size, size}), layer + head_norm).reshape(x.shape());
    }
    return rope_table_ ? x.apply(Rope{}, *rope_table_) : x;
  }

  Term self_attention(Term input, const std::string& layer, const AttentionSpec& attention) {
    const DecoderSpec::SelfAttention& names = spec_.attention;
    const Term x = norm(input, layer + names.norm);
    const int64_t query_width = attention.heads * names.head_size;
    const int64_t kv_width = attention.kv_heads * names.head_size;
    const std::vector<Term> qkv =
        names.joined_qkv.empty()
            ? std::vector{linear(x, layer + names.query, query_width, names.qkv_bias),
                          linear(x, layer + names.key, kv_width, names.qkv_bias),
                          linear(x, layer + names.value, kv_width, names.qkv_bias)}
            : split_linear(x, layer + names.joined_qkv, {{":q", query_width}, {":k", kv_width}, {":v", kv_width}},
                           names.qkv_bias);
    const Term q = positioned(qkv[0], layer, names.query_norm);
    const Term k = positioned(qkv[1], layer, names.key_norm);
    return linear(q.apply(Attention{attention}, k, qkv[2]), layer + names.output, spec_.width, names.output_bias);
  }

  Term feed_forward(Term input, const std::string& layer) {
    const DecoderSpec::FeedForward& names = spec_.feed_forward;
    const Term x = norm(input, layer + names.norm);
    const auto widened = [&](const std::string& module) { return linear(x, layer + module, names.width, names.bias); };
    Term hidden = widened(names.gate.empty() ? names.up : names.gate).apply(Activation{names.activation});
    if (!names.gate.empty()) hidden = hidden * widened(names.up);
    return linear(hidden, layer + names.down, spec_.width, names.bias);
  }

  const DecoderSpec& spec_;
  Checkpoint& checkpoint_;
  Graph graph_;
  std::optional<Term> rope_table_;
};

}  // namespace

Graph build_decoder(const DecoderSpec& spec, Checkpoint& checkpoint) {
  return DecoderBuilder(spec, checkpoint).build();
}

}  // namespace planish
