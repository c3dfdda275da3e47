#include "serve/embedding_route.h"

#include <cmath>
#include <numeric>

#include "base/base64.h"
#include "serve/text_request.h"

namespace planish::serve {
namespace {

constexpr size_t kMostEmbeddedTexts = 2048;

std::string base64_of(std::span<const float> numbers) {
  return to_base64({reinterpret_cast<const char*>(numbers.data()), numbers.size_bytes()});
}

class EmbeddingResponse final : public EmbeddingListener {
 public:
  EmbeddingResponse(OrderedJson body, size_t texts, bool is_base64, std::shared_ptr<Exchange> exchange)
      : body_(std::move(body)), left_(texts), is_base64_(is_base64), exchange_(std::move(exchange)) {}

  bool has_left() const override { return exchange_->is_over(); }
  void fail(const std::exception& error) override { exchange_->refuse(ApiError::from(error, 500)); }

  void hear(size_t index, std::vector<float> embedding) override {
    // OpenAI's have length 1, and its users' dot products rely on that.
    const double length = std::sqrt(std::inner_product(embedding.begin(), embedding.end(), embedding.begin(), 0.0));
    if (!std::isfinite(length)) return fail(Error("the embedding holds NaN or infinity. Check the model's weights."));
    for (float& number : embedding) number = length > 0 ? static_cast<float>(number / length) : 0;
    body_["data"][index] = {{"object", "embedding"},
                            {"index", index},
                            {"embedding", is_base64_ ? OrderedJson(base64_of(embedding)) : OrderedJson(embedding)}};
    if (--left_ == 0) exchange_->answer(json_text(body_));
  }

 private:
  OrderedJson body_;
  size_t left_;
  bool is_base64_;
  std::shared_ptr<Exchange> exchange_;
};

// Ids are taken as they are, special ones included.
EncodedText encoded_input(const OrderedJson& input, const Tokenizer& tokenizer, int64_t longest) {
  if (input.is_string()) return tokenizer.encode_texts(input.get<std::string>(), std::nullopt, longest);
  EncodedText text{input.get<std::vector<TokenId>>()};
  text.ids.resize(std::min(std::ssize(text.ids), longest));
  text.type_ids.resize(text.ids.size());
  return text;
}

}  // namespace

std::vector<Embedder::Job> embedding_jobs(RequestFields& fields, const EmbeddingModel& model, const std::string& name,
                                          const std::shared_ptr<Exchange>& exchange) {
  const std::string encoding = fields.text("encoding_format").value_or("float");
  if (encoding != "float" && encoding != "base64") fields.refuse("encoding_format", "must be float or base64.");
  fields.allow_only("dimensions", model.dimensions);
  std::optional<int64_t> kept = fields.integer("truncate_prompt_tokens", 1);
  if (kept) kept = std::min(*kept, model.context);
  const std::vector<const OrderedJson*> inputs =
      read_texts(fields, "input", kMostEmbeddedTexts, model.tokenizer.size());
  fields.refuse_the_rest();

  std::vector<Embedder::Job> jobs;
  int64_t tokens = 0;
  int64_t truncated = 0;
  for (const OrderedJson* input : inputs) {
    EncodedText text = encoded_input(*input, model.tokenizer, INT64_MAX);
    if (const int64_t whole = std::ssize(text.ids); kept && whole > *kept) {
      text = encoded_input(*input, model.tokenizer, *kept);
      truncated += whole - std::ssize(text.ids);
    }
    if (text.ids.empty()) fields.refuse("input", "has an empty text.");
    if (std::ssize(text.ids) > model.context) refuse_length("input", std::ssize(text.ids), model.context);
    tokens += std::ssize(text.ids);
    jobs.push_back({std::move(text), nullptr, jobs.size()});
  }
  OrderedJson body = {{"object", "list"},
                      {"data", OrderedJson::array()},
                      {"model", name},
                      {"usage", {{"prompt_tokens", tokens}, {"total_tokens", tokens}}}};
  if (truncated) body["truncated_tokens"] = truncated;
  const auto response =
      std::make_shared<EmbeddingResponse>(std::move(body), jobs.size(), encoding == "base64", exchange);
  for (Embedder::Job& job : jobs) job.listener = response;
  return jobs;
}

}  // namespace planish::serve
