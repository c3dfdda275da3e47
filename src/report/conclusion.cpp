#include "report/conclusion.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <set>

#include "report/scores.h"
#include "report/wording.h"

namespace planish::report {
namespace {

using Ranking = std::vector<const Case*>;

struct Race {
  Figure Case::* field;
  bool higher_is_better;
  std::string unit;
  double least_spread = 0;

  double speed(const Case& each) const { return higher_is_better ? *(each.*field) : 1 / *(each.*field); }
  std::string figure(const Case& each) const { return number_text(*(each.*field)) + " " + unit; }
  std::string entry(const Case& each) const { return fmt::format("{} ({})", case_text(each), figure(each)); }
  double noise(const Case& each) const {
    return *(each.*field) * std::max(each.spread.value_or(kAssumedSpread), least_spread);
  }
  bool is_level(const Case& a, const Case& b) const {
    return std::abs(*(a.*field) - *(b.*field)) <= noise(a) + noise(b);
  }
};

template <class Order>
Ranking rank_by(const Setup& setup, Figure Case::* field, const Order& order) {
  Ranking ranking;
  for (const Case& each : setup.cases)
    if (each.*field) ranking.push_back(&each);
  std::ranges::stable_sort(ranking, order, [&](const Case* each) { return *(each->*field); });
  return ranking;
}

Ranking fastest_first(const Setup& setup, const Race& race) {
  Ranking ranking =
      race.higher_is_better ? rank_by(setup, race.field, std::greater()) : rank_by(setup, race.field, std::less());
  if (race.field == &Case::prompt_rate && !ranking.empty()) {  // larger batches would only repeat the same names
    const Figure least = std::ranges::min(ranking, {}, &Case::batch)->batch;
    std::erase_if(ranking, [&](const Case* each) { return each->batch != least; });
  }
  return ranking;
}

// The first that is sound, or else the first of the least damaged.
const Case& recommended(const Ranking& ranking) {
  return **std::ranges::min_element(ranking, {},
                                    [](const Case* each) { return std::max(each->quality.damage, Damage::slight); });
}

std::string damage_clause(const Case& each) {
  return fmt::format("{} ({})", damage_text(each.quality.damage), each.quality.evidence);
}

class SetupJudge {
 public:
  SetupJudge(const Results& results, const Setup& setup) : results_(results), setup_(setup) {}

  std::vector<Finding> findings() {
    std::set<Figure> batches;
    for (const Case& each : setup_.cases)
      if (each.throughput || each.p50_ms) batches.insert(each.batch);
    const Race throughput{&Case::throughput, true, setup_.unit};
    const Race latency{&Case::p50_ms, false, "ms"};
    const Case* pick = add_speed(batches.size() > 1 ? "Highest throughput" : "Fastest", "Throughput", throughput);
    if (batches.size() > 1 || !pick) add_speed("Lowest latency", "Latency", latency);
    // The spread is that of the decoding steps, of which there are many more than prompts.
    add_speed("Fastest prompt", "Prompt", {&Case::prompt_rate, true, "tokens/s", kAssumedSpread});
    add_score(pick);
    add_size();
    if (pick) add_back_ends(throughput, pick->backend);
    return std::move(findings_);
  }

 private:
  void add(const std::string& topic, std::string figure, std::vector<std::string> sentences, bool is_alarming = false) {
    std::erase(sentences, "");
    findings_.push_back({joined({topic, setup_.name}, " in "), std::move(figure), std::move(sentences), is_alarming});
  }

  std::string own_caveat(const Case& pick) const {
    if (pick.quality.is_damaged()) return fmt::format("It is {}.", damage_clause(pick));
    return pick.scores.empty() && main_measure(results_, setup_) ? "It was not scored." : "";
  }

