#include "planish/benchmark.h"

#include <deque>
#include <ranges>
#include <set>

#include "api/benchmark_figures.h"
#include "api/benchmark_subject.h"
#include "base/progress.h"
#include "base/system.h"
#include "base/temporary_folder.h"
#include "formats/npy.h"

namespace planish {
namespace {

constexpr int64_t kMaxBatch = 1024;
constexpr int64_t kMaxRounds = 100;

struct Case {
  const Subject* subject;
  BenchmarkResult result;
  std::vector<BenchmarkReply> rounds;

  bool is_alive() const { return result.error.empty(); }
  void add_note(const std::string& text) {
    if (!std::ranges::count(result.notes, text)) result.notes.push_back(text);
  }
};

class Contest {
 public:
  Contest(const std::vector<std::string>& models, const BenchmarkOptions& options) : options_(options) {
    for (const std::string& model : models)
      subjects_.emplace_back(model, subjects_.empty() ? nullptr : &subjects_.front(), options,
                             folder_.path() / std::to_string(subjects_.size()));
    for (const Subject& subject : subjects_)
      for (const std::string& backend : subject.backends())
        for (const int64_t batch : options.batch_sizes)
          cases_.push_back({&subject,
                            {.model = subject.name,
                             .backend = backend,
                             .batch = batch,
                             .bytes = subject.bytes_on(backend),
                             .precision = subject.precision,
                             .is_language_model = subject.is_language_model,
                             .input_shapes = subject.shapes.contains(batch) ? subject.shapes.at(batch) : "",
                             .notes = subject.notes_for(backend, batch)}});
  }

  // First, so that data that cannot be used is found before the timing.
  void score_on_data() {
    std::string failure = subjects_.front().error;
    bool has_any = false;
    const size_t batches = options_.batch_sizes.size();
    Progress progress("Measuring accuracy", cases_.size() / batches);
    for (size_t first = 0; first < cases_.size(); first += batches, progress.advance()) {
      if (!cases_[first].subject->error.empty()) continue;
      BenchmarkJob job{.model = cases_[first].result.model,
                       .runtime = options_.runtime,
                       .data = options_.data,
                       .reference = cases_[first].subject->has_first_inputs ? subjects_.front().name : "",
                       .preprocess = options_.preprocess,
                       .limit = options_.limit};
      job.runtime.backend = cases_[first].result.backend;
      if (job.runtime.backend != "cuda") job.runtime.device_memory = 0;
      const BenchmarkReply reply = run_job(job, options_.command, folder_.path());
      has_any |= reply.error.empty();
      if (failure.empty()) failure = reply.error;
      for (Case& one : std::span(cases_).subspan(first, batches)) {
        if (reply.error.empty()) one.result.scores = reply.scores;
        if (!reply.error.empty()) one.add_note("not scored: " + reply.error);
        for (const std::string& warning : reply.warnings) one.add_note(warning);
      }
    }
    if (!has_any && !failure.empty()) fail("{}", failure);
  }

  // Rivals run side by side, and in the other order next time, so that a machine that drifts favours none.
  void time() {
    std::vector<Case*> order;
    for (const int64_t batch : options_.batch_sizes)
      for (Case& one : cases_)
        if (one.result.batch == batch) order.push_back(&one);
    Progress progress("Timing", options_.rounds * order.size());
    for (int64_t round = 0; round < options_.rounds; ++round, std::ranges::reverse(order)) {
      for (Case* one : order) {
        if (one->is_alive()) run_round(*one, round);
        progress.advance();
      }
    }
  }

  Benchmark results() {
    if (std::ranges::none_of(cases_, &Case::is_alive)) fail("{}", cases_[0].result.error);
    Benchmark report{cpu_name(), std::string(cpu::chosen_isa().name), options_.runtime.threads, memory_limit()};
    for (Case& one : cases_) {
      if (one.is_alive()) sum_up(one.rounds, options_.prompt_tokens, one.result);
      for (const BenchmarkReply& round : one.rounds) {
        if (!round.device.empty()) report.device = round.device;
        if (!round.runtime_version.empty()) report.onnxruntime_version = round.runtime_version;
      }
      report.results.push_back(one.result);
    }
    return report;
  }

