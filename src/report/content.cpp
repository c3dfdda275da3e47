#include "report/content.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <set>

#include "base/plain_text.h"
#include "report/scores.h"
#include "report/wording.h"

namespace planish::report {
namespace {

// Builds a table column by column, and leaves out those with nothing in them.
template <class Item>
class TableMaker {
 public:
  TableMaker(std::string caption, const std::vector<Item>& items) : items_(items), table_{std::move(caption)} {
    table_.rows.resize(items.size());
  }

  void add(Column column, const std::function<Cell(const Item&)>& cell_of) {
    std::vector<Cell> cells;
    std::ranges::transform(items_, std::back_inserter(cells), cell_of);
    if (std::ranges::all_of(cells, &std::string::empty, &Cell::text)) return;
    table_.columns.push_back(std::move(column));
    for (size_t row = 0; row < cells.size(); ++row) table_.rows[row].push_back(std::move(cells[row]));
  }

  void add_text(const char* title, std::string Item::* field) {
    add({title, "", true}, [&](const Item& item) { return Cell{item.*field}; });
  }

  void add_figure(Column column, Figure Item::* field, std::string (*text_of)(double) = number_text) {
    add(std::move(column),
        [&](const Item& item) { return item.*field ? Cell{text_of(*(item.*field)), item.*field} : Cell{}; });
  }

  Table take() { return std::move(table_); }

 private:
  const std::vector<Item>& items_;
  Table table_;
};

class Composer {
 public:
  explicit Composer(const Results& results) : results_(results) {}

  Content compose() {
    content_ = {.title = title(), .findings = conclude(results_), .warnings = results_.warnings};
    for (const Setup& setup : results_.setups)
      if (!is_only_analyzed(setup)) content_.tables.push_back(case_table(setup));
    for (const Quantization& quantization : results_.quantizations) {
      if (quantization.layers.empty()) continue;
      if (quantization.kind == ResultKind::analyze) content_.tables.push_back(worst_layer_table(quantization));
      content_.layer_tables.push_back(layer_table(quantization));
    }
    add_key();
    content_.sources = results_.sources;
    for (const auto& [model, label] : results_.labels)
      if (model != label) content_.sources.push_back({label, model});
    return std::move(content_);
  }

 private:
  std::string title() const {
    const std::vector<const Case*> cases = all_cases(results_);
    if (results_.quantizations.size() == 1 && cases.size() == 2)
      return fmt::format("Before and after {}: {}",
                         results_.quantizations[0].kind == ResultKind::compress ? "compressing" : "quantizing",
                         cases[1]->label);
    if (results_.quantizations.size() == 1 && cases.size() == 1) return "What rounding does to " + cases[0]->label;
    std::set<std::string> models, backends;
    for (const Case* each : cases) {
      models.insert(each->model);
      if (!each->backend.empty()) backends.insert(each->backend);
    }
    const std::string others = models.size() > 1 ? counted(models.size() - 1, "other model") : "";
    return joined({joined({cases[0]->label, others}, " and "), listed({backends.begin(), backends.end()})}, " on ");
  }

  // Its table would hold only names.
  bool is_only_analyzed(const Setup& setup) const {
    return setup.unit.empty() && std::ranges::all_of(setup.cases, [&](const Case& each) {
             const auto is_its_analysis = [&](const Quantization& other) {
               return other.kind == ResultKind::analyze && other.model == each.model;
             };
             return each.scores.empty() && each.error.empty() &&
                    std::ranges::any_of(results_.quantizations, is_its_analysis);
           });
  }

  Table case_table(const Setup& setup) {
    const bool is_text = std::ranges::any_of(setup.cases, &Case::is_language_model);
    TableMaker<Case> table(joined({capitalized(setup.name), setup.description}, ": "), setup.cases);
    table.add_text("Model", &Case::label);
    table.add_text("Precision", &Case::precision);
    table.add_text("Back end", &Case::backend);
    table.add_figure({"Batch"}, &Case::batch, whole_text);
    table.add_figure({is_text ? "Decoding" : "Throughput", setup.unit}, &Case::throughput);
    table.add_figure({"Noise"}, &Case::spread, [](double spread) { return fmt::format("±{:.1f}%", 100 * spread); });
    table.add_figure({is_text ? "Step" : "Latency", "p50 ms"}, &Case::p50_ms);
    table.add_figure({.title = "p95", .unit = "ms", .is_detail = true}, &Case::p95_ms);
    table.add_figure({"p99", "ms"}, &Case::p99_ms);
    table.add_figure({"Prompt", "tokens/s"}, &Case::prompt_rate);
    table.add_figure({"First token", "ms"}, &Case::first_token_ms);
    table.add_figure({.title = "Load", .unit = "ms", .is_detail = true}, &Case::load_ms);
    table.add_figure({"Size"}, &Case::bytes, size_text);
    table.add_figure({"Bits", "per weight"}, &Case::bits_per_weight);
    table.add_figure({"Memory", "peak"}, &Case::peak_bytes, size_text);
    add_scores(setup, table);
    table.add_figure({"Time", "vs baseline"}, &Case::baseline_change,
                     [](double change) { return fmt::format("{:+.1f}%", 100 * change); });
    table.add({"Remarks", "", true}, [&](const Case& each) { return Cell{remarks(each)}; });
    return table.take();
  }

