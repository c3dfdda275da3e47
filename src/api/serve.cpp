#include "api/serve.h"

#include "base/error.h"

#if PLANISH_WITH_SERVER

#include <thread>

#include "api/embed_texts.h"
#include "api/ranks.h"
#include "base/system.h"
#include "base/units.h"
#include "compiler/paging.h"
#include "ops/attention.h"
#include "runtime/inputs.h"
#include "serve/leading_decoder.h"
#include "serve/routes.h"

namespace planish::command_host {
namespace {

struct CachePlan {
  int64_t context;
  int64_t pages;
  int64_t kept_pages;
};

CachePlan plan_cache(Engine& engine, const ServeOptions& options) {
  constexpr int64_t kPageTokens = PagedAttention::kPageTokens;
  constexpr uint64_t kUsuallyKeptBytes = 512'000'000;
  if (options.context) engine.check_length(options.context, "the context asked for");
  const int64_t context = options.context ? options.context : engine.bundle().facts.context;
  const int64_t for_one = pages_for(context);
  const uint64_t page = std::max<uint64_t>(engine.bytes_per_page(), 1);
  const auto pages_in = [&](uint64_t bytes) { return static_cast<int64_t>(std::min<uint64_t>(bytes / page, 1 << 24)); };
  int64_t pages = pages_in(options.memory);
  if (!options.memory) {
    // A GPU has set room aside for so many.
    const int64_t room = engine.device_name().empty()
                             ? pages_in((memory_limit() - engine.check_memory(0)) / 2 / launched_rank().local_size)
                             : pages_for(CudaSettings().context);
    pages = std::clamp(room, options.context ? for_one : 1, for_one * std::max<int64_t>(options.batch, 4));
  }
  if (pages < (options.context ? for_one : 1))
    fail<UsageError>("--memory is {}, and {} tokens of context need {}. Give more, or a smaller --context.",
                     bytes_text(options.memory), options.context ? context : kPageTokens,
                     bytes_text(page * (options.context ? for_one : 1)));
  if (pages < for_one)
    warn(fmt::format("the KV cache holds {} tokens, so that is the context; the model's own {} need --memory {}",
                     pages * kPageTokens, context, bytes_text(page * for_one)));
  return {std::min(context, pages * kPageTokens), pages,
          options.memory ? pages : std::max(for_one, pages_in(kUsuallyKeptBytes))};
}

class ModelServer {
 public:
  ModelServer(const std::string& model, const RuntimeOptions& runtime, const ServeOptions& options,
              const std::function<void(const Serving&)>& on_ready, const std::function<Ending()>& ending)
      : options_(options),
        on_ready_(on_ready),
        ending_(ending),
        name_{options.name.empty() ? name_of_model(model) : options.name, !options.name.empty()},
        threads_(runtime.threads),
        ranks_(ranks_for(runtime)),
        http_(!ranks_ || ranks_->rank() == 0 ? take_port() : nullptr),
        engine_(share_of(load_to_run(model, runtime), ranks_, runtime), threads_, runtime,
                std::max(options.context, CudaSettings().context)) {}

  void run() {
    if (engine_.is_language_model()) return generate();
    if (engine_.bundle().facts.head.task == kFeatureExtraction) return embed();
    fail(
        "{} is neither a decoder-only language model nor one of text embeddings, which are what can be served. An "
        "encoder gives embeddings with --task feature-extraction.",
        engine_.bundle().name);
  }

 private:
  // Clients have no business with this machine's folders.
  static std::string name_of_model(const std::string& model) {
    std::error_code missing;
    return exists(Path(model), missing)
               ? (absolute(Path(model)) / "").lexically_normal().parent_path().filename().string()
               : model;
  }

  std::unique_ptr<serve::HttpServer> take_port() {
    return std::make_unique<serve::HttpServer>(
        serve::HttpSettings{options_.host, options_.port, options_.api_key, options_.origins, options_.queue,
                            options_.client_timeout},
        metrics_);
  }

  /// The model stays on this thread, which loaded it and may have started MPI.
  template <class Worker>
  void lead(Worker& worker, std::vector<serve::Route> routes, int64_t context, int64_t cache_tokens) {
    using Course = serve::HttpServer::Course;
    if (!http_->is_local() && options_.api_key.empty())
      warn(fmt::format("anyone who can reach {} can use the model. Give it an --api-key", http_->url()));
    http_->listen();
    on_ready_({http_->url(), http_->port(), name_.name, engine_.backend_name(), context, cache_tokens});
    const std::jthread network([&](const std::stop_token& has_failed) {
      http_->run(std::move(routes), [&] {
        const Ending ending = has_failed.stop_requested() ? Ending::now : ending_();
        return ending == Ending::now ? Course::stop : ending == Ending::drain ? Course::drain : Course::serve;
      });
      worker.stop();
    });
    worker.run();
    if (ranks_) ranks_->share(std::vector<Tensor>());
  }

