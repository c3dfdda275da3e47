#include "serve/routes.h"

#include <ctime>

#include "base/strings.h"
#include "serve/text_response.h"

namespace planish::serve {
namespace {

using SharedExchange = std::shared_ptr<Exchange>;

[[noreturn]] void refuse_model(const std::string& asked, const ServedName& served) {
  throw ApiError(404, fmt::format("there is no model '{}' here. This server has '{}'.", printable(asked), served.name),
                 "model", "model_not_found");
}

Route post_route(const char* path, const ServedName& served,
                 std::function<void(RequestFields&, const SharedExchange&)> handle) {
  return {true, path, [&served, handle = std::move(handle)](const std::string& text, const SharedExchange& exchange) {
            const OrderedJson body = parse_bounded_json(text, "the body");
            RequestFields fields(body);
            if (const std::string asked = fields.text("model").value_or(served.name);
                served.is_required && asked != served.name)
              refuse_model(asked, served);
            fields.ignore({"user"});
            handle(fields, exchange);
          }};
}

Route refused_route(const char* path, const char* cause) {
  return {true, path, [cause](const std::string&, const SharedExchange&) { throw ApiError(400, cause, "model"); }};
}

std::vector<Route> with_common_routes(std::vector<Route> routes, const ServedName& served, int64_t context,
                                      const Metrics& metrics) {
  const OrderedJson card = {{"id", served.name},
                            {"object", "model"},
                            {"created", std::time(nullptr)},
                            {"owned_by", "planish"},
                            {"max_model_len", context}};
  const auto get = [&](const char* path, decltype(Route::handle) handle, bool needs_key = true) {
    routes.push_back({false, path, std::move(handle), needs_key});
  };
  get(
      "/health", [](const std::string&, const SharedExchange& exchange) { exchange->answer(R"({"status":"ok"})"); },
      false);
  get("/metrics", [&metrics](const std::string&, const SharedExchange& exchange) {
    exchange->answer(metrics.text(), "text/plain; version=0.0.4; charset=utf-8");
  });
  get("/v1/models", [card](const std::string&, const SharedExchange& exchange) {
    exchange->answer(json_text(OrderedJson{{"object", "list"}, {"data", OrderedJson::array({card})}}));
  });
  get("/v1/models/", [card, &served](const std::string& asked, const SharedExchange& exchange) {
    if (asked != served.name) refuse_model(asked, served);
    exchange->answer(json_text(card));
  });
  return routes;
}

}  // namespace

std::vector<Route> generation_routes(const ServedName& name, const Lexicon& lexicon, int64_t context,
                                     Scheduler& scheduler, const Metrics& metrics) {
  const auto route = [&](const char* path, decltype(&read_chat_request) read) {
    return post_route(
        path, name,
        [&name, &lexicon, &scheduler, context, read](RequestFields& fields, const SharedExchange& exchange) {
          const Stopwatch age;
          const auto response =
              std::make_shared<TextResponse>(read(fields, lexicon, context), lexicon.tokenizer, name.name, exchange);
          const TextRequest& request = response->request();
          std::vector<Scheduler::Job> jobs;
          for (const TextRequest::Prompt& prompt : request.prompts)
            for (int64_t choice = 0; choice < request.choices; ++choice)
              jobs.push_back({std::make_unique<Completion>(lexicon, request.settings, prompt.ids, context, choice),
                              response, jobs.size(), age});
          scheduler.submit(std::move(jobs));
        });
  };
  return with_common_routes(
      {route("/v1/chat/completions", read_chat_request), route("/v1/completions", read_completion_request),
       refused_route("/v1/embeddings",
                     "this model generates text, and gives no embeddings. Serve an encoder for those.")},
      name, context, metrics);
}

std::vector<Route> embedding_routes(const ServedName& name, const EmbeddingModel& model, Embedder& embedder,
                                    const Metrics& metrics) {
  const char* const cause = "this model gives embeddings, and generates no text. Use /v1/embeddings.";
  const auto embed = [&](RequestFields& fields, const SharedExchange& exchange) {
    embedder.submit(embedding_jobs(fields, model, name.name, exchange));
  };
  return with_common_routes({post_route("/v1/embeddings", name, embed), refused_route("/v1/chat/completions", cause),
                             refused_route("/v1/completions", cause)},
                            name, model.context, metrics);
}

}  // namespace planish::serve
