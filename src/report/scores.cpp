#include "report/scores.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <tuple>

#include "report/wording.h"

namespace planish::report {
namespace {

struct DamageLimits {
  double noticeable, bad;
};

// Against a reference these are the limits of quantize's verdict. The log of a ratio of perplexities is on KL's scale.
DamageLimits damage_limits(std::string_view field) {
  if (field == "top1_agreement") return {0.05, 0.15};
  if (field == "accuracy" || field == "spearman") return {0.02, 0.1};
  return {0.1, 0.3};
}

struct Contest {
  const Case* best = nullptr;
  size_t entrants = 0;
};

std::vector<Contest> find_contests(const Results& results) {
  std::vector<Contest> contests(results.measures.size());
  for (const Case* each : all_cases(results)) {
    for (const auto& [measure, score] : each->scores) {
      Contest& contest = contests[measure];
      if (!contest.best || lead(*results.measures[measure].kind, score, contest.best->scores.at(measure)) > 0)
        contest.best = each;
      ++contest.entrants;
    }
  }
  return contests;
}

Quality judge_score(const Results& results, size_t measure, const Score& score, const Contest& contest) {
  const ScoreKind& kind = *results.measures[measure].kind;
  const std::string_view field = kind.field;
  std::string evidence = fmt::format("{} {}", kind.title, score_text(kind, score));
  double loss = 0;
  if (kind.of_reference) {
    loss = std::abs(score.value - *kind.of_reference);
  } else if (contest.entrants < 2) {
    return {};
  } else if (const Score& best = contest.best->scores.at(measure); !are_level(score, best)) {
    loss = field == "perplexity" ? std::log(score.value / best.value) : best.value - score.value;
    evidence += " against " + score_text(kind, best);
  }
  const DamageLimits limits = damage_limits(field);
  return {loss >= limits.bad ? Damage::bad : loss >= limits.noticeable ? Damage::noticeable : Damage::slight, evidence};
}

Quality judge_case(const Results& results, const Case& each, const std::vector<Contest>& contests, bool eval_only) {
  const auto counts = [&](const Score& score) { return score.is_from_eval || !eval_only; };
  const auto kind_of = [&](size_t measure) -> const ScoreKind& { return *results.measures[measure].kind; };
  const auto is_kl = [&](size_t measure) { return std::string_view(kind_of(measure).field) == "kl"; };
  // Many next tokens are near ties, so a sound language model often makes another first choice.
  const bool goes_by_kl = each.is_language_model && std::ranges::any_of(each.scores, [&](const auto& entry) {
                            return is_kl(entry.first) && counts(entry.second);
                          });
  Quality worst;
  for (const auto& [measure, score] : each.scores) {
    if (!counts(score) || (goes_by_kl && kind_of(measure).of_reference && !is_kl(measure))) continue;
    Quality quality = judge_score(results, measure, score, contests[measure]);
    if (quality.damage > worst.damage) worst = std::move(quality);
  }
  return worst;
}

// Bench may score a model once for all its batch sizes, and has nothing to compare the reference with.
void complete_scores(Results& results) {
  for (Setup& setup : results.setups) {
    std::map<std::pair<std::string, std::string>, std::map<size_t, Score>> of_variant;
    for (const Case& each : setup.cases)
      of_variant[{each.label, each.backend}].insert(each.scores.begin(), each.scores.end());
    for (Case& each : setup.cases) {
      if (!each.error.empty()) continue;
      const auto& shared = of_variant.at({each.label, each.backend});
      each.scores.insert(shared.begin(), shared.end());
    }
  }
  const std::vector<Case*> cases = all_cases(results);
  for (size_t index = 0; const Measure& measure : results.measures) {
    const bool is_from_eval = std::ranges::any_of(
        cases, [&](const Case* each) { return each->scores.contains(index) && each->scores.at(index).is_from_eval; });
    for (Case* each : cases)
      if (measure.kind->of_reference && each->model == measure.reference && each->error.empty())
        each->scores.emplace(index, Score{*measure.kind->of_reference, 0, true, is_from_eval, each->backend});
    ++index;
  }
}

}  // namespace

const Score* score_of(const Case& each, size_t measure) {
  const auto found = each.scores.find(measure);
  return found == each.scores.end() ? nullptr : &found->second;
}

double lead(const ScoreKind& kind, const Score& a, const Score& b) {
  return kind.higher_is_better ? a.value - b.value : b.value - a.value;
}

bool are_level(const Score& a, const Score& b) { return std::abs(a.value - b.value) <= a.error + b.error; }

void judge_quality(Results& results) {
  complete_scores(results);
  const std::vector<Contest> contests = find_contests(results);
  for (Case* each : all_cases(results)) {
    Quality quality = judge_case(results, *each, contests, true);
    if (quality.damage == Damage::unknown) quality = judge_case(results, *each, contests, false);
    if (quality.damage >= each->quality.damage) each->quality = std::move(quality);
  }
}

void drop_redundant_scores(Results& results) {
  const std::vector<Case*> cases = all_cases(results);
  for (size_t measure = 0; measure < results.measures.size(); ++measure) {
    bool is_telling = false, is_replaced = true;
    for (const Case* each : cases) {
      const Score* score = score_of(*each, measure);
      if (!score) continue;
      is_telling |= !score->is_reference;
      is_replaced &= !score->is_from_eval && std::ranges::any_of(each->scores, [&](const auto& other) {
        return other.second.is_from_eval && results.measures[other.first].kind == results.measures[measure].kind;
      });
    }
    if (!is_telling || is_replaced)
      for (Case* each : cases) each->scores.erase(measure);
  }
}

std::optional<size_t> main_measure(const Results& results, const Setup& setup) {
  std::map<size_t, std::pair<size_t, bool>> standing;  // the cases that have it, and whether eval gave it
  for (const Case& each : setup.cases) {
    for (const auto& [measure, score] : each.scores) {
      ++standing[measure].first;
      standing[measure].second |= score.is_from_eval;
    }
  }
  if (standing.empty()) return std::nullopt;
  return std::ranges::max_element(standing, {},
                                  [&](const auto& entry) {
                                    return std::tuple(entry.second,
                                                      kScoreKinds.data() - results.measures[entry.first].kind);
                                  })
      ->first;
}

}  // namespace planish::report
