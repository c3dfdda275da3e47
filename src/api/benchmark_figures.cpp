#include "api/benchmark_figures.h"

#include <cmath>
#include <numeric>

#include "eval/sample_scorer.h"

namespace planish {
namespace {

using Series = std::vector<double> BenchmarkReply::*;

std::vector<double> pooled(const std::vector<BenchmarkReply>& rounds, Series series) {
  std::vector<double> all;
  for (const BenchmarkReply& round : rounds) all.insert(all.end(), (round.*series).begin(), (round.*series).end());
  return all;
}

// Processes differ by more than the runs of one do, so their medians say most. One process has only its quartiles.
double spread_of(const std::vector<BenchmarkReply>& rounds, Series series) {
  const std::vector<double> all = pooled(rounds, series);
  std::vector<double> ends{percentile(all, 0.25), percentile(all, 0.75)};
  if (rounds.size() > 1) ends.clear();
  for (const BenchmarkReply& round : rounds) ends.push_back(percentile(round.*series, 0.5));
  const double median = percentile(all, 0.5);
  return median > 0 ? (std::ranges::max(ends) - std::ranges::min(ends)) / 2 / median : 0;
}

}  // namespace

void sum_up(const std::vector<BenchmarkReply>& rounds, int64_t prompt_tokens, BenchmarkResult& result) {
  std::vector<double> loads;
  for (const BenchmarkReply& round : rounds) {
    loads.push_back(round.load_seconds);
    result.peak_rss_bytes = std::max(result.peak_rss_bytes, round.peak_rss_bytes);
    result.output_error = std::max(result.output_error, round.output_error);
  }
  result.load_ms = 1e3 * percentile(loads, 0.5);
  const std::vector<double> seconds = pooled(rounds, &BenchmarkReply::seconds);
  const std::vector<double> prompt_rates = pooled(rounds, &BenchmarkReply::prompt_rates);
  result.iterations = std::ssize(result.is_language_model ? prompt_rates : seconds);
  result.latency_min_ms = 1e3 * percentile(seconds, 0);
  result.latency_p50_ms = 1e3 * percentile(seconds, 0.5);
  result.latency_p95_ms = 1e3 * percentile(seconds, 0.95);
  result.latency_p99_ms = 1e3 * percentile(seconds, 0.99);
  result.latency_mean_ms = 1e3 * std::accumulate(seconds.begin(), seconds.end(), 0.0) /
                           static_cast<double>(std::max<size_t>(seconds.size(), 1));
  result.spread =
      std::max(spread_of(rounds, &BenchmarkReply::seconds), spread_of(rounds, &BenchmarkReply::prompt_rates));
  result.prompt_tokens_per_s = percentile(prompt_rates, 0.5);
  result.decode_tokens_per_s = percentile(pooled(rounds, &BenchmarkReply::decode_rates), 0.5);
  const auto batch = static_cast<double>(result.batch);
  result.throughput = result.is_language_model ? result.decode_tokens_per_s : 1e3 * batch / result.latency_p50_ms;
  if (result.prompt_tokens_per_s > 0)
    result.first_token_ms = 1e3 * batch * static_cast<double>(prompt_tokens) / result.prompt_tokens_per_s;
}

bool holds_nan(const Tensor& tensor) {
  const Tensor floats = converted(tensor, DType::f32);
  return std::ranges::any_of(floats.values<float>(), [](float x) { return std::isnan(x); });
}

std::optional<Scores> agreement(const NamedTensors& outputs, const NamedTensors& reference,
                                const std::string& first_output) {
  std::vector<std::string> names;
  for (const auto& entry : reference)
    names.insert(entry.first == first_output ? names.begin() : names.end(), entry.first);
  std::vector<Tensor> own, expected;
  for (const std::string& name : names) {
    const Tensor& tensor = reference.at(name);
    const auto found = outputs.size() == 1 && reference.size() == 1 ? outputs.begin() : outputs.find(name);
    if (found == outputs.end() || TensorView(found->second).columns() != TensorView(tensor).columns())
      return std::nullopt;
    own.push_back(found->second);
    expected.push_back(tensor);
  }
  SampleScorer scorer(names, 0);
  scorer.add(own, expected, {});
  return scorer.scores();
}

}  // namespace planish