 private:
  void run_round(Case& one, int64_t round) try {
    BenchmarkJob job = one.subject->job_for(one.result.backend, one.result.batch);
    job.warmup = options_.warmup;
    job.iterations = options_.iterations / options_.rounds + (round < options_.iterations % options_.rounds);
    job.least_seconds = options_.least_seconds / static_cast<double>(options_.rounds);
    if (round == 0) job.outputs = folder_.path() / "outputs.npz";
    const BenchmarkReply& reply = one.rounds.emplace_back(run_job(job, options_.command, folder_.path()));
    if (!reply.error.empty()) fail("{}", reply.error);
    for (const std::string& warning : reply.warnings) one.add_note(warning);
    if (round == 0) compare(one, read_npz(job.outputs));
  } catch (const Error& error) {
    one.result.error = error.what();
  }

  void compare(Case& one, const NamedTensors& outputs) {
    if (one.subject == &subjects_.front() && std::exchange(reference_batch_, one.result.batch) != one.result.batch)
      reference_ = outputs;
    if (reference_batch_ != one.result.batch) return;
    if (std::ranges::any_of(std::views::values(reference_), holds_nan))
      return one.add_note("the first model gives NaN on these inputs, so none is compared; give others with --input");
    const std::optional<Scores> scores =
        one.subject->has_first_inputs ? agreement(outputs, reference_, subjects_.front().first_output) : std::nullopt;
    if (!scores)
      return one.add_note("its inputs or outputs are not those of the first model, so the two are not compared");
    if (options_.data.empty()) one.result.scores = scores;
  }

  const BenchmarkOptions& options_;
  TemporaryFolder folder_;
  std::deque<Subject> subjects_;
  std::vector<Case> cases_;
  // Of the first model, on the first back end that ran it.
  NamedTensors reference_;
  int64_t reference_batch_ = 0;
};

BenchmarkOptions settled(BenchmarkOptions options) {
  for (const int64_t count : {options.prompt_tokens, options.new_tokens, options.depth, options.warmup,
                              options.iterations, options.sequence_length, options.limit})
    if (count < 0 || count > INT32_MAX)
      fail<UsageError>("{} is out of range for a number of tokens or iterations.", count);
  if (options.iterations == 0 || options.prompt_tokens + options.new_tokens == 0 || options.sequence_length == 0 ||
      options.batch_sizes.empty())
    fail<UsageError>("there is nothing to time. Ask for some tokens and at least one iteration.");
  if (options.rounds < 1 || options.rounds > kMaxRounds)
    fail<UsageError>("there are {} rounds, but must be 1 to {}.", options.rounds, kMaxRounds);
  for (const int64_t batch : options.batch_sizes)
    if (batch < 1 || batch > kMaxBatch)
      fail<UsageError>("the batch size is {}, but must be from 1 to {}.", batch, kMaxBatch);
  if (options.backends.empty()) options.backends = {options.runtime.backend};
  for (const std::string& backend : options.backends) {
    Engine::check_backend_name(backend);
    Engine::refuse_simulator(backend, "be timed by the clock");
  }
  if (options.runtime.device_memory && !std::ranges::count(options.backends, "cuda"))
    fail<UsageError>("--device-memory is for a GPU. Add --backend cuda, or leave it out.");
  if (!options.preprocess.empty() && options.data.empty())
    warn("--preprocess is for the images of --data, so it has no effect");
  std::set<int64_t> seen;
  std::erase_if(options.batch_sizes, [&](int64_t batch) { return !seen.insert(batch).second; });
  options.rounds = std::min(options.rounds, options.iterations);
  options.runtime.threads = ThreadPool(options.runtime.threads).size();
  return options;
}

}  // namespace

Benchmark benchmark(const std::vector<std::string>& models, const BenchmarkOptions& given) {
  const BenchmarkOptions options = settled(given);
  if (models.empty()) return {cpu_name(), std::string(cpu::chosen_isa().name), options.runtime.threads, memory_limit()};
  Contest contest(models, options);
  trim_heap();
  if (!options.data.empty()) contest.score_on_data();
  contest.time();
  return contest.results();
}

}  // namespace planish
