#include "runtime/decoder.h"

namespace planish {

Decoder::Decoder(std::shared_ptr<const Program> paged, ThreadPool& threads, int64_t pages)
    : executor_(std::move(paged), threads), cache_(executor_.program(), pages), inputs_(kPagedFirstPages) {
  for (const Tensor& layer : cache_.layers()) inputs_.emplace_back(layer);
}

void Decoder::attend_to(Views encoded) {
  inputs_.resize(kPagedFirstPages + cache_.layers().size());
  inputs_.insert(inputs_.end(), encoded.begin(), encoded.end());
}

void Decoder::describe(std::span<const Extension> extensions) {
  for (std::vector<int64_t>& list : indices_) list.clear();
  auto& [tokens, positions, sequences, lengths, table, rows] = indices_;
  int64_t blocks = 0;
  for (int64_t index = 0; const auto& [sequence, added, wanted] : extensions) {
    check_token_ids(added, vocabulary());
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
}

Logits Decoder::step(std::span<const Extension> extensions) {
  describe(extensions);
  const TensorView logits = executor_.run(inputs_)[0];
  for (const auto& [sequence, added, wanted] : extensions)
    sequence->tokens.insert(sequence->tokens.end(), added.begin(), added.end());
  return {logits.as<float>(), logits.rows(), logits.columns()};
}

Logits Decoder::feed(Sequence& sequence, std::span<const TokenId> tokens, bool want_logits) {
  for (; tokens.size() > kPromptChunk; tokens = tokens.subspan(kPromptChunk))
    step({&sequence, tokens.first(kPromptChunk), 0});
  return step({&sequence, tokens, want_logits ? 1 : 0});
}

}  // namespace planish
