#include <fmt/format.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/strings.h"
#include "report/charts.h"
#include "report/wording.h"

namespace planish::report {
namespace {

struct Bar {
  const Case* of;
  double value;
  std::string figure;
  double spread = 0;
  bool is_of_back_end = true;
};

struct BarGroup {
  std::string heading;
  std::vector<Bar> bars;
};

// The same in every report. Each bar also names its back end, so nothing depends on telling colours apart.
LegendEntry back_end_key(const std::string& backend) {
  static const std::map<std::string, LegendEntry> known{{"cpu", {"cpu: planish", "fill colour1"}},
                                                        {"ort", {"ort: ONNX Runtime", "fill colour2"}},
                                                        {"cuda", {"cuda: planish", "fill colour3"}},
                                                        {"ort-cuda", {"ort-cuda: ONNX Runtime", "fill colour4"}},
                                                        {"trt", {"trt: TensorRT", "fill colour5"}}};
  return known.contains(backend) ? known.at(backend) : LegendEntry{backend, "fill colour0"};
}

std::string bar_detail(const Bar& bar) {
  const std::string detail =
      joined({elided(untold_precision(*bar.of), 16), bar.is_of_back_end ? elided(bar.of->backend, 12) : ""}, " · ");
  return detail.empty() ? "" : " · " + detail;
}

const char* bar_remark(const Bar& bar) {
  const Damage damage = bar.of->quality.damage;
  return damage == Damage::bad ? " damaged" : damage == Damage::noticeable ? " changed" : "";
}

double bar_reach(const Bar& bar) { return bar.value * (1 + std::min(bar.spread, 1.0)); }

class BarPanel {
 public:
  BarPanel(Canvas& canvas, const Setup& setup, const std::vector<BarGroup>& groups) : canvas_(canvas) {
    std::set<std::string> backends;
    bool has_damage = false;
    double names = 0;
    for (const BarGroup& group : groups) {
      for (const Bar& bar : group.bars) {
        if (bar.is_of_back_end && !bar.of->backend.empty()) backends.insert(bar.of->backend);
        has_damage |= bar.of->quality.is_damaged();
        names = std::max(names, text_width(bar.of->label + bar_detail(bar)));
      }
    }
    has_names_above_ = names > 0.5 * canvas.right() || canvas.right() < 400;
    left_ = Canvas::kMargin + (has_names_above_ ? 0 : names + 8);

    canvas.paragraph(joined({capitalized(setup.name), setup.description}, ": "));
    std::vector<LegendEntry> legend;
    std::ranges::transform(backends, std::back_inserter(legend), back_end_key);
    if (has_damage) legend.push_back({"lost accuracy", "fill colour0 hollow"});
    canvas.legend(legend);
  }

  /// The groups share an axis, whose numbers are multiples of `unit`.
  void draw(const std::vector<BarGroup>& groups, const std::string& axis_title, double unit = 1) {
    double most = 0;
    for (const BarGroup& group : groups)
      for (const Bar& bar : group.bars) most = std::max(most, bar_reach(bar) / unit);
    double length = canvas_.right() - left_;  // as much as leaves room for every figure
    for (const BarGroup& group : groups) {
      for (const Bar& bar : group.bars) {
        const double room = canvas_.right() - left_ - 6 - text_width(bar.figure + bar_remark(bar));
        length = std::min(length, room * most * unit / bar_reach(bar));
      }
    }
    const Axis axis = Axis::up_to(most, left_, left_ + length);
    for (const BarGroup& group : groups) {
      canvas_.advance(8);
      canvas_.paragraph(group.heading, "heading");
      canvas_.advance(2);
      for (const Bar& bar : group.bars) draw_bar(bar, axis, unit);
    }
    canvas_.horizontal_axis(axis, axis_title);
  }

 private:
  void draw_bar(const Bar& bar, const Axis& axis, double unit) {
    constexpr double kRow = 20, kThickness = 13;
    const std::string detail = bar_detail(bar);
    if (has_names_above_) {
      const std::string shown = fitted(detail, canvas_.right() / 2);
      canvas_.text(left_, canvas_.y() + 9, fitted(bar.of->label, canvas_.right() - left_ - text_width(shown)), "",
                   shown);
      canvas_.advance(16);
    } else {
      canvas_.text(left_ - 8, canvas_.y() + kRow / 2, bar.of->label, "end", detail);
    }
    const double y = canvas_.y() + kRow / 2;
    canvas_.grid(axis, canvas_.y(), canvas_.y() + kRow);
    const double end = axis.at(bar.value / unit);
    const double reach = axis.at(bar_reach(bar) / unit);
    canvas_.box(
        left_, y - kThickness / 2, std::max(end - left_, 1.0), kThickness,
        back_end_key(bar.is_of_back_end ? bar.of->backend : "").style + (bar.of->quality.is_damaged() ? " hollow" : ""),
        bar.is_of_back_end ? case_text(*bar.of) : model_text(*bar.of));
    if (bar.spread > 0) canvas_.line(2 * end - reach, y, reach, y, "whisker");
    canvas_.text(reach + 6, y, bar.figure, "halo", bar_remark(bar));
    canvas_.advance(kRow);
  }