  const Case* add_speed(const char* topic, const char* topic_if_alone, const Race& race) {
    const Ranking ranking = fastest_first(setup_, race);
    if (ranking.empty()) return nullptr;
    const Case& pick = recommended(ranking);
    Ranking level{&pick}, slower;
    for (const Case* other : ranking)
      if (other != &pick && other->quality.damage <= std::max(pick.quality.damage, Damage::slight))
        (race.is_level(pick, *other) ? level : slower).push_back(other);
    std::vector<std::string> peers;
    for (const Case* other : level | std::views::drop(1)) peers.push_back(race.entry(*other));

    std::vector<std::string> sentences{
        case_text(pick) + (peers.empty() ? "." : ", level within the noise with " + listed(peers) + "."),
        own_caveat(pick)};

    for (const Case* other : yardsticks(level, slower))
      sentences.push_back(fmt::format("It is {}× as fast as {}.", number_text(race.speed(pick) / race.speed(*other)),
                                      race.entry(*other)));
    if (const Case& first = *ranking[0]; !race.is_level(first, pick))
      sentences.push_back(fmt::format("{} is faster, but {}.", race.entry(first), damage_clause(first)));
    add(ranking.size() > 1 ? topic : topic_if_alone, race.figure(pick), sentences, pick.quality.is_damaged());
    return &pick;
  }

  // What a user would otherwise run, each at its best: another back end, and the first model or else another one.
  Ranking yardsticks(const Ranking& level, const Ranking& slower) const {
    const auto is_new = [&](std::string Case::* field, const Case* each) {
      return std::ranges::count(level, each->*field, field) == 0;
    };
    const Case* first = setup_.cases.data();
    const auto backend = std::ranges::find_if(slower, [&](const Case* each) { return is_new(&Case::backend, each); });
    const auto model = std::ranges::find_if(slower, [&](const Case* each) {
      return is_new(&Case::label, each) && (each->label == first->label || !is_new(&Case::label, first));
    });
    Ranking found;
    if (backend != slower.end()) found.push_back(*backend);
    if (model != slower.end() && model != backend) found.push_back(*model);
    return found;
  }

  // Of the fastest, if that has a score to tell, and otherwise of the best.
  void add_score(const Case* fastest) {
    const std::optional<size_t> measure = main_measure(results_, setup_);
    if (!measure) {
      if (fastest) add("Accuracy", "not measured", {"Check it with planish eval before choosing by speed."});
      return;
    }
    const ScoreKind& kind = *results_.measures[*measure].kind;
    const auto score = [&](const Case* each) -> const Score& { return each->scores.at(*measure); };
    Ranking ranking;
    for (const Case& each : setup_.cases)
      if (score_of(each, *measure) && !score(&each).is_reference) ranking.push_back(&each);
    if (ranking.empty()) return;
    std::ranges::stable_sort(ranking, [&](const Case* a, const Case* b) { return lead(kind, score(a), score(b)) > 0; });
    const Case* subject = std::ranges::count(ranking, fastest) ? fastest : ranking[0];
    const auto rival = std::ranges::find_if(ranking, [&](const Case* each) { return each->model != subject->model; });
    std::string comparison;
    if (rival != ranking.end() && (!kind.of_reference || subject != fastest))
      comparison = fmt::format("That is {} {} ({}).",
                               are_level(score(subject), score(*rival))        ? "level within the noise with"
                               : lead(kind, score(subject), score(*rival)) > 0 ? "better than"
                                                                               : "worse than",
                               scored_text(**rival, score(*rival)), score_text(kind, score(*rival)));
    add(capitalized(kind.title), score_text(kind, score(subject)),
        {fmt::format("{}, {}.", scored_text(*subject, score(subject)),
                     basis_text(results_, results_.measures[*measure])),
         own_caveat(*subject), comparison},
        subject->quality.is_damaged());
  }

  void add_size() {
    const Ranking ranking = rank_by(setup_, &Case::bytes, std::less());
    if (ranking.empty() || ranking.front()->bytes == ranking.back()->bytes ||
        ranking.front()->label == ranking.back()->label)
      return;
    const Case& pick = recommended(ranking);
    const Case& smallest = *ranking.front();
    const Case& largest = *ranking.back();
    const auto entry = [](const Case& each) {
      return fmt::format("{}, at {}", model_text(each), size_text(*each.bytes));
    };
    std::vector<std::string> sentences{model_text(pick) + ".", own_caveat(pick)};
    if (pick.bytes < largest.bytes)
      sentences.push_back(
          fmt::format("It is {}% of the size of {}.", number_text(100 * *pick.bytes / *largest.bytes), entry(largest)));
    if (smallest.bytes < pick.bytes)
      sentences.push_back(fmt::format("{}, is smaller, but {}.", entry(smallest), damage_clause(smallest)));
    add("Smallest", size_text(*pick.bytes), sentences, pick.quality.is_damaged());
  }

