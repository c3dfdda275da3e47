#include "api/embed_texts.h"

#include "calib/sample_files.h"
#include "eval/embedding.h"
#include "ops/indexing.h"

namespace planish {
namespace {

bool takes_padded_batches(const Graph& model) {
  return std::ranges::count(model.inputs(), "attention_mask", &Value::name) &&
         std::ranges::all_of(model.inputs(), [](const Value* input) {
           return input->shape().size() == 2 && !input->shape()[0].known();
         });
}

NamedTensors padded_batch(const Graph& model, std::span<const EncodedText> texts) {
  std::vector<Batch> rows;
  for (const EncodedText& text : texts) rows.push_back(token_batch(text, model));
  NamedTensors batch;
  for (const auto& [name, first] : rows[0]) {
    int64_t longest = 0;
    for (const Batch& row : rows) longest = std::max(longest, row.at(name).size());
    const Tensor& all = batch[name] = Tensor(first.dtype(), {std::ssize(rows), longest});
    std::fill_n(static_cast<std::byte*>(all.data()), all.bytes(), std::byte{0});
    for (int64_t index = 0; const Batch& row : rows)
      copy_elements(TensorView(row.at(name)), 0, TensorView(all), longest * index++, row.at(name).size());
  }
  return batch;
}

NamedTensors row_of(const NamedTensors& outputs, int64_t row, int64_t rows) {
  NamedTensors own;
  for (const auto& [name, all] : outputs) {
    std::vector<int64_t> shape = all.shape();
    if (shape.empty() || std::exchange(shape[0], 1) != rows) continue;
    const Tensor& one = own[name] = Tensor(all.dtype(), shape);
    copy_elements(TensorView(all), row * one.size(), TensorView(one), 0, one.size());
  }
  return own;
}

}  // namespace

std::vector<std::vector<float>> embed_texts(const Graph& model, std::span<const EncodedText> texts,
                                            const RunNamed& run) {
  const size_t together = takes_padded_batches(model) ? texts.size() : 1;
  std::vector<std::vector<float>> embeddings;
  for (; !texts.empty(); texts = texts.subspan(together)) {
    const NamedTensors outputs = run(padded_batch(model, texts.first(together)));
    for (int64_t row = 0; const EncodedText& text : texts.first(together))
      embeddings.push_back(
          text_embedding(row_of(outputs, row++, static_cast<int64_t>(together)), std::ssize(text.ids)));
  }
  return embeddings;
}

}  // namespace planish
