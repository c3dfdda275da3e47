#pragma once

#include <array>
#include <cmath>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "report/report.h"

// What the files hold, checked and merged. Every text is valid UTF-8 on one line.

namespace planish::report {

/// Absent if it was not measured.
using Figure = std::optional<double>;

struct ScoreKind {
  const char* field;
  const char* title;  ///< As within a sentence.
  bool higher_is_better;
  bool is_share;
  Figure of_reference;  ///< For a comparison with a reference: what that scores itself.
  double least = 0;
  double most = 1e100;  ///< The perplexity of a broken model is huge.
};

/// Those that say most come first.
inline constexpr std::array<ScoreKind, 6> kScoreKinds{{{"perplexity", "perplexity", false, false, {}, 1},
                                                       {"accuracy", "accuracy", true, true, {}, 0, 1},
                                                       {"spearman", "Spearman correlation", true, false, {}, -1, 1},
                                                       {"kl", "KL divergence", false, false, 0},
                                                       {"relative_error", "relative error", false, false, 0},
                                                       {"top1_agreement", "top-1 agreement", true, true, 1, 0, 1}}};

/// Scores can be compared only within one of these.
struct Measure {
  const ScoreKind* kind;
  std::string data;
  std::string reference;
  Figure count;  ///< Of tokens or samples. Another limit, context or tokenizer gives another count.

  bool operator==(const Measure&) const = default;
};

struct Score {
  double value = 0;
  double error = 0;
  bool is_reference = false;
  bool is_from_eval = false;
  std::string backend;  ///< Not the case's own, if eval ran only on another.
};

enum class Damage { unknown, slight, noticeable, bad };

struct Quality {
  Damage damage = Damage::unknown;
  std::string evidence;

  bool is_damaged() const { return damage > Damage::slight; }
};

/// One model on one back end at one batch size.
struct Case {
  std::string model, precision, backend;
  std::string label;  ///< The model's name, as short as tells it from the others.
  std::string error;
  std::vector<std::string> notes;
  Figure batch, bytes, bits_per_weight, peak_bytes, load_ms;
  Figure p50_ms, p95_ms, p99_ms, spread, throughput, prompt_rate, first_token_ms;
  Figure baseline_change;
  bool has_regressed = false;
  bool is_language_model = false;
  std::map<size_t, Score> scores;  ///< By their place in `Results::measures`.
  Quality quality;
};

/// Cases whose speeds may be ranked: they share a machine, a workload and a unit.
struct Setup {
  std::optional<size_t> machine;  ///< Absent for cases that only eval scored.
  std::string workload, unit;
  std::string name;  ///< Empty if there is no other.
  std::string description;
  std::vector<Case> cases;
};

struct Layer {
  std::string name, type;
  Figure weights, bits, error;
  // From analyze.
  Figure alone, without, drift, least, greatest, grid_least, grid_greatest;
  std::vector<double> histogram;

  /// JSON has no infinity, so a tensor that ruins the outputs has no figure.
  double harm() const { return alone.value_or(INFINITY); }
};

struct Quantization {
  std::string model, verdict;
  std::vector<Layer> layers;
  ResultKind kind = ResultKind::quantize;
  /// What an analysis measures at the outputs.
  std::string measure;
};

struct Note {
  std::string subject, text;
};

struct Results {
  std::vector<Setup> setups;
  std::vector<Measure> measures;
  std::vector<Quantization> quantizations;
  std::map<std::string, std::string> labels;  ///< Of every model and reference.
  std::vector<Note> sources;
  std::vector<std::string> warnings;
};

Results merge_results(const std::vector<ResultFile>& files);

/// The setups' cases in one list.
template <class AnyResults>
auto all_cases(AnyResults& results) {
  std::vector<decltype(results.setups[0].cases.data())> all;
  for (auto& setup : results.setups)
    for (auto& each : setup.cases) all.push_back(&each);
  return all;
}

}  // namespace planish::report
