#include "convert/described_decoder.h"

#include <unordered_map>

#include "base/json.h"
#include "base/strings.h"
#include "models/families.h"
#include "ops/layers.h"
#include "ops/quantization.h"

namespace planish {
namespace {

const Value* before_rounding(const Value* value) {
  while (value && value->producer && value->producer->op.as<Encode>()) value = value->producer->inputs[0];
  return value;
}

std::string extra_node_text(const Value* found) {
  if (!found || !found->producer) return "another graph than its family's";
  return fmt::format("a {} node where its family has none", found->producer->op.name());
}

}  // namespace

DescribedDecoder::DescribedDecoder(const Bundle& source, std::string format)
    : name_(source.name), format_(std::move(format)) {
  const std::string& family = source.facts.architecture;
  if (!is_decoder_family(family) || !source.onnx.file.empty())
    fail(
        "{} is {}, and planish writes {} only from the checkpoints of its native language models. Write a .planish "
        "or .onnx file.",
        name_, source.onnx.file.empty() && !family.empty() ? fmt::format("a {} model", printable(family)) : "a graph",
        format_);
  if (source.facts.config.empty())
    fail("{} does not record the config.json that {} needs. Start from its checkpoint.", name_, format_);
  const std::string origin = "the config in " + name_;
  const Config config = Config::of(parse_json(source.facts.config, origin), origin);
  if (config.text("model_type", "") != family) config.refuse("model_type", "the model is of another family");
  spec_ = describe_decoder(config);

  DecoderSpec fullest = spec_;
  fullest.tied_head = false;
  fullest.stack.attention.qkv_bias = fullest.stack.attention.output_bias = fullest.stack.feed_forward.bias = true;
  Checkpoint shapes = Checkpoint::of_shapes_only();
  pattern_ = std::make_shared<const Graph>(build_decoder(fullest, shapes));
}

// Follows both graphs back from their outputs, so that names and the order of nodes do not matter.
DecoderWeights DescribedDecoder::weights_of(const Graph& graph) const {
  if (graph.outputs().size() != 1) refuse("other outputs than logits");
  std::unordered_map<const Value*, const Value*> matches;
  std::vector<std::pair<const Value*, const Value*>> pending{{pattern_->outputs()[0].value, graph.outputs()[0].value}};
  while (!pending.empty()) {
    const Value* wanted = pending.back().first;
    const Value* found = before_rounding(pending.back().second);
    pending.pop_back();
    if (!wanted && !found) continue;
    const auto require = [&](bool fits) {
      if (!fits) refuse_rounding(extra_node_text(found), true);
    };
    require(wanted && found && !wanted->producer == !found->producer && !wanted->constant == !found->constant);
    require(!wanted->constant || (wanted->shape() == found->shape() && wanted->type.dtype == found->type.dtype));
    const auto [match, is_new] = matches.emplace(wanted, found);
    require(match->second == found || (wanted->constant && wanted->name.empty()));
    if (!is_new || !wanted->producer) continue;
    const Node& node = *found->producer;
    require(node.op.name() == wanted->producer->op.name() && node.inputs.size() == wanted->producer->inputs.size());
    for (size_t index = 0; index < node.inputs.size(); ++index)
      if (node.inputs[index] || !node.op.as<Linear>())
        pending.emplace_back(wanted->producer->inputs[index], node.inputs[index]);
  }
  DecoderWeights weights;
  for (const Value* constant : pattern_->constants())
    if (!constant->name.empty() && matches.contains(constant))
      weights[constant->name.substr(0, constant->name.find(':'))].push_back(matches[constant]);
  return weights;
}

void DescribedDecoder::refuse(std::string_view what) const {
  fail("{} cannot be written as {}: it has {}. Write a .planish file.", name_, format_, what);
}

void DescribedDecoder::refuse_rounding(std::string_view what, bool has_other_nodes) const {
  throw RoundedOtherwise(fmt::format("{} cannot be written as {}: it has {}.", name_, format_, what), has_other_nodes);
}

void for_each_band(const EncodedTensor& weight, const std::function<int64_t(int64_t)>& source_row,
                   const std::function<void(const EncodedTensor&)>& visit) {
  constexpr int64_t kWeightsInBand = 1 << 21;
  const EncodedTensor matrix =
      weight.shape().size() == 1 ? EncodedTensor(weight.decoded().reshaped({weight.size(), 1})) : weight;
  const int64_t height = ceil_div(kWeightsInBand, matrix.columns());
  for (int64_t first = 0; first < matrix.rows(); first += height) {
    std::vector<int64_t> rows(std::min(height, matrix.rows() - first));
    for (int64_t place = first; int64_t& row : rows) row = source_row(place++);
    visit(matrix.picked_rows(std::move(rows))->stored());
    weight.release();
  }
}

}  // namespace planish
