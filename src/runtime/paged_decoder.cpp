#include "runtime/paged_decoder.h"

namespace planish {

PagedDecoder::PagedDecoder(std::shared_ptr<const Program> paged, ThreadPool& threads, int64_t pages)
    : executor_(std::move(paged), threads),
      cache_(executor_, pages),
      inputs_(kPagedFirstPages + cache_.layers().size()),
      downloaded_([queue = executor_.queue()](size_t bytes) { return queue->allocate(bytes, Queue::Memory::pinned); },
                  kCacheLine) {}

void PagedDecoder::attend_to(Views encoded) {
  const Program& program = executor_.program();
  inputs_.resize(kPagedFirstPages + cache_.layers().size());
  encoded_on_device_.clear();
  encoded_on_device_.reserve(encoded.size());
  for (TensorView view : encoded) {
    if (program.is_on_device(program.inputs[inputs_.size()])) {
      const Tensor& copy =
          encoded_on_device_.emplace_back(executor_.zeros_for(inputs_.size(), {view.shape.begin(), view.shape.end()}));
      executor_.copy(copy.data(), view.data, view.bytes());
      view.data = copy.data();
    }
    inputs_.push_back(view);
  }
}

void PagedDecoder::describe(std::span<const Extension> extensions) {
  for (std::vector<int64_t>& list : indices_) list.clear();
  auto& [tokens, positions, sequences, lengths, table, rows] = indices_;
  int64_t blocks = 0;
  for (int64_t index = 0; const auto& [sequence, added, wanted] : extensions) {
    cache_.reserve(*sequence, sequence->length() + std::ssize(added));
    blocks = std::max(blocks, std::ssize(sequence->pages));
    for (int64_t offset = 0; offset < std::ssize(added); ++offset) {
      if (offset >= std::ssize(added) - wanted) rows.push_back(std::ssize(tokens));
      tokens.push_back(added[offset]);
      positions.push_back(sequence->length() + offset);
      sequences.push_back(index);
      lengths.push_back(std::max(sequence->planned_length, sequence->length() + std::ssize(added)));
    }
    ++index;
  }
  for (const Extension& extension : extensions) {
    const std::vector<int64_t>& pages = extension.sequence->pages;
    table.insert(table.end(), pages.begin(), pages.end());
    table.resize(table.size() + blocks - pages.size());
  }

  token_shape_[1] = std::ssize(tokens);
  table_shape_ = {std::ssize(extensions), blocks};
  rows_shape_ = {std::ssize(rows)};
  for (size_t input = 0; input < kPagedFirstPages; ++input)
    inputs_[input] = {indices_[input].data(), DType::i64, token_shape_};
  inputs_[kPagedBlockTable].shape = table_shape_;
  inputs_[kPagedWantedRows].shape = rows_shape_;
  for (size_t input = kPagedFirstPages; const Tensor& layer : cache_.layers()) inputs_[input++] = TensorView(layer);
}

Logits PagedDecoder::extend(std::span<const Extension> extensions, Delivery delivery) {
  describe(extensions);
  TensorView logits = executor_.run(inputs_)[0];
  const bool is_on_device = executor_.program().is_on_device(executor_.program().outputs[0]);
  const bool stays = is_on_device && delivery == Delivery::anywhere;
  if (is_on_device && !stays) {
    const void* on_device = std::exchange(logits.data, downloaded_.reserve(logits.bytes()));
    executor_.copy(logits.data, on_device, logits.bytes());
  }
  return {logits.as<float>(), logits.rows(), logits.columns(), stays ? executor_.queue() : nullptr};
}

}  // namespace planish
