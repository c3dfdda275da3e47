#include "quant/tuning_cuts.h"

#include <set>

#include "base/plain_text.h"
#include "compiler/paging.h"
#include "compiler/past.h"
#include "ops/selection.h"

namespace planish {
namespace {

bool predicts_tokens(const Graph& model) {
  return is_language_model(model) || is_encoder_decoder(model) || PastInterface::of(model);
}

// The two models need not pick equally many boxes.
bool counts_by_value(const Node& node) { return node.op.as<NonZero>() || node.op.as<NonMaxSuppression>(); }

}  // namespace

TuningCuts::TuningCuts(const Graph& model)
    : model_(model), loss_(predicts_tokens(model) ? TuningLoss::divergence : TuningLoss::relative_error) {
  std::set<const Value*> cuts;
  const std::vector<Block> blocks = find_blocks(model);
  for (const Block& block : blocks)  // a quantized table's rows are still to be turned back
    if (block.input && !block.input->producer->op.as<Gather>()) cuts.insert(block.input);
  if (blocks.empty()) return;

  blocks_.emplace_back();
  std::set<const Value*> in_last_block;
  for (const Node& node : model.nodes()) {
    if (const Value* weight = weight_of(node); weight && !node.op.as<Gather>())
      blocks_.back().weights += weight->constant->size();
    for (Value* result : node.outputs) {
      if (result->type.dtype != DType::f32) continue;
      if (!node.op.traits().is_view) blocks_.back().results.push_back(result->shape());
      if (cuts.contains(result)) {
        blocks_.push_back({result});
        in_last_block.clear();
      }
      in_last_block.insert(result);
    }
  }

  const bool may_differ_in_size = std::ranges::any_of(model.nodes(), counts_by_value);
  for (const Output& output :
       std::span(model.outputs()).first(loss_ == TuningLoss::divergence ? 1 : model.outputs().size()))
    if (in_last_block.contains(output.value) && !(may_differ_in_size && has_unknown(output.value->shape())))
      outputs_.push_back(output);
  if (outputs_.empty()) blocks_.clear();
}

Graph TuningCuts::graph(size_t first, size_t end) const {
  return model_.slice(first ? Values{blocks_[first].input} : Values{},
                      end == blocks() ? outputs_ : std::vector<Output>{{"cut", blocks_[end].input}});
}

bool TuningCuts::matches(const TuningCuts& other, bool by_block) const {
  const auto same_length = [](const Dim& a, const Dim& b) { return a == b || a.has_unknown() || b.has_unknown(); };
  const auto same_block = [&](const Entry& a, const Entry& b) {
    return a.weights == b.weights && (!a.input || std::ranges::equal(a.input->shape(), b.input->shape(), same_length));
  };
  return outputs_.size() == other.outputs_.size() &&
         (!by_block || std::ranges::equal(blocks_, other.blocks_, same_block));
}

void TuningCuts::warn_of_weights_left_out(std::string_view work) const {
  const std::unordered_set<const Node*> needed = nodes_behind(model_.outputs());
  const std::unordered_set<const Node*> compared = nodes_behind(outputs_);
  const auto is_compared = [&](const Node* user) { return compared.contains(user); };
  Values left_out;
  for (const Node& node : model_.nodes())
    if (Value* weight = weight_of(node); weight && needed.contains(&node) &&
                                         std::ranges::none_of(weight->users, is_compared) &&
                                         !std::ranges::count(left_out, weight))
      left_out.push_back(weight);
  if (left_out.empty()) return;
  warn(fmt::format("{} compares only the outputs of the model's last block, and so leaves out {}, such as {}", work,
                   counted(left_out.size(), "weight"), left_out[0]->name));
}

// A size that only a run finds counts as the largest of the inputs' own.
uint64_t TuningCuts::bytes_of(const Shape& shape, const Sample& sample) const {
  std::map<std::string, int64_t> sizes;
  int64_t largest = 1;
  for (size_t input = 0; input < sample.size(); ++input) {
    for (size_t axis = 0; const Dim& dim : model_.inputs()[input]->shape()) {
      const int64_t length = sample[input].shape().at(axis++);
      if (dim.as_symbol()) largest = std::max(largest, sizes[*dim.as_symbol()] = length);
    }
  }
  double count = 1;
  for (const Dim& dim : shape) {
    double length = 0;
    for (const auto& [symbols, factor] : dim.terms()) {
      auto term = static_cast<double>(factor);
      for (const std::string& symbol : symbols)
        term *= static_cast<double>(sizes.contains(symbol) ? sizes.at(symbol) : largest);
      length += term;
    }
    count *= length;
  }
  return static_cast<uint64_t>(std::clamp<double>(count, 0, kMaxElements)) * sizeof(float);
}

uint64_t TuningCuts::cut_bytes(const Sample& sample) const {
  uint64_t largest = 0;
  for (const Entry& block : blocks_)
    if (block.input) largest = std::max(largest, bytes_of(block.input->shape(), sample));
  return largest;
}

uint64_t TuningCuts::activation_bytes(size_t block, const Sample& sample) const {
  uint64_t bytes = 0;
  for (const Shape& shape : blocks_[block].results) bytes += bytes_of(shape, sample);
  // Beside the logits lie their target, the shares of both, and gradients.
  constexpr uint64_t kCopiesOfOutputs = 5;
  for (const Output& output : outputs_)
    if (block + 1 == blocks()) bytes += kCopiesOfOutputs * bytes_of(output.value->shape(), sample);
  return bytes;
}

std::vector<size_t> TuningCuts::ends_within(uint64_t bytes, const Sample& sample) const {
  std::vector<size_t> ends;
  uint64_t kept = 0;
  for (size_t block = 0; block < blocks(); ++block) {
    const uint64_t more = activation_bytes(block, sample);
    if (ends.empty() || kept + more > bytes) {
      ends.emplace_back();
      kept = 0;
    }
    ends.back() = block + 1;
    kept += more;
  }
  return ends;
}

}  // namespace planish
