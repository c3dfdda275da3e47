#pragma once

#include <functional>
#include <memory>
#include <span>

#include "serve/inbox.h"
#include "serve/metrics.h"
#include "text/tokenizer.h"

namespace planish::serve {

/// Hears of the embeddings of one request, on the embedder's thread.
class EmbeddingListener {
 public:
  virtual ~EmbeddingListener() = default;
  virtual bool has_left() const = 0;
  virtual void hear(size_t index, std::vector<float> embedding) = 0;
  virtual void fail(const std::exception& error) = 0;
};

/// Runs the oldest text together with others of about its length, from any request.
class Embedder {
 public:
  using Embed = std::function<std::vector<std::vector<float>>(std::span<const EncodedText>)>;
  struct Job {
    EncodedText text;
    std::shared_ptr<EmbeddingListener> listener;
    size_t index = 0;
  };

  Embedder(Embed embed, int64_t batch, bool survives_errors, Metrics& metrics)
      : embed_(std::move(embed)), batch_(batch), survives_errors_(survives_errors), metrics_(metrics) {}

  /// Any thread may call these two.
  void submit(std::vector<Job> jobs) { inbox_.add(std::move(jobs)); }
  void stop() { inbox_.close(); }
  /// Until stop().
  void run();

 private:
  std::vector<Job> take_batch();
  void step(std::vector<Job> batch);

  Embed embed_;
  int64_t batch_;
  bool survives_errors_;
  Metrics& metrics_;
  Inbox<Job> inbox_;
  std::deque<Job> waiting_;
};

}  // namespace planish::serve
