#include "eval/scoring.h"

#include <cmath>

#include "base/progress.h"
#include "eval/divergence.h"

namespace planish {
namespace {

enum Metric { kSurprise, kCorrect, kDivergence, kAgreement, kMetrics };

class Reader {
 public:
  explicit Reader(Decoder* decoder) : decoder_(decoder) {}

  void start(std::span<const TokenId> window, int64_t unscored) {
    sequence_.planned_length = std::ssize(window);
    if (unscored) decoder_->feed(sequence_, window.first(unscored), false);
  }
  Logits read(std::span<const TokenId> tokens) { return decoder_->step({&sequence_, tokens, std::ssize(tokens)}); }
  void finish() { decoder_->truncate(sequence_, 0); }

  std::array<WindowedMean, kMetrics> means;

 private:
  Decoder* decoder_;
  Sequence sequence_;
};

// `tokens` ends with the one that follows the chunk.
void score_chunk(std::span<Reader> models, Reader* reference, std::span<const TokenId> tokens, ThreadPool& threads) {
  const std::span<const TokenId> chunk = tokens.first(tokens.size() - 1);
  std::vector<std::optional<Prediction>> expected(chunk.size());
  if (reference) {
    const Logits logits = reference->read(chunk);
    threads.for_each(logits.rows, [&](int64_t row, int) { expected[row].emplace(logits[row]); });
  }
  std::vector<std::array<double, kMetrics>> values(chunk.size());
  for (Reader& model : models) {
    const Logits logits = model.read(chunk);
    check_token_ids(tokens, logits.vocabulary);
    threads.for_each(logits.rows, [&](int64_t row, int) {
      const Prediction prediction(logits[row]);
      values[row][kSurprise] = -prediction.log_probability(tokens[row + 1]);
      values[row][kCorrect] = prediction.best() == tokens[row + 1];
      if (!reference) return;
      values[row][kDivergence] = expected[row]->divergence_to(prediction);
      values[row][kAgreement] = expected[row]->best() == prediction.best();
    });
    for (const auto& row : values)
      for (int metric = 0; metric < kMetrics; ++metric) model.means[metric].add(row[metric]);
  }
}

}  // namespace

void WindowedMean::add(double value) {
  open_.total += value;
  open_.count += 1;
  squares_ += value * value;
}

void WindowedMean::end_window() {
  if (open_.count > 0) windows_.push_back(std::exchange(open_, {}));
}

Estimate WindowedMean::estimate() const {
  Sum all;
  for (const Sum& window : windows_) all = {all.total + window.total, all.count + window.count};
  const double mean = all.total / all.count;
  if (all.count < 2) return {mean, NAN};
  const double by_token = (squares_ / all.count - mean * mean) / (all.count - 1);
  double by_window = 0;
  for (const Sum& window : windows_) by_window += std::pow((window.total - mean * window.count) / all.count, 2);
  const auto count = static_cast<double>(windows_.size());
  return {mean, std::sqrt(std::max(by_token, by_window * count / std::max(count - 1, 1.0)))};
}

std::vector<Scores> score_windows(std::span<Decoder* const> models, Decoder* reference,
                                  std::span<const std::vector<TokenId>> windows, int64_t skip, ThreadPool& threads) {
  std::vector<Reader> readers(models.begin(), models.end());
  if (reference) readers.emplace_back(reference);
  const std::span<Reader> scored = std::span(readers).first(models.size());
  int64_t count = 0;
  for (const auto& window : windows) count += std::ssize(window) - 1 - skip;

  Progress progress("Measuring accuracy", count);
  for (const std::span<const TokenId> window : windows) {
    for (Reader& reader : readers) reader.start(window, skip);
    for (size_t start = skip; start + 1 < window.size(); start += kScoredRows) {
      const size_t rows = std::min<size_t>(kScoredRows, window.size() - 1 - start);
      score_chunk(scored, reference ? &readers.back() : nullptr, window.subspan(start, rows + 1), threads);
      progress.advance(rows);
    }
    for (Reader& reader : readers) {
      reader.finish();
      for (WindowedMean& mean : reader.means) mean.end_window();
    }
  }

  std::vector<Scores> results;
  for (const Reader& reader : scored) {
    const Estimate surprise = reader.means[kSurprise].estimate();
    const double perplexity = std::exp(surprise.value);
    Scores& scores =
        results.emplace_back(Scores{.perplexity = Estimate{perplexity, perplexity * surprise.standard_error},
                                    .accuracy = reader.means[kCorrect].estimate(),
                                    .count = count});
    if (!reference) continue;
    scores.kl = reader.means[kDivergence].estimate();
    scores.top1_agreement = reader.means[kAgreement].estimate();
  }
  return results;
}

}  // namespace planish
