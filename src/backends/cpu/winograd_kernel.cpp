// f32 convolutions of 3 taps a side with fewer products; see winograd.h. A pass spreads some tiles of the input over
// the points. A task then multiplies a few of those by one strip of the weights, point by point, and gathers the
// results.

#include "backends/cpu/fused_conv.h"
#include "backends/cpu/plane.h"
#include "base/scratch.h"

namespace planish::cpu {
namespace {

constexpr int kMaxTile = 4;
constexpr int kMaxPoints = (kMaxTile + 2) * (kMaxTile + 2);

// Tiles of 4 save more products than tiles of 2, but have four times the filter's weights. Large filters belong to
// small images, where reading them would take longer than the products.
bool is_large(const Value& filter) { return filter.constant->size() > 9 * 128 * 128; }

/// A tile's extent along one axis.
struct TileSide {
  TileSide(int tile, int64_t taps) : outputs(taps == 1 ? 1 : tile), inputs(taps == 1 ? 1 : tile + 2) {}

  int outputs;
  int inputs;
};

class WinogradKernel final : public Kernel {
 public:
  WinogradKernel(const Node& node, const KernelContext& context)
      : isa_(context.isa),
        op_(*node.op.as<FusedConv>()),
        finish_(op_.finish()),
        is_square_(op_.conv.window.kernel[0] == op_.conv.window.kernel[1]),
        is_large_(is_large(*node.inputs[FusedConv::kWeight])),
        tile_(is_large_ && is_square_ ? 2 : kMaxTile),
        down_(tile_, op_.conv.window.kernel[0]),
        across_(tile_, op_.conv.window.kernel[1]),
        points_(int64_t{down_.inputs} * across_.inputs),
        outputs_(node.inputs[FusedConv::kWeight]->constant->shape()[0]),
        channels_(node.inputs[FusedConv::kWeight]->constant->shape()[1]),
        weights_(context.weights.floats(node.inputs[FusedConv::kWeight]->constant, tile_)),
        zeros_(channels_) {}

  std::string name() const override { return "Conv Winograd"; }
  bool needs_shapes_checked() const override { return true; }
  Work work(const KernelCall& call) const override {
    const double per_output = static_cast<double>(points_ * channels_) / (down_.outputs * across_.outputs);
    return Kernel::work(call) + Work{2 * static_cast<double>(call.outputs[0].size()) * per_output};
  }

  void run(const KernelCall& call) const override {
    const int threads = call.threads.size();
    Job job{Plane::of_channels_last(op_.conv.window, call.inputs[0]), &call};
    job.tiles_across = ceil_div(job.across.outputs, across_.outputs);
    job.tiles_down = ceil_div(job.down.outputs, down_.outputs);
    const int64_t tiles = call.inputs[0].shape[0] * job.tiles_down * job.tiles_across;
    const int64_t strips = ceil_div(outputs_, kStripWidth);
    // With few weights each thread takes whole tiles. With many they share a set of tiles, and split the weights.
    const bool shares_tiles = is_large_ || tiles < kTilesEach * threads;
    const int64_t most = shares_tiles ? kSharedTiles : kTilesEach;
    const int64_t sets = round_up(ceil_div(tiles, most), shares_tiles ? 1 : threads);
    const int64_t set_tiles = ceil_div(tiles, sets);
    job.point_stride = set_tiles * tile_stride() + kPanelWidth;
    job.sums_stride = set_tiles * kStripWidth + kPanelWidth;
    const auto [spread, sums] = Scratch::carve(call.scratch, [&](Scratch& scratch) {
      return std::pair{scratch.take_each<float>(shares_tiles ? 1 : threads, points_ * job.point_stride),
                       scratch.take_each<float>(threads, points_ * job.sums_stride)};
    });
    job.spread = spread;
    job.sums = sums;

    const auto set_at = [&](int64_t first, int owner) {
      return TileSet{first, std::min(set_tiles, tiles - first), job.spread[owner]};
    };
    if (!shares_tiles)
      return call.threads.for_each(ceil_div(tiles, set_tiles), [&](int64_t task, int thread) {
        const TileSet set = set_at(task * set_tiles, thread);
        for (int64_t index = 0; index < set.count; ++index) spread_tile(job, set, index);
        for (int64_t strip = 0; strip < strips; ++strip) multiply(job, set, strip, thread);
      });
    for (int64_t first = 0; first < tiles; first += set_tiles) {
      const TileSet set = set_at(first, 0);
      call.threads.for_each(set.count, [&](int64_t index, int) { spread_tile(job, set, index); });
      call.threads.for_each(strips, [&](int64_t strip, int thread) { multiply(job, set, strip, thread); });
    }
  }

 private:
  static constexpr int64_t kTilesEach = 25;
  static constexpr int64_t kSharedTiles = 60;

  struct Job : Plane {
    const KernelCall* call;
    int64_t tiles_across = 0;
    int64_t tiles_down = 0;
    int64_t point_stride = 0;
    int64_t sums_stride = 0;
    Scratch::PerThread<float> spread{}, sums{};
  };

