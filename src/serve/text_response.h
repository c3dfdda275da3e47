#pragma once

#include "serve/http_server.h"
#include "serve/scheduler.h"
#include "serve/text_request.h"

namespace planish::serve {

/// Writes the answer to a TextRequest, whole or as a stream. A streamed choice is the whole one in pieces.
class TextResponse final : public Listener {
 public:
  TextResponse(TextRequest request, const Tokenizer& tokenizer, const std::string& model,
               std::shared_ptr<Exchange> exchange);

  const TextRequest& request() const { return request_; }

  bool has_left() const override { return exchange_->is_over(); }
  void hear(size_t index, const Completion& completion, int64_t cached) override;
  void fail(const std::exception& error) override { exchange_->refuse(ApiError::from(error, 500)); }

 private:
  /// How much of a choice has been written.
  struct Written {
    bool has_begun = false;
    size_t bytes = 0;
    int64_t tokens = 0;
    int64_t characters = 0;
  };

  const TextRequest::Prompt& prompt_of(size_t index) const { return request_.prompts[index / request_.choices]; }
  OrderedJson chat_scores(const Completion& completion, int64_t first) const;
  OrderedJson completion_scores(size_t index, const Completion& completion);
  OrderedJson chat_piece(size_t index, const Completion& completion);
  OrderedJson completion_piece(size_t index, const Completion& completion);
  std::string envelope(std::span<const std::string> choices, bool has_usage) const;
  void send_piece(const OrderedJson& piece);

  TextRequest request_;
  const Tokenizer& tokenizer_;
  std::shared_ptr<Exchange> exchange_;
  OrderedJson head_;
  std::vector<Written> written_;
  std::vector<std::string> choices_;  // as text, which takes a tenth of the memory
  size_t finished_ = 0;
  int64_t prompt_tokens_ = 0;
  int64_t cached_tokens_ = 0;
  int64_t generated_tokens_ = 0;
};

}  // namespace planish::serve
