#include "report/canvas.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <sstream>

#include "base/plain_text.h"
#include "report/embedded.h"
#include "report/wording.h"

namespace planish::report {
namespace {

// In ems, by its first byte.
double character_width(unsigned char c) {
  const auto is_in = [&](std::string_view set) { return set.find(static_cast<char>(c)) != std::string_view::npos; };
  if (c >= 0x80) return c < 0xc0 ? 0 : c == 0xc2 ? 0.85 : c < 0xf0 ? 1.1 : 1.4;
  if (is_in("ijl.,:;|' I/J")) return 0.35;
  if (is_in("ftr-()[]!")) return 0.43;
  if (is_in("mwMW@%")) return 1;
  return is_in("#&+<=>^~") ? 0.85 : c >= 'A' && c <= 'Z' ? 0.79 : 0.64;
}

std::string line_element(double x1, double y1, double x2, double y2, std::string_view style) {
  return fmt::format("<path class=\"{}\" d=\"M{:.1f} {:.1f}L{:.1f} {:.1f}\"/>\n", style, x1, y1, x2, y2);
}

std::string tip_element(std::string_view tip) {
  return tip.empty() ? "" : fmt::format("<title>{}</title>", markup_escaped(tip));
}

}  // namespace

double text_width(std::string_view text) {
  constexpr double kPixelsInEm = 12;
  double ems = 0;
  for (const char c : text) ems += character_width(c);
  return ems * kPixelsInEm;
}

std::string fitted(std::string_view text, double width) {
  std::string shown = elided(text, static_cast<size_t>(std::max(width, 0.0) / text_width("i")));
  for (size_t count = character_count(shown); count > 1 && text_width(shown) > width;) shown = elided(shown, --count);
  return shown;
}

Axis::Axis(double least, double most, double start, double end, double pixels_a_tick) : start_(start), end_(end) {
  // Values that are equal, or differ only in digits that no tick could show.
  if (const double room = std::max(std::abs(most) * 1e-3, 1e-12); most - least < room) most += most == 0 ? 1 : room;
  const double rough = (most - least) / std::max(1.0, std::floor(std::abs(end - start) / pixels_a_tick));
  const double power = std::pow(10, std::floor(std::log10(rough)));
  step_ = power * (rough <= power ? 1 : rough <= 2 * power ? 2 : rough <= 5 * power ? 5 : 10);
  const int64_t last = std::llround(std::ceil(most / step_));
  for (int64_t tick = std::llround(std::floor(least / step_)); tick <= last; ++tick)
    ticks_.push_back(static_cast<double>(tick) * step_);
  least_ = ticks_.front();
  most_ = ticks_.back();
}

Axis Axis::up_to(double most, double start, double end) {
  Axis axis(0, most, start, end, 48);
  std::erase_if(axis.ticks_, [&](double tick) { return tick > most; });
  axis.most_ = most;
  return axis;
}

Axis Axis::counting(size_t count, double start, double end) {
  const auto last = static_cast<double>(count);
  Axis axis = up_to(std::max(last, 2.0), start, end);
  std::erase_if(axis.ticks_, [&](double tick) { return tick <= 1 || tick > last || tick != std::round(tick); });
  axis.ticks_.insert(axis.ticks_.begin(), 1);
  axis.least_ = 1;

  axis.step_ = 1;
  return axis;
}

std::string Axis::tick_text(double tick) const {
  if (tick == 0) return "0";
  if (std::abs(tick) >= 1e6 || step_ < 1e-5) return fmt::format("{:.4g}", tick);
  if (step_ >= 1) return whole_text(tick);
  return fmt::format("{:.{}f}", tick, static_cast<int>(std::ceil(-std::log10(step_ * 1.01))));
}

SizeUnit size_unit_for(double bytes) {
  return bytes >= 2e9 ? SizeUnit{1e9, "GB"} : bytes >= 2e6 ? SizeUnit{1e6, "MB"} : SizeUnit{1e3, "kB"};
}

Canvas::Canvas(double width, std::string title) : width_(width), title_(std::move(title)) {
  paragraph(title_, "title", 16);
  advance(2);
}

void Canvas::paragraph(std::string_view text, std::string_view style, double size) {
  constexpr double kBold = 1.15;
  const double room = (right() - kMargin) * 12 / size / (style == "soft" ? 1 : kBold);
  std::vector<std::string> lines;
  std::istringstream words{std::string(text)};
  for (std::string word; words >> word;) {
    if (!lines.empty() && text_width(lines.back() + " " + word) <= room)
      lines.back() += " " + word;
    else
      lines.push_back(fitted(word, room));
  }
  for (const std::string& line : lines) {
    this->text(kMargin, y_ + 0.7 * size, line, style);
    advance(1.4 * size);
  }
}

void Canvas::legend(const std::vector<LegendEntry>& entries) {
  constexpr double kKey = 17, kRow = 20;
  advance(4);
  double x = kMargin;
  for (const LegendEntry& entry : entries) {
    const std::string name = fitted(entry.text, right() - kMargin - kKey);
    if (x > kMargin && x + kKey + text_width(name) > right()) {
      x = kMargin;
      advance(kRow);
    }
    if (entry.is_round)
      dot(x + 6, y_ + kRow / 2, entry.style);
    else
      box(x, y_ + 4, 12, 12, entry.style);
    text(x + kKey, y_ + kRow / 2, name);
    x += kKey + text_width(name) + 12;
  }
  advance(entries.empty() ? 0 : kRow);
}

void Canvas::horizontal_axis(const Axis& axis, std::string_view title) {
  grid(axis, y_, y_ + 3);
  double free_from = 0;
  for (const double tick : axis.ticks()) {
    const double x = axis.at(tick);
    const std::string number = axis.tick_text(tick);
    const double half = text_width(number) / 2;
    if (x - half < free_from || x + half > width_) continue;
    text(x, y_ + 13, number, "soft middle");
    free_from = x + half + 6;
  }
  const std::string shown = fitted(title, right() - kMargin);
  const double half = text_width(shown) / 2;
  text(std::max(std::min(axis.middle(), right() - half), kMargin + half), y_ + 31, shown, "soft middle");
  advance(42);
}

void Canvas::divide() {
  line(kMargin, y_ + 12, right(), y_ + 12, "grid");
  advance(24);
}

void Canvas::grid(const Axis& axis, double top, double bottom) {
  std::string steps;
  for (const double tick : axis.ticks()) steps += fmt::format("M{:.1f} {:.1f}V{:.1f}", axis.at(tick), top, bottom);
  grid_ += fmt::format("<path class=\"grid\" d=\"{}\"/>\n", steps);
}

double Canvas::vertical_axis(const Axis& axis, double right, double least_number_width) {
  double numbers = least_number_width;
  for (const double tick : axis.ticks()) numbers = std::max(numbers, text_width(axis.tick_text(tick)));
  const double left = kMargin + numbers + 8;
  for (const double tick : axis.ticks()) {
    grid_ += line_element(left - 3, axis.at(tick), right, axis.at(tick), "grid");
    text(left - 8, axis.at(tick), axis.tick_text(tick), "soft end");
  }
  return left;
}

void Canvas::backdrop_line(double x1, double y1, double x2, double y2, std::string_view style) {
  grid_ += line_element(x1, y1, x2, y2, style);
}

void Canvas::text(double x, double y, std::string_view text, std::string_view style, std::string_view detail) {
  constexpr double kBaseline = 4;
  body_ += fmt::format("<text class=\"{}\" x=\"{:.1f}\" y=\"{:.1f}\">{}{}</text>\n", style, x, y + kBaseline,
                       markup_escaped(text),
                       detail.empty() ? "" : fmt::format("<tspan class=\"soft\">{}</tspan>", markup_escaped(detail)));
}

void Canvas::box(double x, double y, double width, double height, std::string_view style, std::string_view tip) {
  body_ += fmt::format(
      "<rect class=\"{}\" x=\"{:.1f}\" y=\"{:.1f}\" width=\"{:.1f}\" height=\"{:.1f}\" rx=\"2\">{}</rect>\n", style, x,
      y, width, height, tip_element(tip));
}

void Canvas::dot(double x, double y, std::string_view style, std::string_view tip) {
  body_ += fmt::format("<circle class=\"{}\" cx=\"{:.1f}\" cy=\"{:.1f}\" r=\"5\">{}</circle>\n", style, x, y,
                       tip_element(tip));
}

void Canvas::line(double x1, double y1, double x2, double y2, std::string_view style) {
  body_ += line_element(x1, y1, x2, y2, style);
}

void Canvas::path(std::string_view steps, std::string_view style) {
  body_ += fmt::format("<path class=\"{}\" d=\"{}\"/>\n", style, steps);
}

std::string Canvas::svg() const {
  return fmt::format(
      "<svg xmlns=\"http://www.w3.org/2000/svg\" class=\"chart\" role=\"img\" aria-label=\"{2}\" width=\"{0:.0f}\" "
      "height=\"{1:.0f}\" viewBox=\"0 0 {0:.0f} {1:.0f}\">\n<style>\n{3}</style>\n"
      "<rect class=\"paper\" width=\"100%\" height=\"100%\" rx=\"8\"/>\n{4}{5}</svg>\n",
      width_, y_ + kMargin, markup_escaped(title_), kChartCss, grid_, body_);
}

}  // namespace planish::report