  struct TileSet {
    int64_t first;
    int64_t count;
    float* spread;
  };

  struct TileCorner {
    int64_t image;
    int64_t y;
    int64_t x;
  };

  int64_t tile_stride() const { return channels_ + kPanelWidth; }  // the extra keeps rows out of one cache set

  TileCorner corner_of(const Job& job, int64_t tile) const {
    const int64_t line = tile / job.tiles_across;
    return {line / job.tiles_down, line % job.tiles_down * down_.outputs, tile % job.tiles_across * across_.outputs};
  }

  void spread_tile(const Job& job, const TileSet& set, int64_t index) const {
    const TileCorner corner = corner_of(job, set.first + index);
    const float* image = job.call->inputs[0].as<float>() + corner.image * job.inputs() * channels_;
    std::array<const float*, kMaxPoints> pixels{};
    for (int row = 0; row < down_.inputs; ++row) {
      for (int column = 0; column < across_.inputs; ++column) {
        const int64_t y = job.down.input_at(corner.y, row);
        const int64_t x = job.across.input_at(corner.x, column);
        const bool is_inside = y >= 0 && y < job.down.inputs && x >= 0 && x < job.across.inputs;
        pixels[row * across_.inputs + column] =
            is_inside ? image + (y * job.across.inputs + x) * channels_ : zeros_.data();
      }
    }
    const FloatRows points{set.spread + index * tile_stride(), job.point_stride};
    is_square_ ? isa_.spread_tile(tile_, pixels.data(), channels_, points)
               : isa_.spread_run(pixels.data(), channels_, points);
  }

  void multiply(const Job& job, const TileSet& set, int64_t strip, int thread) const {
    const FloatRows sums{job.sums[thread], job.sums_stride};
    const int64_t point_floats = channels_ * kStripWidth;
    for (int64_t point = 0; point < points_; ++point) {
      const float* weights = weights_->strip(strip, point * channels_);
      isa_.multiply_strip(
          {.a = {set.spread + point * job.point_stride, tile_stride()},
           .b = weights,
           .rows = set.count,
           .depth = channels_,
           .to = {{sums.row(point), kStripWidth}},
           .ahead = {reinterpret_cast<const uint8_t*>(weights + point_floats), point_floats * int64_t{sizeof(float)}}});
    }

    Finish finish = finish_;
    finish.bias = job.call->inputs[FusedConv::kBias].as<float>();
    finish.before = {job.call->inputs[FusedConv::kResidual].as<float>(), outputs_};
    const FloatRows out{job.call->outputs[0].as<float>(), outputs_};
    const int64_t output = strip * kStripWidth;
    alignas(kLineBytes) std::array<float, kStripWidth * kMaxTile * kMaxTile> square;
    const FloatRows results{square.data(), kStripWidth};
    for (int64_t index = 0; index < set.count; ++index) {
      const TileCorner corner = corner_of(job, set.first + index);
      const FloatRows points = sums.from(0, index * kStripWidth);
      is_square_ ? isa_.gather_tile(tile_, points, kStripWidth, results)
                 : isa_.gather_run(points, kStripWidth, results);
      for (int64_t row = 0; row < std::min<int64_t>(down_.outputs, job.down.outputs - corner.y); ++row) {
        const int64_t place = corner.image * job.outputs() + (corner.y + row) * job.across.outputs + corner.x;
        isa_.finish(results.from(row * across_.outputs),
                    std::min<int64_t>(across_.outputs, job.across.outputs - corner.x),
                    std::min(kStripWidth, outputs_ - output), finish.from(place, output), out.from(place, output));
      }
    }
  }

  const Isa& isa_;
  FusedConv op_;
  Finish finish_;
  bool is_square_;
  bool is_large_;
  int tile_;
  TileSide down_;
  TileSide across_;
  int64_t points_;
  int64_t outputs_;
  int64_t channels_;
  std::shared_ptr<const FloatStrips> weights_;
  std::vector<float> zeros_;
};

}  // namespace

// With few channels the transforms cost more than the products that they save.
bool suits_winograd(const Node& node) {
  const FusedConv& op = *node.op.as<FusedConv>();
  const WindowSpec& window = op.conv.window;
  const Value& filter = *node.inputs[FusedConv::kWeight];
  if (!op.channels_last || op.conv.groups != 1 || filter.type.rank() != 4) return false;
  const Index& shape = filter.constant->shape();
  const auto has_three = [&](int axis) {
    return window.kernel[axis] == 3 && window.strides[axis] == 1 && window.dilations[axis] == 1;
  };
  const auto suits = [&](int axis) { return has_three(axis) && (has_three(1 - axis) || window.kernel[1 - axis] == 1); };
  return (suits(0) || suits(1)) && shape[0] >= kStripWidth && shape[1] >= kStripWidth && shape[1] % kPanelWidth == 0 &&
         !node.inputs[FusedConv::kChannelScale];
}

std::vector<KernelEntry> winograd_kernels() { return {{FusedConv::kName, construct<WinogradKernel>, suits_winograd}}; }

}  // namespace planish::cpu
