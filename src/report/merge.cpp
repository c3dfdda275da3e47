#include <algorithm>
#include <deque>
#include <set>
#include <tuple>

#include "base/error.h"
#include "report/reader.h"
#include "report/scores.h"
#include "report/wording.h"

namespace planish::report {
namespace {

constexpr size_t kLongestLabel = 48;

// The last parts of a path or a hub's name; for 0 parts, all of it.
std::string name_ending(const std::string& name, int parts) {
  if (parts == 0) return name;
  size_t start = name.size();
  for (; parts > 0 && start != std::string::npos && start > 0; --parts) start = name.rfind('/', start - 1);
  return elided(start == std::string::npos || start == 0 ? name : name.substr(start + 1), kLongestLabel);
}

std::map<std::string, std::string> short_labels(const std::set<std::string>& names) {
  std::map<std::string, std::string> labels;
  for (const int parts : {1, 2, 3, 0}) {
    std::map<std::string, int> uses;
    for (const std::string& name : names) ++uses[name_ending(name, parts)];
    for (const std::string& name : names)
      if (const std::string label = name_ending(name, parts); uses[label] == 1) labels.emplace(name, label);
  }
  return labels;
}

// A run on the CPU records no device, and the first files no system.
bool may_be_same(const Machine& a, const Machine& b) {
  const auto agree = [](const std::string& x, const std::string& y) { return x.empty() || y.empty() || x == y; };
  return !a.processor.empty() && a.processor == b.processor && agree(a.memory, b.memory) && agree(a.system, b.system) &&
         agree(a.device, b.device);
}

std::string machine_text(const Machine& machine) {
  const std::string text = joined({machine.device, machine.processor, machine.memory, machine.system}, ", ");
  return text.empty() ? "a machine that was not recorded" : text;
}

class Merger {
 public:
  Results merge(const std::vector<ResultFile>& given) {
    for (const ResultFile& file : given) read(file);
    results_.labels = short_labels(names_);
    for (const FileResults& file : files_)
      if (file.kind != ResultKind::eval) add_timed(file);
    // Before eval's scores replace these, so that those from another back end cannot hide a fault of this one.
    judge_quality(results_);
    for (const FileResults& file : files_)
      if (file.kind == ResultKind::eval) add_scored(file);
    judge_quality(results_);
    drop_redundant_scores(results_);
    describe_setups();
    return std::move(results_);
  }

 private:
  void read(const ResultFile& given) {
    FileResults& file = files_.emplace_back(read_results(given, results_.measures));
    cases_ += file.cases.size();
    layers_ += file.quantization ? file.quantization->layers.size() : 0;
    if (cases_ > kMostCases || layers_ > kMostLayers)
      fail("with {} there are more than {} results or {} layers. Report on fewer files.", file.name, kMostCases,
           kMostLayers);
    if (!file.reference.empty()) names_.insert(file.reference);
    for (const FileCase& each : file.cases) {
      names_.insert(each.measured.model);
      if (file.kind == ResultKind::eval) evaluated_.emplace(each.measured.model, each.measured.backend);
    }
    if (file.quantization) results_.quantizations.push_back(std::move(*file.quantization));
    results_.sources.push_back({file.name, file.origin});
    if (!file.faulty_fields.empty())
      results_.warnings.push_back(
          fmt::format("{} has values of the wrong type or out of range in {}. They count as not measured.", file.name,
                      listed(file.faulty_fields)));
    if (file.kind != ResultKind::eval || !file.machine.processor.empty()) machine_of_[&file] = place_machine(file);
  }

  size_t place_machine(const FileResults& file) {
    const auto found =
        std::ranges::find_if(machines_, [&](const auto& known) { return may_be_same(known.first, file.machine); });
    if (found == machines_.end()) {
      machines_.emplace_back(file.machine, file.name);
      return machines_.size() - 1;
    }
    for (const auto field : {&Machine::memory, &Machine::system, &Machine::device})
      if ((found->first.*field).empty()) found->first.*field = file.machine.*field;
    return found - machines_.begin();
  }

  Setup& setup_for(std::optional<size_t> machine, const std::string& workload, const std::string& unit) {
    for (Setup& setup : results_.setups)
      if (setup.machine == machine && setup.workload == workload && setup.unit == unit) return setup;
    return results_.setups.emplace_back(Setup{machine, workload, unit});
  }

