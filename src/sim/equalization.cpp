// Cross-layer equalisation and the absorption of high biases.

#include "compiler/fixed_grids.h"
#include "ops/convolution.h"
#include "sim/channel_links.h"
#include "sim/channel_moments.h"
#include "sim/methods.h"

namespace planish::sim {
namespace {

/// Copies of the constants that are being changed.
class Drafts {
 public:
  explicit Drafts(Simulation& simulation) : simulation_(simulation) {}

  std::span<float> weight(const Node& product) {
    return of(product.inputs[1]->name, [&] { return simulation_.numbers(product.inputs[1]->name); });
  }
  std::span<float> bias(const Node& product) {
    return of(bias_name(product), [&] { return simulation_.bias_of(product); });
  }
  void commit() const {
    for (const auto& [name, numbers] : drafts_) simulation_.change(name, numbers);
  }

 private:
  std::span<float> of(const std::string& name, const auto& source) {
    if (!drafts_.contains(name)) drafts_[name] = TensorView(source()).copy();
    return drafts_.at(name).values<float>();
  }

  Simulation& simulation_;
  std::map<std::string, Tensor> drafts_;
};

std::vector<ChannelLink> links_between_products(const Graph& graph, const MarkedModel& model) {
  std::vector<ChannelLink> links = find_links(graph, model);
  std::erase_if(links, [](const ChannelLink& link) { return !has_weight_and_bias(*link.maker); });
  return links;
}

std::vector<float> row_peaks(std::span<const float> weight, int64_t rows) {
  std::vector<float> peaks(rows);
  for (size_t at = 0, each = weight.size() / rows; at < weight.size(); ++at)
    peaks[at / each] = std::max(peaks[at / each], std::abs(weight[at]));
  return peaks;
}

// Gives each channel the same peak on both sides. Returns the logarithm of the largest factor.
float equalize(const ChannelLink& link, Drafts& drafts) {
  const std::span<float> made = drafts.weight(*link.maker);
  std::vector<float> factors = row_peaks(made, link.channels);
  std::vector<float> peaks(link.channels);
  for (const ChannelLink::Reader& reader : link.readers)
    link.for_each_weight(reader, [&, weight = drafts.weight(*reader.product)](int64_t element, int64_t channel) {
      peaks[channel] = std::max(peaks[channel], std::abs(weight[element]));
    });
  float largest = 0;
  for (size_t channel = 0; float& factor : factors) {
    factor = std::sqrt(factor / peaks[channel++]);
    if (!std::isnormal(factor)) factor = 1;
    largest = std::max(largest, std::abs(std::log(factor)));
  }
  for (const std::span<float> numbers : {made, link.maker->inputs[2] ? drafts.bias(*link.maker) : std::span<float>()})
    for (size_t at = 0, each = numbers.size() / factors.size(); at < numbers.size(); ++at)
      numbers[at] /= factors[at / each];
  for (const ChannelLink::Reader& reader : link.readers)
    link.for_each_weight(reader, [&, weight = drafts.weight(*reader.product)](int64_t element, int64_t channel) {
      weight[element] *= factors[channel];
    });
  return largest;
}

// Zeros at the border would not be lowered with the rest.
bool pads(const Node& product) {
  const Conv* conv = product.op.as<Conv>();
  return conv && (conv->window.auto_pad != "NOTSET" ? element_count(conv->window.kernel) > 1
                                                    : std::ranges::max(conv->window.pads) > 0);
}

// Those that a batch norm had, under the factors that its channels have been given since.
std::optional<ChannelMoments> folded_moments(const ChannelLink& link, Simulation& simulation) {
  const std::string& name = link.maker->inputs[1]->name;
  const MarkedModel& model = simulation.model();
  if (!model.moments.contains(name)) return std::nullopt;
  ChannelMoments moments = model.moments.at(name);
  const std::vector<float> before =
      row_peaks(model.constants.at(name).numbers->decoded().values<float>(), link.channels);
  const std::vector<float> now = row_peaks(simulation.numbers(name).values<float>(), link.channels);
  const Tensor bias = simulation.bias_of(*link.maker);
  const Tensor first_bias = model.constants.at(bias_name(*link.maker)).numbers->decoded();
  for (int64_t channel = 0; channel < link.channels; ++channel) {
    const float factor = before[channel] > 0 ? now[channel] / before[channel] : 1;
    moments.means[channel] =
        (moments.means[channel] - first_bias.values<float>()[channel]) * factor + bias.values<float>()[channel];
    moments.deviations[channel] *= factor;
  }
  return moments;
}

}  // namespace

// A layer in two links is evened out by turns, which ends where a depthwise one has the cube root of all three peaks.
void equalize_layers(Simulation& simulation, const MethodSettings&) {
  constexpr int kMostRounds = 20;
  constexpr float kSettled = 0.01F;
  const Graph graph = simulation.exact();
  const std::vector<ChannelLink> links = links_between_products(graph, simulation.model());
  if (links.empty()) return warn("no layers are joined by a ReLU or the like alone, so there is nothing to equalize");
  Drafts drafts(simulation);
  float largest = INFINITY;
  for (int round = 0; round < kMostRounds && std::exchange(largest, 0) > kSettled; ++round) {
    check_interrupt();
    for (const ChannelLink& link : links) largest = std::max(largest, equalize(link, drafts));
  }
  drafts.commit();
}

void absorb_high_biases(Simulation& simulation, const MethodSettings& settings) {
  constexpr float kDeviations = 3;
  const MarkedModel& model = simulation.model();
  const Graph graph = simulation.exact();
  std::vector<ChannelLink> links = links_between_products(graph, model);
  const auto has_own_bias = [&](const Node& product) {
    return model.can_change_bias(*model.constants.at(product.inputs[1]->name).product);
  };
  std::erase_if(links, [&](const ChannelLink& link) {
    return !link.is_direct || !has_own_bias(*link.maker) ||
           std::ranges::any_of(link.readers, [&](const ChannelLink::Reader& reader) {
             return pads(*reader.product) || !has_own_bias(*reader.product);
           });
  });
  const auto makes_link = [&](Term result) {
    const auto is_it = [&](const ChannelLink& link) {
      return link.maker->inputs[1]->name == result.value->producer->inputs[1]->name;
    };
    return !settings.samples.empty() && std::ranges::any_of(links, is_it) ? result : Term{};
  };
  const std::map<std::string, ChannelMoments> measured =
      measure_moments(graph.clone(), makes_link, settings.samples, simulation.compute());

  Drafts drafts(simulation);
  for (const ChannelLink& link : links) {
    const std::string& name = link.maker->inputs[1]->name;
    const std::optional<ChannelMoments> moments =
        measured.contains(name) ? measured.at(name) : folded_moments(link, simulation);
    if (!moments) continue;
    std::vector<float> shifts = moments->means;
    for (size_t channel = 0; link.has_relu && channel < shifts.size(); ++channel)
      shifts[channel] = std::max(shifts[channel] - kDeviations * moments->deviations[channel], 0.0F);
    if (std::ranges::count(shifts, 0) == link.channels) continue;
    const std::span<float> lowered = drafts.bias(*link.maker);
    std::ranges::transform(lowered, shifts, lowered.begin(), std::minus{});
    for (const ChannelLink::Reader& reader : link.readers) {
      const Tensor weight = simulation.numbers(reader.product->inputs[1]->name);
      link.for_each_weight(reader, [&, numbers = weight.values<float>(), bias = drafts.bias(*reader.product)](
                                       int64_t element, int64_t channel) {
        bias[element / reader.channels.size()] += numbers[element] * shifts[channel];
      });
    }
  }
  drafts.commit();
}

}  // namespace planish::sim
