#include "serve/scheduler.h"

#include <latch>
#include <thread>

#include "backends/cpu/cpu_backend.h"
#include "compiler/compile.h"
#include "convert/onnx/export/lowering.h"
#include "runtime/paged_decoder.h"
#include "runtime/past_decoder.h"
#include "support/graphs.h"
#include "support/tokenizers.h"

namespace planish::serve {
namespace {

constexpr int64_t kContext = 256;

// Leaves after so many tokens.
struct Recorder final : Listener {
  Recorder(std::latch& ends, int64_t tokens, std::vector<const Recorder*>* log = nullptr)
      : done(ends), patience(tokens), order(log) {}
  Recorder(const Recorder&) = delete;
  ~Recorder() override = default;

  bool has_left() const override { return patience == 0; }
  void fail(const std::exception& error) override {
    ADD_FAILURE() << error.what();
    done.count_down();
  }
  void hear(size_t, const Completion& completion, int64_t cached_tokens) override {
    tokens = completion.tokens();
    cached = cached_tokens;
    if (order) order->push_back(this);
    if (--patience == 0 || completion.stop_reason()) done.count_down();
  }

  std::latch& done;
  int64_t patience;
  std::vector<const Recorder*>* order;
  std::vector<TokenId> tokens;
  int64_t cached = 0;
};

struct SchedulerTest : testing::Test {
  Graph model = tiny_language_model(2, 0, false);
  CpuBackend cpu{test_threads()};
  Lexicon lexicon{byte_tokenizer(), kTinyVocabulary, {}};
  Metrics metrics;

  PagedDecoder paged(int64_t pages) { return {compile(paged_for_generation(model), cpu), test_threads(), pages}; }

  static std::vector<TokenId> random_text(int64_t length, std::vector<TokenId> start = {}) {
    while (length-- > 0) start.push_back(static_cast<TokenId>(test_random()() % kTinyVocabulary));
    return start;
  }

  Scheduler::Job job(std::vector<TokenId> prompt, int64_t tokens, std::shared_ptr<Recorder> recorder) const {
    const auto settings = std::make_shared<CompletionSettings>(CompletionSettings{tokens, {.temperature = 0}});
    return {std::make_unique<Completion>(lexicon, settings, std::move(prompt), kContext), std::move(recorder)};
  }

  // Each list of jobs comes from a thread of its own.
  void run(Decoder& decoder, const SchedulerLimits& limits, std::vector<std::vector<Scheduler::Job>> lists,
           std::latch& done) {
    Scheduler scheduler(decoder, test_threads(), limits, metrics);
    std::vector<std::jthread> clients;
    clients.reserve(lists.size() + 1);
    for (std::vector<Scheduler::Job>& jobs : lists) clients.emplace_back([&] { scheduler.submit(std::move(jobs)); });
    clients.emplace_back([&] {
      done.wait();
      EXPECT_THAT(metrics.text(), HasSubstr("planish_steps_total"));
      scheduler.stop();
    });
    scheduler.run();
    EXPECT_EQ(metrics.active_pages, 0);
    EXPECT_EQ(metrics.cached_pages, decoder.ledger().in_use());
    EXPECT_LE(metrics.cached_pages, limits.kept_pages);
    EXPECT_LE(decoder.ledger().ever_used(), limits.pages);
  }

  void expect_greedy(const std::vector<TokenId>& tokens, size_t prompt) {
    PagedDecoder alone = paged(4);
    Sequence sequence;
    const Logits logits = alone.step({&sequence, tokens, std::ssize(tokens)});
    for (size_t at = prompt; at < tokens.size(); ++at)  // near ties aside
      ASSERT_GE(logits[at - 1][tokens[at]], std::ranges::max(logits[at - 1]) - 1e-4F) << at;
  }

  void check_random_load(Decoder& decoder, const SchedulerLimits& limits) {
    constexpr int kJobs = 48;
    std::latch done(kJobs);
    const std::vector<TokenId> common = random_text(140);
    std::vector<std::vector<Scheduler::Job>> lists(6);
    std::vector<std::pair<std::shared_ptr<Recorder>, size_t>> all;
    for (int index = 0; index < kJobs; ++index) {
      const auto below = [](int64_t end) { return static_cast<int64_t>(test_random()() % end); };
      const std::vector<TokenId> prompt = random_text(below(30), {common.begin(), common.begin() + 1 + below(140)});
      all.emplace_back(std::make_shared<Recorder>(done, index % 4 ? -1 : 1 + below(20)), prompt.size());
      lists[index % lists.size()].push_back(job(prompt, 1 + below(120), all.back().first));
    }
    run(decoder, limits, std::move(lists), done);
    for (const auto& [recorder, prompt] : all) expect_greedy(recorder->tokens, prompt);
  }
};

TEST_F(SchedulerTest, AnyLoadGivesTheGreedyTextsAndLeaksNoPage) {
  for (const auto& [pages, kept, batch, chunk] :
       {std::array{4, 4, 8, 7}, {7, 2, 32, 64}, {12, 12, 3, 1}, {64, 20, 16, 33}}) {
    PagedDecoder decoder = paged(pages);
    check_random_load(decoder, {pages, kept, batch, chunk});
  }
  EXPECT_GT(metrics.preemptions, 0);
  EXPECT_GT(metrics.cached_tokens, 0);
}

TEST_F(SchedulerTest, AModelThatTakesItsPastIsServedAlike) {
  Graph graph = onnx::with_past_and_present(decoder_for_generation(model));
  graph.inputs()[0]->name = "input_ids";
  const PastInterface ports = PastInterface::of(graph).value_or(PastInterface{});
  PastDecoder decoder(std::make_shared<Executor>(compile(std::move(graph), cpu), test_threads()), ports);
  check_random_load(decoder, {9, 9, 8, 16});
  EXPECT_GT(metrics.cached_tokens, 0);
}

TEST_F(SchedulerTest, ALongPromptStallsNobodyAndIsReadOnce) {
  std::latch done(4);
  std::vector<const Recorder*> order;
  std::vector<std::shared_ptr<Recorder>> recorders;
  std::vector<std::vector<Scheduler::Job>> lists(1);
  const std::vector<TokenId> long_prompt = random_text(200);
  for (const std::vector<TokenId>& prompt : {random_text(1), long_prompt, long_prompt, random_text(5)})
    lists[0].push_back(job(prompt, 40, recorders.emplace_back(std::make_shared<Recorder>(done, -1, &order))));
  PagedDecoder decoder = paged(16);
  run(decoder, {16, 16, 8, 10}, std::move(lists), done);
  const std::span before(order.begin(), std::ranges::find(order, recorders[1].get()));
  EXPECT_GE(std::ranges::count(before, recorders[0].get()), 20);
  EXPECT_GE(std::ranges::count(before, recorders[3].get()), 20);
  EXPECT_GT(recorders[2]->cached, 180);
}

}  // namespace
}  // namespace planish::serve
