#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "report/charts.h"
#include "report/wording.h"

namespace planish::report {
namespace {

constexpr size_t kMostLayerColumns = 300;

struct LayerPlot {
  Figure Layer::* field;
  double scale;
  const char* title;
  const char* style;
};

void plot_layers(Canvas& canvas, const std::vector<Layer>& layers, const LayerPlot& plot) {
  const size_t count = layers.size();
  const size_t columns = std::min(count, kMostLayerColumns);
  std::vector<double> means(columns), peaks(columns), members(columns);
  for (size_t index = 0; index < count; ++index) {
    const Figure value = layers[index].*plot.field;
    if (!value) continue;
    const size_t column = index * columns / count;
    means[column] += (plot.scale * *value - means[column]) / ++members[column];
    peaks[column] = std::max(peaks[column], plot.scale * *value);
  }
  const double most = std::ranges::max(peaks);
  if (most == 0) return;

  canvas.advance(8);
  canvas.paragraph(plot.title, "heading");
  const double bottom = canvas.y() + 150, right = canvas.right() - 8;
  const Axis values(0, most, bottom, canvas.y() + 14, 26);
  const double left = canvas.vertical_axis(values, right, 28);
  const double pitch = std::min((right - left) / static_cast<double>(columns), 60.0);
  const double gap = pitch > 4 ? 0.2 * pitch : 0;
  const auto outline = [&](const std::vector<double>& heights) {
    std::string steps;
    for (size_t index = 0; index < columns; ++index)
      steps += fmt::format("M{:.2f} {:.1f}V{:.1f}h{:.2f}V{:.1f}z", left + static_cast<double>(index) * pitch + gap / 2,
                           bottom, values.at(heights[index]), pitch - gap, bottom);
    return steps;
  };
  if (count > columns) canvas.path(outline(peaks), fmt::format("{} pale", plot.style));
  canvas.path(outline(means), plot.style);
  canvas.advance(bottom - canvas.y());
  const double half_layer = pitch * static_cast<double>(columns) / static_cast<double>(2 * count);
  canvas.horizontal_axis(Axis::counting(count, left + half_layer, left + (2.0 * count - 1) * half_layer),
                         "layer, in the model's order");
}

// Of those that suffer most.
void plot_histograms(Canvas& canvas, std::vector<Layer> layers) {
  constexpr size_t kMostShown = 4;
  constexpr double kDecades = 7, kHeight = 56;
  std::erase_if(layers, [](const Layer& layer) {
    return layer.histogram.empty() || !(layer.least < layer.greatest) || !layer.least;
  });
  std::ranges::stable_sort(layers, std::greater(), &Layer::alone);
  layers.resize(std::min(layers.size(), kMostShown));
  for (const Layer& layer : layers) {
    canvas.advance(8);
    canvas.paragraph(elided(layer.name, 80), "heading");
    const Axis axis(*layer.least, *layer.greatest, Canvas::kMargin + 16, canvas.right() - 16, 70);
    const double bottom = canvas.y() + kHeight;
    const double pitch =
        (axis.at(*layer.greatest) - axis.at(*layer.least)) / static_cast<double>(layer.histogram.size());
    for (double left = axis.at(*layer.least); const double share : layer.histogram) {
      const double height = std::max(kHeight * (1 + std::log10(share) / kDecades), 1.0);
      if (share > 0) canvas.box(left, bottom - height, pitch, height, "area colour3");
      left += pitch;
    }
    canvas.advance(kHeight);
    canvas.horizontal_axis(axis, "its numbers, counted on a logarithmic scale");
  }
}

std::string type_shares(const std::vector<Layer>& layers) {
  std::map<std::string, double> weights;
  double total = 0;
  for (const Layer& layer : layers) {
    if (layer.type.empty() || !(layer.weights > 0)) continue;
    weights[layer.type] += *layer.weights;
    total += *layer.weights;
  }
  std::vector<std::pair<std::string, double>> types(weights.begin(), weights.end());
  std::ranges::stable_sort(types, std::greater(), &std::pair<std::string, double>::second);
  std::vector<std::string> shares;
  shares.reserve(types.size());
  for (const auto& [type, sum] : types) shares.push_back(fmt::format("{}% {}", number_text(100 * sum / total), type));
  return shares.empty() ? "" : "its weights are " + listed(shares);
}

}  // namespace

bool draw_layers(const Results& results, Canvas& canvas) {
  bool has_drawn = false;
  for (const Quantization& quantization : results.quantizations) {
    const std::vector<Layer>& layers = quantization.layers;
    if (std::ranges::none_of(layers, [](const Layer& layer) { return layer.bits || layer.error > 0; })) continue;
    if (std::exchange(has_drawn, true)) canvas.divide();
    canvas.paragraph(joined({results.labels.at(quantization.model), type_shares(layers)}, ": "));
    plot_layers(canvas, layers, {&Layer::bits, 1, "Stored bits a weight, scales included", "area colour1"});
    const std::string harm = capitalized(quantization.measure) + " of the outputs, with one tensor rounded";
    plot_layers(canvas, layers, {&Layer::alone, 1, harm.c_str(), "area colour5"});
    plot_layers(canvas, layers, {&Layer::error, 100, "Rounding error, in % of the weight's RMS", "area colour2"});
    if (const Layer& worst = *std::ranges::max_element(layers, {}, &Layer::error); worst.error > 0)
      canvas.paragraph(fmt::format("The largest error is {}%, in {}.", number_text(100 * *worst.error), worst.name));
    if (layers.size() > kMostLayerColumns)
      canvas.paragraph("A column shows the mean of neighbouring layers, and their highest in a paler colour.");
    plot_histograms(canvas, layers);
  }
  return has_drawn;
}

}  // namespace planish::report