  void follow(const std::function<void(const std::vector<Tensor>&)>& obey) {
    on_ready_({});
    const auto next_orders = [&] {
      const comm::Group::UnlimitedWait idle(*ranks_);
      return ranks_->share(std::vector<Tensor>());
    };
    for (std::vector<Tensor> orders; !(orders = next_orders()).empty();) obey(orders);
  }

  void generate() {
    const serve::Lexicon lexicon(engine_.tokenizer(), engine_.vocabulary(), engine_.bundle().facts.stop_tokens);
    CachePlan plan = plan_cache(engine_, options_);
    if (ranks_) plan.pages = std::stoll(ranks_->share(std::to_string(plan.pages)));
    std::unique_ptr<Decoder> decoder = engine_.make_decoder(plan.pages);
    if (!http_) {
      serve::FollowingDecoder follower(std::move(decoder));
      return follow([&](const std::vector<Tensor>& orders) { follower.obey(orders[0]); });
    }
    if (ranks_) decoder = std::make_unique<serve::LeadingDecoder>(std::move(decoder), *ranks_);
    // A model that cannot run fails here, and the first request finds the weights in memory.
    Sequence trial;
    require_finite(decoder->feed(trial, std::array{TokenId{0}})[0]);
    decoder->truncate(trial, 0);
    serve::Scheduler scheduler(*decoder, threads_,
                               {.pages = plan.pages,
                                .kept_pages = plan.kept_pages,
                                .batch = options_.batch,
                                .chunk = options_.prompt_chunk ? options_.prompt_chunk : decoder->prompt_chunk() / 4,
                                .boundary = length_boundary(engine_.bundle().graph),
                                .survives_errors = !ranks_},
                               metrics_);
    lead(scheduler, serve::generation_routes(name_, lexicon, plan.context, scheduler, metrics_), plan.context,
         plan.pages * PagedAttention::kPageTokens);
  }

  void embed() {
    if (options_.memory)
      fail<UsageError>("--memory is for the KV cache, which this model does not have. Leave it out.");
    const Graph& graph = engine_.bundle().graph;
    Runner& runner = engine_.runner();
    if (!http_) return follow([&](const std::vector<Tensor>& inputs) { runner.run(views_of(inputs)); });
    const RunNamed run = [&](const NamedTensors& named) {
      const std::vector<Tensor> inputs = ordered_inputs(graph, named);
      if (ranks_) ranks_->share(inputs);
      return named_outputs(graph, runner.run_and_keep(views_of(inputs)));
    };
    const auto embed = [&](std::span<const EncodedText> texts) { return embed_texts(graph, texts, run); };
    const Tokenizer& tokenizer = engine_.tokenizer();
    const serve::EmbeddingModel model{
        tokenizer,
        std::min(tokenizer.longest_input().value_or(INT32_MAX), options_.context ? options_.context : INT32_MAX),
        std::ssize(embed(std::array{tokenizer.encode_texts("a", std::nullopt)})[0])};
    serve::Embedder embedder(embed, options_.batch, !ranks_, metrics_);
    lead(embedder, serve::embedding_routes(name_, model, embedder, metrics_), model.context, 0);
  }

  const ServeOptions& options_;
  const std::function<void(const Serving&)>& on_ready_;
  const std::function<Ending()>& ending_;
  serve::ServedName name_;
  serve::Metrics metrics_;
  ThreadPool threads_;
  std::shared_ptr<comm::Group> ranks_;
  /// Null on the other ranks. It comes before the model, so that a port in use is told at once.
  std::unique_ptr<serve::HttpServer> http_;
  Engine engine_;
};

}  // namespace

void serve_model(const std::string& model, const RuntimeOptions& runtime, const ServeOptions& options,
                 const std::function<void(const Serving&)>& on_ready, const std::function<Ending()>& ending) {
  Engine::check_backend(runtime);
  ModelServer(model, runtime, options, on_ready, ending).run();
}

}  // namespace planish::command_host

#else

void planish::command_host::serve_model(const std::string&, const RuntimeOptions&, const ServeOptions&,
                                        const std::function<void(const Serving&)>&, const std::function<Ending()>&) {
  fail("this build of planish has no server. Build it with -DPLANISH_WITH_SERVER=ON.");
}

#endif
