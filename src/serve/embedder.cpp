#include "serve/embedder.h"

#include <algorithm>

namespace planish::serve {

std::vector<Embedder::Job> Embedder::take_batch() {
  constexpr int64_t kTokensInBatch = 2048;
  constexpr size_t kFurthestLook = 512;
  std::vector<Job> batch;
  const int64_t length = std::ssize(waiting_.front().text.ids);
  const int64_t most = std::clamp<int64_t>(kTokensInBatch / length, 1, batch_);
  for (size_t index = 0; index < std::min(waiting_.size(), kFurthestLook) && std::ssize(batch) < most;) {
    if (std::abs(std::ssize(waiting_[index].text.ids) - length) > 2 + length / 8) {
      ++index;
      continue;
    }
    batch.push_back(std::move(waiting_[index]));
    waiting_.erase(waiting_.begin() + static_cast<ptrdiff_t>(index));
  }
  return batch;
}

void Embedder::step(std::vector<Job> batch) try {
  std::vector<EncodedText> texts;
  for (Job& job : batch) metrics_.prompt_tokens += std::ssize(texts.emplace_back(std::move(job.text)).ids);
  metrics_.running = std::ssize(batch);
  metrics_.waiting = std::ssize(waiting_);
  ++metrics_.steps;
  std::vector<std::vector<float>> embeddings = embed_(texts);
  for (size_t index = 0; const Job& job : batch) job.listener->hear(job.index, std::move(embeddings[index++]));
} catch (const std::exception& error) {
  if (!survives_errors_) throw;
  for (const Job& job : batch) job.listener->fail(error);
}

void Embedder::run() {
  while (inbox_.empty_into(waiting_, waiting_.empty())) {
    std::erase_if(waiting_, [](const Job& job) { return job.listener->has_left(); });
    if (!waiting_.empty()) step(take_batch());
    metrics_.running = 0;
    metrics_.waiting = std::ssize(waiting_);
  }
}

}  // namespace planish::serve