  // Like for like: the same model at the same batch size.
  void add_back_ends(const Race& race, const std::string& backend) {
    std::map<std::pair<std::string, Figure>, const Case*> own;
    for (const Case& each : setup_.cases)
      if (each.throughput && each.backend == backend) own[{each.label, each.batch}] = &each;
    struct Tally {
      int faster = 0, level = 0, slower = 0;
    };
    std::map<std::string, Tally> tallies;
    for (const Case& each : setup_.cases) {
      const auto pair = own.find({each.label, each.batch});
      if (!each.throughput || each.backend == backend || pair == own.end()) continue;
      // A back end that gets the wrong answer has not done the same work.
      if ((each.quality.damage == Damage::bad) != (pair->second->quality.damage == Damage::bad)) continue;
      Tally& tally = tallies[each.backend];
      ++(race.is_level(*pair->second, each)           ? tally.level
         : pair->second->throughput > each.throughput ? tally.faster
                                                      : tally.slower);
    }
    for (const auto& [rival, tally] : tallies) {
      const int most = std::max({tally.faster, tally.level, tally.slower});
      const std::string outcome = most == tally.level ? "level" : (most == tally.faster ? backend : rival) + " faster";
      add(fmt::format("{} against {}", backend, rival),
          most > tally.level && tally.faster == tally.slower
              ? "even"
              : fmt::format("{} in {} of {}", outcome, most, tally.faster + tally.level + tally.slower),
          {"With the same model and batch size.",
           fmt::format("{} is faster in {}, {} in {}, and they are level in {}.", backend,
                       counted(tally.faster, "case"), rival, tally.slower, tally.level)});
    }
  }

  const Results& results_;
  const Setup& setup_;
  std::vector<Finding> findings_;
};

void add_troubles(const Results& results, std::vector<Finding>& findings) {
  std::vector<std::string> failed, regressed;
  const std::vector<const Case*> cases = all_cases(results);
  for (const Case* each : cases) {
    if (!each->error.empty()) failed.push_back(case_text(*each));
    if (each->has_regressed) regressed.push_back(case_text(*each));
  }
  for (const auto& [topic, names] : {std::pair{"Slower than the baseline", &regressed}, {"Failed", &failed}})
    if (!names->empty())
      findings.push_back(
          {topic, fmt::format("{} of {}", names->size(), counted(cases.size(), "case")), {listed(*names) + "."}, true});
}

Finding verdict_of(const Results& results, const Quantization& quantization) {
  const size_t end = std::min(quantization.verdict.find_first_of(":;"), quantization.verdict.size());
  const bool is_damaged = std::ranges::any_of(all_cases(results), [&](const Case* each) {
    return each->model == quantization.model && each->quality.is_damaged();
  });
  return {"Verdict",
          quantization.verdict.substr(0, end),
          {results.labels.at(quantization.model) + quantization.verdict.substr(end) + "."},
          is_damaged};
}

}  // namespace

std::vector<Finding> conclude(const Results& results) {
  std::vector<Finding> findings;
  for (const Quantization& quantization : results.quantizations)
    if (!quantization.verdict.empty()) findings.push_back(verdict_of(results, quantization));
  for (const Setup& setup : results.setups)
    std::ranges::move(SetupJudge(results, setup).findings(), std::back_inserter(findings));
  add_troubles(results, findings);
  if (findings.empty()) findings.push_back({"Conclusion", "none", {"The files hold no speeds or scores."}, true});
  return findings;
}

std::string finding_text(const Finding& finding) {
  return fmt::format("{}: {}. {}", finding.topic, finding.figure, joined(finding.sentences, " "));
}

}  // namespace planish::report
