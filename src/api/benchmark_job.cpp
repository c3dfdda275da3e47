#include "api/benchmark_job.h"

#include <sstream>

#include "api/case_timing.h"
#include "api/command_host.h"
#include "base/json.h"
#include "base/process.h"
#include "base/progress.h"

template <>
struct nlohmann::adl_serializer<std::optional<planish::Estimate>> {
  static void to_json(json& to, const std::optional<planish::Estimate>& from) {
    if (from) to = {from->value, from->standard_error};
  }
  static void from_json(const json& from, std::optional<planish::Estimate>& to) {
    if (from.is_array()) to = {from[0], from[1]};
  }
};

namespace planish {

// clang-format off
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(RuntimeOptions, threads, backend, trust_remote_code, task, base, activations,
                                   kv_cache, device_memory)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Workload, batch, prompt_tokens, new_tokens, depth)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Scores, perplexity, accuracy, kl, top1_agreement, count, spearman, relative_error)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BenchmarkJob, model, name, runtime, workload, warmup, iterations, least_seconds,
                                   inputs, outputs, data, reference, preprocess, limit)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(BenchmarkReply, error, device, runtime_version, load_seconds,
                                   peak_rss_bytes, seconds, prompt_rates, decode_rates, output_error, scores)
// clang-format on

namespace {

BenchmarkReply run_here(const BenchmarkJob& job) try {
  if (job.data.empty()) return time_case(job);
  const EvaluateOptions options{.data = job.data,
                                .reference = job.reference,
                                .limit = job.limit,
                                .runtime = job.runtime,
                                .preprocess = job.preprocess};
  return {.scores = evaluate({job.model}, options).results[0]};
} catch (const Error& error) {
  return {.error = error.what()};
} catch (const std::bad_alloc&) {
  return {.error = "out of memory. Use a smaller batch or model."};
}

std::vector<std::string> warnings_in(const std::string& output) {
  constexpr std::string_view kStart = "warning: ";
  std::vector<std::string> warnings;
  std::istringstream lines(output);
  for (std::string line; std::getline(lines, line);)
    if (line.starts_with(kStart)) warnings.push_back(line.substr(kStart.size()));
  return warnings;
}

// Unlike JSON text, this keeps names that are not UTF-8.
void write_message(const Path& file, const Json& message) {
  std::string bytes;
  Json::to_cbor(message, bytes);
  write_file(file, bytes);
}

Json read_message(const Path& file) { return Json::from_cbor(read_file(file, kMaxJsonBytes)); }

}  // namespace

BenchmarkReply run_job(const BenchmarkJob& job, const std::string& command, const Path& folder) {
  if (command.empty()) return run_here(job);
  const Path file = folder / "job";
  write_message(file, job);
  const ProcessResult process = run_process({command, command_host::kJobCommand, file});
  if (!process.failure.empty()) {
    const std::string last = process.output.substr(0, process.output.find_last_not_of('\n') + 1);
    return {.error = fmt::format("its process ended with {}{}", process.failure,
                                 last.empty() ? ". If memory ran out, use a smaller batch." : ": " + last)};
  }
  BenchmarkReply reply = read_message(file);
  reply.warnings = warnings_in(process.output);
  return reply;
}

void command_host::run_benchmark_job(const std::string& file) {
  set_quiet(true);
  write_message(file, run_here(read_message(file)));
}

}  // namespace planish
