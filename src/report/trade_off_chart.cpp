#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "report/charts.h"
#include "report/scores.h"
#include "report/wording.h"

namespace planish::report {
namespace {

struct Point {
  const Case* of;
  Score score;
  std::string name;
  bool is_best = false;
  double x = 0, y = 0;
};

struct Area {
  double left, top, right, bottom;

  bool meets(const Area& other) const {
    return left < other.right && other.left < right && top < other.bottom && other.top < bottom;
  }
  bool holds(const Area& other) const {
    return left <= other.left && other.right <= right && top <= other.top && other.bottom <= bottom;
  }
};

bool is_same_size(const Case& a, const Case& b) { return std::abs(*a.bytes - *b.bytes) <= 0.01 * *a.bytes; }

// A model is one point, unless its back ends differ in size or score. The smallest comes first.
std::vector<Point> points_of(const Setup& setup, size_t measure) {
  constexpr double kInvisible = 1e-3;
  std::map<std::string, std::vector<Point>> by_model;
  for (const Case& each : setup.cases) {
    const Score* score = score_of(each, measure);
    if (!score || !each.bytes) continue;
    std::vector<Point>& known = by_model[each.label];
    if (std::ranges::none_of(known, [&](const Point& point) {
          return point.score.backend == score->backend ||
                 (is_same_size(*point.of, each) && point.of->quality.damage == each.quality.damage &&
                  (are_level(point.score, *score) || std::abs(point.score.value - score->value) < kInvisible));
        }))
      known.push_back({&each, *score});
  }
  std::vector<Point> points;
  for (const auto& [label, known] : by_model)
    for (const Point& point : known)
      points.push_back(
          {point.of, point.score, known.size() > 1 ? scored_text(*point.of, point.score) : model_text(*point.of)});
  std::ranges::stable_sort(points, {}, [](const Point& point) { return point.of->bytes; });
  return points;
}

// Best are those that no other beats: by being smaller and at least level, or as small and clearly better.
void mark_best(std::vector<Point>& points, const ScoreKind& kind) {
  const auto is_usable = [](const Point& point) { return point.of->quality.damage != Damage::bad; };
  for (Point& point : points) {
    point.is_best = is_usable(point) && std::ranges::none_of(points, [&](const Point& other) {
                      const bool is_level = are_level(other.score, point.score);
                      const bool is_ahead = lead(kind, other.score, point.score) > 0;
                      if (!is_usable(other)) return false;
                      if (is_same_size(*point.of, *other.of)) return is_ahead && !is_level;
                      return other.of->bytes < point.of->bytes && (is_ahead || is_level);
                    });
  }
}

// One broken model would press all the others onto a line. Returns what was taken out.
std::vector<std::string> remove_outliers(std::vector<Point>& points, const ScoreKind& kind) {
  constexpr double kReach = 5;
  std::set<double> usable;
  for (const Point& point : points)
    if (point.of->quality.damage != Damage::bad)
      usable.insert({point.score.value - point.score.error, point.score.value + point.score.error});
  std::vector<std::string> removed;
  if (usable.size() < 3) return removed;
  const double least = *usable.begin(), most = *usable.rbegin();
  std::erase_if(points, [&](const Point& point) {
    const bool is_far = std::max(least - point.score.value, point.score.value - most) > kReach * (most - least);
    if (is_far) removed.push_back(fmt::format("{} ({})", point.name, score_text(kind, point.score)));
    return is_far;
  });
  return removed;
}

// Puts the name in the nearest free place, with a line to its point if that is far.
bool place_name(Canvas& canvas, const Point& point, const Area& plot, std::vector<Area>& taken) {
  constexpr double kHalfLine = 8, kNear = 9, kGap = 8;
  constexpr std::array<std::pair<int, int>, 8> kDirections{
      {{1, 0}, {-1, 0}, {1, -1}, {1, 1}, {-1, -1}, {-1, 1}, {0, -1}, {0, 1}}};
  const std::string name = fitted(point.name, 0.62 * (plot.right - plot.left));
  const double width = text_width(name);
  for (int step = 0; step < 12; ++step) {
    for (const auto& [across, down] : kDirections) {
      const double x = point.x + across * (kNear + (down ? 4 : 8) * step);
      const double y = point.y + down * (kNear + 6 + 9 * step);
      const double left = x - (1 - across) * width / 2;
      const Area area{left, y - kHalfLine, left + width, y + kHalfLine};
      if (!plot.holds(area) || std::ranges::any_of(taken, [&](const Area& other) { return area.meets(other); }))
        continue;
      taken.push_back({area.left - kGap, area.top, area.right + kGap, area.bottom});
      if (down || step)
        canvas.backdrop_line(point.x, point.y, x - 2 * across, across ? y : y - down * kHalfLine, "leader");
      canvas.text(x, y, name, across > 0 ? "halo" : across < 0 ? "halo end" : "halo middle");
      return true;
    }
  }
  return false;
}

// Returns how many found no place.
size_t name_points(Canvas& canvas, std::vector<Point> points, const Area& plot) {
  constexpr size_t kMostNames = 40;
  constexpr double kRadius = 7;
  std::vector<Area> taken;
  taken.reserve(points.size() + kMostNames);
  for (const Point& point : points)
    taken.push_back({point.x - kRadius, point.y - kRadius, point.x + kRadius, point.y + kRadius});
  std::ranges::stable_partition(points, &Point::is_best);
  // Names also keep off the line that joins the best.
  for (size_t index = 1; index < std::min(points.size(), kMostNames) && points[index].is_best; ++index) {
    const Point &from = points[index - 1], &to = points[index];
    const int steps = static_cast<int>(std::hypot(to.x - from.x, to.y - from.y) / kRadius);
    for (int step = 1; step < steps; ++step) {
      const double x = std::lerp(from.x, to.x, 1.0 * step / steps), y = std::lerp(from.y, to.y, 1.0 * step / steps);
      taken.push_back({x, y, x, y});
    }
  }
  size_t unnamed = points.size();
  for (size_t index = 0; index < std::min(points.size(), kMostNames); ++index)
    unnamed -= place_name(canvas, points[index], plot, taken) ? 1 : 0;
  return unnamed;
}

Area plot_points(Canvas& canvas, std::vector<Point>& points, const ScoreKind& kind) {
  const double scale = kind.is_share ? 100 : 1;
  const auto bounded = [&](double value) { return scale * std::clamp(value, kind.least, kind.most); };
  double least = points[0].score.value, most = least;
  for (const Point& point : points) {
    least = std::min(least, point.score.value - point.score.error);
    most = std::max(most, point.score.value + point.score.error);
  }
  const double slack = most > least ? 0.08 * (most - least) : 0.01 * std::abs(most);
  Area plot{0, canvas.y() + 20, canvas.right() - 8, canvas.y() + std::min(240 + 8.0 * std::ssize(points), 480.0)};
  const Axis scores(bounded(least - slack), bounded(most + slack), plot.bottom, plot.top, 36);
  plot.left = canvas.vertical_axis(scores, plot.right);
  const SizeUnit unit = size_unit_for(*points.back().of->bytes);
  const Axis sizes(0, 1.05 * *points.back().of->bytes / unit.bytes, plot.left, plot.right, 44);
  canvas.grid(sizes, plot.top, plot.bottom);

  const Point* last_best = nullptr;
  for (Point& point : points) {
    point.x = sizes.at(*point.of->bytes / unit.bytes);
    point.y = scores.at(scale * point.score.value);
    canvas.backdrop_line(point.x, scores.at(bounded(point.score.value - point.score.error)), point.x,
                         scores.at(bounded(point.score.value + point.score.error)), "leader");
    if (!point.is_best) continue;
    if (last_best) canvas.backdrop_line(last_best->x, last_best->y, point.x, point.y, "front colour1");
    last_best = &point;
  }
  for (const bool is_best : {false, true})
    for (const Point& point : points)
      if (point.is_best == is_best)
        canvas.dot(point.x, point.y, is_best ? "fill colour1" : "fill colour0 hollow",
                   fmt::format("{}: {}, {}", point.name, size_text(*point.of->bytes), score_text(kind, point.score)));
  canvas.advance(plot.bottom + 4 - canvas.y());
  canvas.horizontal_axis(sizes, fmt::format("file size, {}", unit.name));
  return {plot.left + 2, plot.top - 16, canvas.right() + 8, plot.bottom + 8};
}

void draw_panel(Canvas& canvas, const Results& results, const Setup& setup, size_t measure, std::vector<Point> points) {
  const ScoreKind& kind = *results.measures[measure].kind;
  mark_best(points, kind);
  const std::vector<std::string> outliers = remove_outliers(points, kind);
  for (Point& point : points)
    if (point.of->quality.is_damaged())
      point.name += point.of->quality.damage == Damage::bad ? ", damaged" : ", changed";
  std::set<std::string> unscored;
  for (const Case& each : setup.cases)
    if (each.error.empty()) unscored.insert(each.label);
  for (const Case& each : setup.cases)
    if (each.bytes && score_of(each, measure)) unscored.erase(each.label);

  canvas.paragraph(joined({capitalized(setup.name), "Scored " + basis_text(results, results.measures[measure])}, ". "));
  canvas.legend({{"best trade-offs", "fill colour1", true}, {"others", "fill colour0 hollow", true}});
  canvas.advance(6);
  canvas.paragraph(fmt::format("{}{}, {} is better", capitalized(kind.title),
                               kind.is_share                          ? " in %"
                               : std::string_view(kind.field) == "kl" ? " in nats"
                                                                      : "",
                               kind.higher_is_better ? "higher" : "lower"),
                   "heading");
  const Area plot = plot_points(canvas, points, kind);
  const size_t unnamed = name_points(canvas, points, plot);
  canvas.paragraph("Best: nothing smaller scores as well, within one standard error (the upright lines).");
  if (!outliers.empty()) canvas.paragraph("Badly damaged, and off the scale: " + listed(outliers) + ".");
  if (!unscored.empty())
    canvas.paragraph("Without this score or a size: " + listed({unscored.begin(), unscored.end()}) + ".");
  if (unnamed) canvas.paragraph("There is no room to name " + counted(unnamed, "point") + ".");
}

}  // namespace

bool draw_trade_offs(const Results& results, Canvas& canvas) {
  bool has_drawn = false;
  for (const Setup& setup : results.setups) {
    const std::optional<size_t> measure = main_measure(results, setup);
    if (!measure) continue;
    std::vector<Point> points = points_of(setup, *measure);
    if (points.empty()) continue;
    if (std::exchange(has_drawn, true)) canvas.divide();
    draw_panel(canvas, results, setup, *measure, std::move(points));
  }
  return has_drawn;
}

}  // namespace planish::report
