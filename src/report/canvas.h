#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace planish::report {

/// In pixels. An SVG file cannot measure its text, so this errs on the wide side for any common font.
double text_width(std::string_view text);
/// Elided until it fits.
std::string fitted(std::string_view text, double width);

/// Maps values to pixels, over a range that ends on round ticks.
class Axis {
 public:
  Axis(double least, double most, double start, double end, double pixels_a_tick);
  /// From 0 to `most` exactly.
  static Axis up_to(double most, double start, double end);
  /// From 1 to `count` exactly, with whole ticks.
  static Axis counting(size_t count, double start, double end);

  double at(double value) const { return start_ + (end_ - start_) * (value - least_) / (most_ - least_); }
  double middle() const { return (start_ + end_) / 2; }
  const std::vector<double>& ticks() const { return ticks_; }
  std::string tick_text(double tick) const;

 private:
  double start_, end_;
  double least_, most_, step_;
  std::vector<double> ticks_;
};

struct SizeUnit {
  double bytes;
  const char* name;
};
SizeUnit size_unit_for(double bytes);

struct LegendEntry {
  std::string text, style;
  bool is_round = false;
};

/// An SVG image that grows downwards. A style is a list of the classes in chart.css.
class Canvas {
 public:
  static constexpr double kMargin = 16;

  Canvas(double width, std::string title);

  double right() const { return width_ - kMargin; }
  /// The top of the free space.
  double y() const { return y_; }
  void advance(double height) { y_ += height; }

  // These take space.
  void paragraph(std::string_view text, std::string_view style = "soft", double size = 12);
  void legend(const std::vector<LegendEntry>& entries);
  void horizontal_axis(const Axis& axis, std::string_view title);
  /// A rule between panels.
  void divide();

  // These do not.
  /// Upright lines at the ticks, behind all else.
  void grid(const Axis& axis, double top, double bottom);
  /// Returns where the plot starts, to the right of the numbers.
  double vertical_axis(const Axis& axis, double right, double least_number_width = 0);
  void backdrop_line(double x1, double y1, double x2, double y2, std::string_view style);
  /// `y` is the middle of the line. A `detail` follows in a softer colour.
  void text(double x, double y, std::string_view text, std::string_view style = "", std::string_view detail = "");
  void box(double x, double y, double width, double height, std::string_view style, std::string_view tip = "");
  void dot(double x, double y, std::string_view style, std::string_view tip = "");
  void line(double x1, double y1, double x2, double y2, std::string_view style);
  void path(std::string_view steps, std::string_view style);

  std::string svg() const;

 private:
  double width_;
  std::string title_;
  double y_ = kMargin;
  std::string grid_, body_;
};

}  // namespace planish::report
