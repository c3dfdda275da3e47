#include "backends/cpu/kernels.h"
#include "base/scratch.h"

namespace planish::cpu {
namespace {

class GramKernel final : public Kernel {
 public:
  GramKernel(const Node&, const KernelContext& context) : isa_(context.isa) {}

  std::string name() const override { return "Gram"; }

  void run(const KernelCall& call) const override {
    const int64_t rows = call.inputs[1].rows();
    const int64_t width = call.inputs[1].columns();
    const int64_t strips = ceil_div(width, kStrip);
    const auto [packed, tiles] = Scratch::carve(call.scratch, [&](Scratch& scratch) {
      return std::pair{scratch.take<float>(strips * rows * kStrip),
                       scratch.take_each<float>(call.threads.size(), kStrip * kStrip)};
    });
    const auto strip = [rows, start = packed](int64_t index) { return start + index * rows * kStrip; };
    const auto width_of = [&](int64_t index) { return std::min(kStrip, width - index * kStrip); };

    call.threads.for_each(strips, [&](int64_t index, int) {
      for (int64_t row = 0; row < rows; ++row) {
        float* to = strip(index) + row * kStrip;
        std::fill(std::copy_n(call.inputs[1].as<float>() + row * width + index * kStrip, width_of(index), to),
                  to + kStrip, 0.0F);
      }
    });

    *call.outputs[0].as<int64_t>() = rows;
    const auto add = [&](int64_t row, int64_t column, float sum) {
      call.inputs[0].as<float>()[row * width + column] += sum;
    };
    call.threads.for_each(strips * strips, [&, tiles = tiles](int64_t task, int thread) {
      const int64_t i = task / strips;
      const int64_t j = task % strips;
      if (j > i) return;  // the result is symmetric
      const FloatRows tile{tiles[thread], kStrip};
      multiply_strips(strip(i), strip(j), rows, tile);
      for (int64_t r = 0; r < width_of(i) && i != j; ++r)
        for (int64_t c = 0; c < width_of(j); ++c) add(i * kStrip + r, j * kStrip + c, tile.row(r)[c]);
      for (int64_t c = 0; c < width_of(j); ++c)
        for (int64_t r = 0; r < width_of(i); ++r) add(j * kStrip + c, i * kStrip + r, tile.row(r)[c]);
    });
  }

 private:
  static constexpr int64_t kStrip = 96;  // whole pairs of panels one way, and whole tiles of rows the other
  static constexpr int64_t kDepth = 64;

  void multiply_strips(const float* a, const float* b, int64_t rows, FloatRows tile) const {
    std::fill_n(tile.data, kStrip * kStrip, 0.0F);
    for (int64_t start = 0; start < rows; start += kDepth)
      isa_.multiply_panel({.a = a + start * kStrip,
                           .a_row = 1,
                           .b = b + start * kStrip,
                           .rows = kStrip,
                           .depth = std::min(kDepth, rows - start),
                           .c = tile,
                           .accumulate = true,
                           .a_step = kStrip,
                           .b_step = kStrip,
                           .panels = kStrip / kPanelWidth});
  }

  const Isa& isa_;
};

}  // namespace

std::vector<KernelEntry> gram_kernels() { return {{AddGram::kName, construct<GramKernel>}}; }

}  // namespace planish::cpu
