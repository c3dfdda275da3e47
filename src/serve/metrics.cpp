#include "serve/metrics.h"

#include <fmt/format.h>

#include <algorithm>

namespace planish::serve {

void Histogram::add(double seconds) {
  ++counts_[std::ranges::lower_bound(kBounds, seconds) - kBounds.begin()];
  sum_ += seconds;
}

std::string Histogram::samples(std::string_view name) const {
  std::string text;
  int64_t count = 0;
  for (size_t index = 0; index < counts_.size(); ++index)
    text += fmt::format("planish_{}_bucket{{le=\"{}\"}} {}\n", name,
                        index < kBounds.size() ? fmt::to_string(kBounds[index]) : "+Inf", count += counts_[index]);
  return text + fmt::format("planish_{0}_sum {1}\nplanish_{0}_count {2}\n", name, sum_.load(), count);
}

std::string Metrics::text() const {
  std::string text;
  const auto describe = [&](std::string_view name, const char* type, const char* help) {
    text += fmt::format("# HELP planish_{0} {1}\n# TYPE planish_{0} {2}\n", name, help, type);
  };
  const auto count = [&](std::string_view name, const Count& value, const char* help) {
    describe(name, name.ends_with("_total") ? "counter" : "gauge", help);
    text += fmt::format("planish_{} {}\n", name, value.load());
  };
  const auto times = [&](std::string_view name, const Histogram& values, const char* help) {
    describe(name, "histogram", help);
    text += values.samples(name);
  };
  describe("responses_total", "counter", "Responses that were begun, by HTTP status.");
  for (size_t status = 0; status < responses.size(); ++status)
    if (const int64_t value = responses[status])
      text += fmt::format("planish_responses_total{{status=\"{}\"}} {}\n", status, value);
  count("abandoned_requests_total", abandoned, "Requests whose client left before the end.");
  count("connections", connections, "Open connections.");
  count("sequences_running", running, "Texts in the batch.");
  count("sequences_waiting", waiting, "Texts that wait for a place in the batch or for pages.");
  count("steps_total", steps, "Runs of the model.");
  count("prompt_tokens_total", prompt_tokens, "Tokens of prompts and of texts to embed.");
  count("cached_prompt_tokens_total", cached_tokens, "Those of them that were not computed again.");
  count("generated_tokens_total", generated_tokens, "Tokens that were generated.");
  count("preemptions_total", preemptions, "Texts that gave up their pages to older ones.");
  count("kv_pages", pages, "Pages of 64 tokens that the KV cache may hold.");
  count("kv_pages_active", active_pages, "Pages in use, other than those below. 0 when idle.");
  count("kv_pages_cached", cached_pages, "Pages that are only kept for later prompts.");
  times("first_token_seconds", first_token, "From a request's arrival to a text's first token.");
  times("request_seconds", duration, "From a request's arrival to the end of its response.");
  return text;
}

}  // namespace planish::serve