  Canvas& canvas_;
  bool has_names_above_;
  double left_;
};

// The best bar of each batch size comes first.
std::vector<BarGroup> by_batch(const Setup& setup, Figure Case::* field, std::string (*text_of)(double)) {
  const bool is_timing = field != &Case::peak_bytes;
  std::map<Figure, std::vector<Bar>> batches;
  for (const Case& each : setup.cases)
    if (const Figure value = each.*field)
      batches[each.batch].push_back({&each, *value, text_of(*value), is_timing ? each.spread.value_or(0) : 0});
  std::vector<BarGroup> groups;
  for (auto& [batch, bars] : batches) {
    std::ranges::stable_sort(bars, {},
                             [&](const Bar& bar) { return field == &Case::throughput ? -bar.value : bar.value; });
    groups.push_back({batch ? "Batch " + whole_text(*batch) : "Unknown batch size", std::move(bars)});
  }
  return groups;
}

void add_footnotes(Canvas& canvas, const Setup& setup) {
  if (std::ranges::any_of(setup.cases, [](const Case& each) { return each.spread > 0; }))
    canvas.paragraph("The line at the end of a bar is its noise. Bars whose lines overlap are level.");
  std::vector<std::string> failed;
  for (const Case& each : setup.cases)
    if (!each.error.empty()) failed.push_back(case_text(each));
  if (!failed.empty()) canvas.paragraph("Failed: " + listed(failed) + ".");
}

// A model's size is named by back end only where it differs between them, as after an export.
BarGroup file_sizes(const Setup& setup) {
  std::map<std::string, std::set<double>> sizes;
  BarGroup group{"File size"};
  for (const Case& each : setup.cases)
    if (each.bytes && sizes[each.label].insert(*each.bytes).second)
      group.bars.push_back({&each, *each.bytes, size_text(*each.bytes)});
  for (Bar& bar : group.bars) bar.is_of_back_end = sizes[bar.of->label].size() > 1;
  std::ranges::stable_sort(group.bars, {}, &Bar::value);
  return group;
}

}  // namespace

bool draw_throughput(const Results& results, Canvas& canvas) {
  bool has_drawn = false;
  for (const Setup& setup : results.setups) {
    const std::vector<BarGroup> groups = by_batch(setup, &Case::throughput, number_text);
    if (groups.empty()) continue;
    if (std::exchange(has_drawn, true)) canvas.divide();
    BarPanel(canvas, setup, groups).draw(groups, setup.unit + ", higher is better");
    add_footnotes(canvas, setup);
  }
  return has_drawn;
}

bool draw_latency(const Results& results, Canvas& canvas) {
  bool has_drawn = false;
  for (const Setup& setup : results.setups) {
    const std::vector<BarGroup> groups = by_batch(setup, &Case::p50_ms, number_text);
    if (groups.empty()) continue;
    if (std::exchange(has_drawn, true)) canvas.divide();
    const char* what = groups[0].bars[0].of->is_language_model ? "decoding step" : "run";
    BarPanel panel(canvas, setup, groups);
    // On one axis, the largest batch would leave no length to the smallest.
    for (const BarGroup& group : groups) panel.draw({group}, fmt::format("median ms a {}, lower is better", what));
    add_footnotes(canvas, setup);
  }
  return has_drawn;
}

bool draw_sizes(const Results& results, Canvas& canvas) {
  bool has_drawn = false;
  for (const Setup& setup : results.setups) {
    std::vector<BarGroup> groups = by_batch(setup, &Case::peak_bytes, size_text);
    if (groups.size() > 2) groups.erase(groups.begin() + 1, groups.end() - 1);
    for (BarGroup& group : groups) group.heading = "Peak host memory, " + lower_case(group.heading);
    if (BarGroup sizes = file_sizes(setup); !sizes.bars.empty()) groups.insert(groups.begin(), std::move(sizes));
    if (groups.empty()) continue;
    if (std::exchange(has_drawn, true)) canvas.divide();
    double most = 0;
    for (const BarGroup& group : groups) most = std::max(most, group.bars.back().value);
    const SizeUnit unit = size_unit_for(most);
    BarPanel(canvas, setup, groups).draw(groups, fmt::format("{}, lower is better", unit.name), unit.bytes);
  }
  return has_drawn;
}

}  // namespace planish::report
