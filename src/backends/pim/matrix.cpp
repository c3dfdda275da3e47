#include "backends/pim/matrix.h"

#include <cmath>

#include "backends/pim/placement.h"
#include "base/progress.h"

namespace planish::pim {
namespace {

std::vector<float> stacked_biases(const std::vector<Matrix::Layer>& layers) {
  std::vector<float> all;
  for (const auto& [weight, bias] : layers) {
    all.resize(all.size() + weight->rows());
    if (bias) std::ranges::copy(bias->decoded().values<float>(), all.end() - weight->rows());
  }
  return all;
}

}  // namespace

Matrix::Matrix(Simulator& simulator, std::vector<Layer> layers, bool splits)
    : simulator_(simulator),
      layers_(std::move(layers)),
      biases_(stacked_biases(layers_)),
      outputs_(std::ssize(biases_)),
      inputs_(layers_[0].weight->columns()),
      tiling_(Tiling::best(simulator.device(), outputs_, inputs_, splits)) {}

HostWork Matrix::host_work(int64_t rows) const {
  HostWork work{2 * rows * inputs_, 2 * rows * outputs_, 2.0 * static_cast<double>(rows * outputs_ * inputs_), true};
  for (const auto& [weight, bias] : layers_)
    work.bytes_read += bytes_on_host(*weight) + (bias ? bytes_on_host(*bias) : 0);
  return work;
}

void Matrix::decode(int64_t first, int64_t end,
                    const std::function<void(int64_t, std::span<const float>, float)>& take) const {
  std::vector<float> row(inputs_);
  for (int64_t start = 0; const Layer& layer : layers_) {
    for (int64_t output = std::max(first, start); output < std::min(end, start + layer.weight->rows()); ++output) {
      layer.weight->decode_row(output - start, row.data());
      take(output, row, biases_[output]);
    }
    start += layer.weight->rows();
  }
}

Matrix::Range Matrix::survey() const {
  Range range{.largest_bias = largest_magnitude(biases_)};
  float largest_in_layer = 0;
  const auto take = [&](int64_t, std::span<const float> weights, float) {
    largest_in_layer = std::max(largest_in_layer, largest_magnitude(weights));
    const int64_t input_lanes = kLanes / tiling_.output_lanes();
    for (int64_t first = 0; first < inputs_; first += tiling_.inputs_in_part()) {
      std::array<float, kLanes> sums{};
      for (int64_t input = first; input < std::min(inputs_, first + tiling_.inputs_in_part()); ++input)
        sums[input & (input_lanes - 1)] += std::abs(weights[input]);
      range.largest_sum = std::max(range.largest_sum, largest_magnitude(sums));
    }
  };
  for (int64_t first = 0; const Layer& layer : layers_) {
    largest_in_layer = 0;
    decode(first, first + layer.weight->rows(), take);
    first += layer.weight->rows();
    range.largest_weight = std::max(range.largest_weight, largest_in_layer);
    if (largest_in_layer > 0) range.faintest_layer = std::min(range.faintest_layer, largest_in_layer);
  }
  return range;
}

const char* Matrix::hazard(const TensorView& x) {
  const Range& range = range_ ? *range_ : range_.emplace(survey());
  for (int64_t row = 0; row < x.rows(); ++row) {
    const float input = largest_magnitude({x.as<float>() + row * inputs_, static_cast<size_t>(inputs_)});
    if (!(std::max({input, range.largest_weight, input * range.largest_sum + range.largest_bias}) < kSafeInHalves))
      return reasons::kMayOverflow;
    // Each layer's largest product must keep 8 bits.
    const float smallest = std::min({input, range.faintest_layer, 4 * input * range.faintest_layer});
    if (input > 0 && range.largest_weight > 0 && smallest < kSmallestNormalHalf) return reasons::kMayUnderflow;
  }
  return nullptr;
}

void Matrix::store_item(int64_t item, const Half* weights, int64_t stride, const Half* biases) {
  const Hardware& device = simulator_.device();
  Channel& channel = simulator_.channel(static_cast<int>(item % tiling_.channels()));
  const int lanes = tiling_.output_lanes();
  const int width = device.units() * kLanes;
  const int64_t first_column = item / tiling_.channels() * tiling_.columns_in_pass();
  const int64_t part = item % tiling_.parts();
  const auto cells = [&](int64_t column) {
    const Request place = tape_.at(device, first_column + column);
    return channel.cells(place.bank, place.row, place.column);
  };
  for (int accumulator = 0; accumulator < tiling_.choice().accumulators; ++accumulator) {
    const auto output_of = [&](int cell) { return (accumulator * width + cell) * lanes / kLanes; };
    Half* starts = cells(accumulator);
    for (int cell = 0; cell < width; ++cell)
      starts[cell] = part == 0 && (lanes == kLanes || cell % kLanes == 0) ? biases[output_of(cell)] : Half();
    for (int64_t step = 0; step < tiling_.choice().tiles * device.registers; ++step) {
      const int64_t slot = 1 + step / device.registers * tiling_.choice().accumulators + accumulator;
      const Half* from = weights + part * tiling_.inputs_in_part() + step * kLanes / lanes;
      Half* to = cells(slot * device.registers + step % device.registers);
      for (int cell = 0; cell < width; ++cell)
        to[cell] = from[output_of(cell) * stride + (lanes == 1 ? cell % kLanes : 0)];
    }
  }
}

void Matrix::load(Timeline& timeline) {
  if (is_loaded_) return;
  const Hardware& device = simulator_.device();
  const int64_t columns = tiling_.passes() * tiling_.columns_in_pass();
  const int64_t bytes = columns * device.units() * kBurstBytes * tiling_.channels();
  require_memory(bytes);
  tape_ = {simulator_.reserve_rows(static_cast<int>(std::min<int64_t>(Tape::rows_for(device, columns), device.rows)))};
  const int64_t stride = tiling_.parts() * tiling_.inputs_in_part();
  const int64_t height = tiling_.outputs_in_block();
  Progress progress("Laying out weights", tiling_.blocks());
  std::vector<Half> weights;
  std::vector<Half> biases;
  for (int64_t block = 0; block < tiling_.blocks(); ++block, progress.advance()) {
    weights.assign(height * stride, Half());
    biases.assign(height, Half());
    decode(block * height, (block + 1) * height, [&](int64_t output, std::span<const float> row, float bias) {
      convert_elements(row.data(), DType::f32, &weights[output % height * stride], DType::f16, inputs_);
      biases[output % height] = Half(bias);
    });
    for (int64_t part = 0; part < tiling_.parts(); ++part)
      store_item(block * tiling_.parts() + part, weights.data(), stride, biases.data());
  }
  timeline.count_load(bytes);
  is_loaded_ = true;
}

void Matrix::feed(const Tiling::Job& job, const float* x, int channel, Half* bursts) const {
  const int64_t tile = tiling_.inputs_in_tile();
  const int64_t tiles = tiling_.choice().tiles;
  for (int64_t slot = 0; slot < job.rows * tiling_.passes(); ++slot) {
    const std::optional<int64_t> item = tiling_.item_at(slot % tiling_.passes(), channel);
    for (int64_t index = 0; item && index < tiles; ++index) {
      const int64_t first = (*item % tiling_.parts() * tiles + index) * tile;
      if (first >= inputs_) break;
      convert_elements(x + slot / tiling_.passes() * inputs_ + first, DType::f32,
                       bursts + (job.first_input + (slot * tiles + index) * tiling_.bursts_in_tile()) * kLanes,
                       DType::f16, std::min(tile, inputs_ - first));
    }
  }
}

void Matrix::collect(const Tiling::Job& job, int channel, const Half* bursts, float* sums) const {
  const int64_t height = tiling_.outputs_in_block();
  const int terms = kLanes / tiling_.output_lanes();
  for (int64_t slot = 0; slot < job.rows * tiling_.passes(); ++slot) {
    const std::optional<int64_t> item = tiling_.item_at(slot % tiling_.passes(), channel);
    if (!item) continue;
    const int64_t first = *item / tiling_.parts() * height;
    const Half* from = bursts + int64_t{job.first_result} * kLanes + slot * height * terms;
    float* to = sums + slot / tiling_.passes() * outputs_ + first;
    for (int64_t output = 0; output < std::min(height, outputs_ - first); ++output)
      for (int term = 0; term < terms; ++term) to[output] += static_cast<float>(*from++);
  }
}

}  // namespace planish::pim
