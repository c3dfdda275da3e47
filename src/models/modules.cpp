#include "models/modules.h"

#include <cstring>

#include "base/file.h"
#include "ops/layers.h"
#include "ops/quantization.h"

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

bool same_contents(const EncodedTensor& a, const EncodedTensor& b) {
  const auto same_bytes = [](const Tensor& x, const Tensor& y) {
    return x.data() && y.data() && std::memcmp(x.data(), y.data(), x.bytes()) == 0;
  };
  const bool same = a.encoding() == b.encoding() && std::ranges::equal(a.parts(), b.parts(), same_bytes);
  b.release();
  return same;
}

Constant outputs_of(const Constant& whole, int64_t first, int64_t count, Modules::Stored stored) {
  if (stored == Modules::Stored::by_input) return make_constant(transposed_columns(whole->codes(), first, count));
  if (count == whole->shape()[0]) return whole;
  if (whole->shape().size() == 1)
    return whole->reshaped({whole->size(), 1})->row_range(first, count)->reshaped({count});
  return whole->row_range(first, count);
}

}  // namespace

Term Modules::input(const std::string& name, const TensorType& type) { return {&graph_, graph_.add_input(name, type)}; }

Term Modules::constant(const StoredWeight& weight) { return {&graph_, graph_.add_constant(weight.name, weight.data)}; }

Term Modules::parameter(const std::string& name, const std::vector<int64_t>& shape) {
  return constant(checkpoint_.take(name, shape));
}

Term Modules::derived(const std::string& name, const std::vector<int64_t>& shape,
                      const std::function<Tensor(const Tensor&)>& change) {
  const StoredWeight weight = checkpoint_.take(name, shape);
  const bool has_data = weight.data->encoding().is_packed() || weight.data->codes().data() != nullptr;
  return constant({weight.name, make_constant(change(has_data ? weight.data->decoded() : Tensor(DType::f32, shape)))});
}

std::pair<Term, Term> Modules::embedding_and_head(const std::string& embedding_name, const std::string& head_name,
                                                  const std::vector<int64_t>& shape, bool tied) {
  const bool head_only = tied && checkpoint_.has(head_name) && !checkpoint_.has(embedding_name);
  const StoredWeight table = checkpoint_.take(head_only ? head_name : embedding_name, shape);
  const Term embedding = constant(table);
  if (tied && !checkpoint_.has(head_name)) return {embedding, embedding};
  const StoredWeight head = checkpoint_.take(head_name, shape);
  return {embedding, tied && same_contents(*table.data, *head.data) ? embedding : constant(head)};
}

Term Modules::norm(Term x, const std::string& module, const NormSpec& spec) {
  const auto raised = [&](const Tensor& stored) {
    Tensor gain = TensorView(stored).copy();
    for (float& number : gain.values<float>()) number += spec.gain_offset;
    return gain;
  };
  const std::string name = module + ".weight";
  const Term gain = spec.gain_offset == 0 ? parameter(name, {x.width()}) : derived(name, {x.width()}, raised);
  if (!spec.centres) return named(x.apply(RmsNorm{spec.epsilon}, gain), module);
  return named(x.apply(LayerNorm{spec.epsilon}, gain, parameter(module + ".bias", {x.width()})), module);
}

Term Modules::prepared(Term x, const LinearInput& steps) {
  if (steps == LinearInput{}) return x;
  for (auto [known, end] = prepared_.equal_range(x.value); known != end; ++known)
    if (known->second.first == steps) return known->second.second;
  Term result = x;
  if (!steps.encoding.is_plain()) {
    const Term scale = steps.scale > 0 ? x.scalar(steps.scale) : Term{};
    result = x.apply(Encode{steps.encoding}, scale, steps.zero_point != 0 ? x.scalar(steps.zero_point) : Term{});
  }
  if (!steps.order.empty()) result = result.take(-1, x.integers(steps.order));
  prepared_.insert({x.value, {steps, result}});
  return result;
}

Terms Modules::split_linear(Term x, const std::string& module, const std::vector<Part>& parts, bool has_bias,
                            Stored stored) {
  int64_t outputs = 0;
  for (const Part& part : parts) outputs += part.outputs;
  // Packed codes have a row for each output, whatever the float module had.
  const auto found = checkpoint_.weights().find(module + ".weight");
  if (found != checkpoint_.weights().end() && found->second.data->encoding().is_packed()) stored = Stored::by_output;
  const StoredWeight weight =
      checkpoint_.take_with_input(module + ".weight", stored == Stored::by_input ? std::vector{x.width(), outputs}
                                                                                 : std::vector{outputs, x.width()});
  const StoredWeight bias = has_bias ? checkpoint_.take(module + ".bias", {outputs}) : StoredWeight{};
  x = prepared(x, weight.input);
  Terms results;
  int64_t first = 0;
  for (const auto& [suffix, count] : parts) {
    const Term rows = constant({weight.name + suffix, outputs_of(weight.data, first, count, stored)});
    const Term offsets =
        has_bias ? constant({bias.name + suffix, outputs_of(bias.data, first, count, Stored::by_output)}) : Term{};
    results.push_back(named(x.apply(Linear{}, rows, offsets), module + suffix));
    first += count;
  }
  return results;
}

}  // namespace planish