  void add_timed(const FileResults& file) {
    const auto has_run = [](const FileCase& each) { return !each.unit.empty(); };
    for (const FileCase& each : file.cases) {
      // A failed case has no unit, so it goes with one that ran: of its own model, if there is any.
      auto peer = std::ranges::find_if(file.cases, [&](const FileCase& other) {
        return has_run(other) && other.measured.model == each.measured.model;
      });
      if (peer == file.cases.end()) peer = std::ranges::find_if(file.cases, has_run);
      const FileCase& placed = has_run(each) || peer == file.cases.end() ? each : *peer;
      Case measured = each.measured;
      if (measured.precision.empty() && placed.measured.model == measured.model)
        measured.precision = placed.measured.precision;
      add_case(setup_for(machine_of_.at(&file), placed.workload, placed.unit), std::move(measured), file);
    }
  }

  void add_case(Setup& setup, Case each, const FileResults& file) {
    each.label = results_.labels.at(each.model);
    const auto earlier = std::ranges::count_if(setup.cases, [&](const Case& other) {
      return std::tie(other.batch, other.backend, other.model) == std::tie(each.batch, each.backend, each.model);
    });
    if (earlier > 0) {
      each.label += fmt::format(" #{}", earlier + 1);
      each.notes.push_back("measured again, in " + file.name);
    }
    setup.cases.push_back(std::move(each));
  }

  void add_scored(const FileResults& file) {
    std::vector<Case> untimed;
    for (const FileCase& scored : file.cases)
      if (!join_scores(file, scored.measured)) untimed.push_back(scored.measured);
    for (const Case& each : untimed) add_case(setup_for_untimed(each), each, file);
  }

  // Beside cases that it can be compared with.
  Setup& setup_for_untimed(const Case& untimed) {
    for (Setup& setup : results_.setups)
      for (const Case& each : setup.cases)
        if (!untimed.scores.empty() && each.scores.contains(untimed.scores.begin()->first)) return setup;
    return results_.setups.size() == 1 ? results_.setups[0] : setup_for({}, "", "");
  }

  // Whether the case already has these scores from a third back end.
  static bool is_borrowed(const Case& each, const Case& scored) {
    return std::ranges::all_of(scored.scores, [&](const auto& entry) {
      const Score* score = score_of(each, entry.first);
      return score && score->is_from_eval;
    });
  }

  bool join_scores(const FileResults& file, const Case& scored) {
    bool has_joined = false;
    bool has_changed = false;
    for (Case* each : all_cases(results_)) {
      if (each->model != scored.model || !each->error.empty()) continue;
      if (each->backend == scored.backend) {
        each->quality = {};
        has_changed |= each->bytes && scored.bytes && each->bytes != scored.bytes;
      } else if (evaluated_.contains({each->model, each->backend}) || is_borrowed(*each, scored)) {
        continue;
      } else if (!scored.backend.empty()) {
        each->notes.push_back("eval's scores were measured on " + scored.backend);
      }
      for (const auto& [measure, score] : scored.scores) each->scores[measure] = score;
      if (!each->bytes) each->bytes = scored.bytes;
      if (each->precision.empty()) each->precision = scored.precision;
      has_joined = true;
    }
    if (has_changed)
      results_.warnings.push_back(fmt::format("{} has another size in {}, so its scores may be those of another file.",
                                              scored.model, file.name));
    return has_joined;
  }

  void describe_setups() {
    std::set<std::pair<std::string, std::string>> workloads;
    for (size_t number = 1; Setup & setup : results_.setups) {
      if (results_.setups.size() > 1) setup.name = fmt::format("setup {}", number++);
      if (!setup.unit.empty()) workloads.emplace(setup.workload, setup.unit);
      setup.description =
          setup.machine ? joined({machine_text(machines_[*setup.machine].first), setup.workload}, "; ") : "not timed";
    }
    if (machines_.size() > 1) {
      std::vector<std::string> each;
      each.reserve(machines_.size());
      for (const auto& [machine, file] : machines_) each.push_back(fmt::format("{} ({})", file, machine_text(machine)));
      results_.warnings.push_back(
          fmt::format("the machines differ: {}. Speeds are compared only within one machine.", listed(each)));
    }
    if (workloads.size() > 1)
      results_.warnings.emplace_back("the settings or units differ. Speeds are compared only within one setup.");
  }

  Results results_;
  std::deque<FileResults> files_;
  std::vector<std::pair<Machine, std::string>> machines_;  // with the first file from each
  std::map<const FileResults*, size_t> machine_of_;
  std::set<std::string> names_;
  std::set<std::pair<std::string, std::string>> evaluated_;  // models and back ends
  size_t cases_ = 0;
  size_t layers_ = 0;
};

}  // namespace

Results merge_results(const std::vector<ResultFile>& files) {
  if (files.empty()) fail<UsageError>("there are no results to report on. Give a file from bench -o.");
  return Merger().merge(files);
}

}  // namespace planish::report
