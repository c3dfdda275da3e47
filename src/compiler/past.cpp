#include "compiler/past.h"

namespace planish {
namespace {

constexpr std::string_view kPastPrefix = "past_key_values.";

// False for one that generation cannot supply.
bool place_input(const Graph& graph, size_t place, PastInterface& ports) {
  const std::string& name = graph.inputs()[place]->name;
  const TensorType& type = graph.inputs()[place]->type;
  if (name.starts_with(kPastPrefix)) {
    const auto present =
        std::ranges::find(graph.outputs(), "present." + name.substr(kPastPrefix.size()), &Output::name);
    ports.layers.push_back({place, static_cast<size_t>(present - graph.outputs().begin())});
    return present != graph.outputs().end() && type.rank() == 4 && type.shape[1].known() && !type.shape[2].known() &&
           type.shape[3].known();
  }
  if (name.starts_with(kEncodedPrefix)) {
    ports.encoded.push_back(place);
    return true;
  }
  if (name == kWantedRows) {
    ports.wanted_rows = place;
    return type.rank() == 1;
  }
  if (name == "attention_mask")
    ports.mask = place;
  else if (name == "position_ids")
    ports.positions = place;
  else if (name == "input_ids" || name == "decoder_input_ids")
    ports.tokens = place;
  else
    return false;
  return type.rank() == 2 && !type.shape[1].known();
}

}  // namespace

std::optional<PastInterface> PastInterface::of(const Graph& graph) {
  PastInterface ports{.tokens = graph.inputs().size()};
  for (const Value* input : graph.inputs()) {
    if (!place_input(graph, ports.types.size(), ports)) return std::nullopt;
    ports.types.push_back(input->type);
  }
  if (ports.layers.empty() || ports.tokens == graph.inputs().size()) return std::nullopt;
  const TensorType& logits = graph.outputs()[0].value->type;
  if (!is_float(logits.dtype) || logits.rank() != 3 || logits.shape[2].known() < 1) return std::nullopt;
  ports.vocabulary = *logits.shape[2].known();
  return ports;
}

std::vector<Tensor> PastInterface::inputs_for(const Tensor& ids, int64_t before, int64_t wanted) const {
  const int64_t batch = ids.shape().at(0);
  const int64_t length = ids.shape().at(1);
  std::vector<Tensor> inputs(types.size());
  const auto fill = [&](std::optional<size_t> place, const std::vector<int64_t>& shape, int64_t first, int64_t step) {
    if (!place) return;
    const Tensor numbers(DType::i64, shape);
    for (int64_t index = 0; int64_t& number : numbers.values<int64_t>()) number = first + index++ % shape.back() * step;
    inputs[*place] = converted(numbers, types[*place].dtype);
  };
  inputs[tokens] = converted(ids, types[tokens].dtype);
  fill(mask, {batch, before + length}, 1, 0);
  fill(positions, {batch, length}, before, 1);
  fill(wanted_rows, {wanted}, length - wanted, 1);
  for (const Layer& layer : layers) {
    const TensorType& type = types[layer.past];
    inputs[layer.past] = Tensor(type.dtype, {batch, *type.shape[1].known(), 0, *type.shape[3].known()});
  }
  return inputs;
}

}  // namespace planish