  void add_scores(const Setup& setup, TableMaker<Case>& table) {
    std::set<size_t> used;
    for (const Case& each : setup.cases)
      for (const auto& entry : each.scores) used.insert(entry.first);
    const std::optional<size_t> main = main_measure(results_, setup);
    for (const ScoreKind& kind : kScoreKinds) {
      for (const size_t index : used) {
        if (results_.measures[index].kind != &kind) continue;
        const bool is_detail = index != main && std::ranges::all_of(setup.cases, [&](const Case& each) {
                                 return !score_of(each, index) || score_of(each, *main);
                               });
        const std::string basis = basis_text(results_, results_.measures[index]);
        const size_t note = note_number("scored " + basis);
        table.add({capitalized(kind.title), fmt::format("note {}", note), false, is_detail}, [&](const Case& each) {
          const Score* score = score_of(each, index);
          return score ? Cell{score_text(kind, *score), score->value} : Cell{};
        });
      }
    }
  }

  std::string remarks(const Case& each) {
    std::set<size_t> numbers;
    if (!each.error.empty()) numbers.insert(note_number("failed: " + each.error));
    for (const std::string& note : each.notes) numbers.insert(note_number(note));
    std::vector<std::string> parts{each.error.empty() ? "" : "failed", damage_text(each.quality.damage),
                                   each.has_regressed ? "regressed" : ""};
    for (const size_t number : numbers) parts.push_back(fmt::format("note {}", number));
    return joined(parts, ", ");
  }

  size_t note_number(const std::string& text) {
    const auto [entry, is_new] = note_numbers_.emplace(text, note_numbers_.size() + 1);
    if (is_new) content_.notes.push_back({fmt::format("Note {}", entry->second), text});
    return entry->second;
  }

  Table layer_table(const Quantization& quantization) const {
    const std::vector<Layer>& layers = quantization.layers;
    TableMaker<Layer> table(counted(layers.size(), "layer") + " of " + results_.labels.at(quantization.model), layers);
    table.add({"No."}, [&](const Layer& layer) {
      const auto number = static_cast<double>(&layer - layers.data() + 1);
      return Cell{whole_text(number), number};
    });
    add_layer_columns(quantization, table);
    return table.take();
  }

  Table worst_layer_table(const Quantization& analysis) const {
    constexpr size_t kMostRows = 10;
    std::vector<Layer> layers = analysis.layers;
    std::ranges::stable_sort(layers, std::greater{}, &Layer::harm);
    layers.resize(std::min(layers.size(), kMostRows));
    TableMaker<Layer> table(fmt::format("The worst {} of {} of {}", layers.size(),
                                        counted(analysis.layers.size(), "layer"), results_.labels.at(analysis.model)),
                            layers);
    add_layer_columns(analysis, table);
    return table.take();
  }

  static void add_layer_columns(const Quantization& quantization, TableMaker<Layer>& table) {
    table.add_text("Layer", &Layer::name);
    table.add_text("Type", &Layer::type);
    table.add_figure({"Weights"}, &Layer::weights, whole_text);
    table.add_figure({"Bits", "per weight"}, &Layer::bits);
    const auto percent = [](double error) { return number_text(100 * error) + "%"; };
    const auto brief = [](double number) { return fmt::format("{:.3g}", number); };
    table.add_figure({"Rounded alone", quantization.measure}, &Layer::alone, brief);
    table.add_figure({"All but this", quantization.measure}, &Layer::without, brief);
    table.add_figure({"Rounding error", "of the RMS"}, &Layer::error, percent);
    table.add_figure({"Drift", "of the RMS"}, &Layer::drift, percent);
    table.add_figure({"Least", "seen"}, &Layer::least, brief);
    table.add_figure({"Greatest", "seen"}, &Layer::greatest, brief);
    table.add_figure({.title = "Least", .unit = "on the grid", .is_detail = true}, &Layer::grid_least, brief);
    table.add_figure({.title = "Greatest", .unit = "on the grid", .is_detail = true}, &Layer::grid_greatest, brief);
    table.add({"Histogram", "logarithmic", true}, [](const Layer& layer) { return Cell{sparkline(layer.histogram)}; });
  }

  void add_key() {
    const std::vector<const Case*> cases = all_cases(results_);
    const auto add_if = [&](const auto& applies, const char* subject, const std::string& text) {
      if (std::ranges::any_of(cases, applies)) content_.key.push_back({subject, text});
    };
    add_if([](const Case* each) { return each->spread.has_value(); }, "Noise",
           "that of the median time. Two speeds are level if their ranges overlap.");
    add_if([](const Case* each) { return each->throughput && !each->spread; }, "Assumed noise",
           fmt::format("±{:.0f}% where none was measured.", 100 * kAssumedSpread));
    add_if([](const Case* each) { return !each->scores.empty(); }, "Scores", "± is one standard error.");
  }

  const Results& results_;
  Content content_;
  std::map<std::string, size_t> note_numbers_;
};

}  // namespace

Content compose(const Results& results) { return Composer(results).compose(); }

}  // namespace planish::report
