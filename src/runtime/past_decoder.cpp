#include "runtime/past_decoder.h"

#include "ops/indexing.h"

namespace planish {
namespace {

// `empty` has the shape but for the length.
Tensor past_of(std::span<const Decoder::Extension> batch, size_t output, const Tensor& empty) {
  const Sequence& first = *batch[0].sequence;
  std::vector<int64_t> shape = empty.shape();
  shape[2] = first.length();
  bool is_whole = (*first.present)[output].shape() == shape;
  for (int64_t row = 0; const Decoder::Extension& one : batch)
    is_whole &= one.sequence->present == first.present && one.sequence->row == row++;
  if (is_whole) return (*first.present)[output];

  Tensor past(empty.dtype(), shape);
  const int64_t heads = shape[1];
  const int64_t run = shape[2] * shape[3];
  for (int64_t done = 0; const Decoder::Extension& one : batch) {
    const Tensor& present = (*one.sequence->present)[output];
    for (int64_t head = 0; head < heads; ++head, done += run)
      copy_elements(TensorView(present), (one.sequence->row * heads + head) * present.shape()[2] * shape[3],
                    TensorView(past), done, run);
  }
  return past;
}

void require_result(const Tensor& result, DType dtype, const std::vector<int64_t>& shape) {
  if (result.dtype() != dtype || result.shape() != shape)
    fail("the model gave {}{} where generation needs {}{}. Run it on tensors with --input.", name_of(result.dtype()),
         shape_text(result.shape()), name_of(dtype), shape_text(shape));
}

}  // namespace

double PastDecoder::bytes_per_token() const {
  double bytes = 0;
  for (const PastInterface::Layer& layer : ports_.layers) {
    const TensorType& type = ports_.types[layer.past];
    bytes += 2.0 * static_cast<double>(size_of(type.dtype) * *(type.shape[1] * type.shape[3]).known());
  }
  return bytes;
}

void PastDecoder::truncate(Sequence& sequence, int64_t length) {
  ledger_.truncate(sequence, length);
  if (sequence.tokens.empty()) sequence.present.reset();
}

void PastDecoder::copy_prefix(const Sequence& from, Sequence& to, int64_t length) {
  ledger_.copy(from, to, length, 0);
  to.present = from.present;
  to.row = from.row;
}

Logits PastDecoder::extend(std::span<const Extension> extensions, Delivery) {
  logits_.clear();
  while (!extensions.empty()) {
    const auto differs = [&first = extensions[0]](const Extension& other) {
      return other.sequence->length() != first.sequence->length() || other.tokens.size() != first.tokens.size() ||
             other.wanted != first.wanted;
    };
    const size_t count = std::ranges::find_if(extensions, differs) - extensions.begin();
    extend_together(extensions.first(count));
    extensions = extensions.subspan(count);
  }
  return {logits_.data(), std::ssize(logits_) / vocabulary(), vocabulary()};
}

void PastDecoder::extend_together(std::span<const Extension> batch) {
  const int64_t before = batch[0].sequence->length();
  const int64_t length = std::ssize(batch[0].tokens);
  if (length == 0) return;
  const int64_t wanted = std::min(batch[0].wanted, length);
  const int64_t rows = ports_.wanted_rows ? std::max<int64_t>(wanted, 1) : length;
  const Tensor ids(DType::i64, {std::ssize(batch), length});
  for (int64_t* next = ids.values<int64_t>().data(); const Extension& one : batch)
    next = std::ranges::copy(one.tokens, next).out;

  std::vector<Tensor> inputs = ports_.inputs_for(ids, before, rows);
  for (const auto& [past, present] : ports_.layers)
    if (before) inputs[past] = past_of(batch, present, inputs[past]);
  std::vector<TensorView> views = views_of(inputs);
  for (size_t index = 0; index < ports_.encoded.size(); ++index) views[ports_.encoded[index]] = encoded_.at(index);
  const auto results = std::make_shared<std::vector<Tensor>>(runner_->run_and_keep(views));

  const Tensor logits = converted(std::exchange(results->front(), {}), DType::f32);
  require_result(logits, DType::f32, {std::ssize(batch), rows, vocabulary()});
  for (const auto& [past, present] : ports_.layers) {
    std::vector<int64_t> shape = inputs[past].shape();
    shape[2] += length;
    require_result((*results)[present], inputs[past].dtype(), shape);
  }
  for (int64_t row = 0; const Extension& one : batch) {
    ledger_.reserve(*one.sequence, before + length);
    one.sequence->present = results;
    one.sequence->row = row++;
    const float* end = logits.values<float>().data() + row * rows * vocabulary();
    logits_.insert(logits_.end(), end - wanted * vocabulary(), end);
  }
}

}  // namespace planish
