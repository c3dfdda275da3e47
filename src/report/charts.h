#pragma once

#include "report/canvas.h"
#include "report/results.h"

// A chart has a panel for each setup, so figures that cannot be compared never share an axis.

namespace planish::report {

// Each returns whether there was anything to draw.
bool draw_throughput(const Results& results, Canvas& canvas);
bool draw_latency(const Results& results, Canvas& canvas);
bool draw_sizes(const Results& results, Canvas& canvas);
bool draw_trade_offs(const Results& results, Canvas& canvas);
bool draw_layers(const Results& results, Canvas& canvas);

struct Chart {
  const char* file;
  const char* title;
  bool (*draw)(const Results& results, Canvas& canvas);

  /// Empty if there is nothing to draw.
  std::string svg(const Results& results, double width) const {
    Canvas canvas(width, title);
    return draw(results, canvas) ? canvas.svg() : "";
  }
};

inline constexpr std::array<Chart, 4> kCaseCharts{{{"throughput.svg", "Throughput by batch size", draw_throughput},
                                                   {"latency.svg", "Latency by batch size", draw_latency},
                                                   {"size.svg", "Size and memory", draw_sizes},
                                                   {"accuracy.svg", "Accuracy against size", draw_trade_offs}}};
inline constexpr Chart kLayerChart{"layers.svg", "Bits and error by layer", draw_layers};

}  // namespace planish::report
