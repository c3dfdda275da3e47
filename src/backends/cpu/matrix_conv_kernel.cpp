// Shares a PatchProduct among the threads.

#include "backends/cpu/codes.h"
#include "backends/cpu/patch_product.h"

namespace planish::cpu {
namespace {

class MatrixConvKernel final : public Kernel {
 public:
  MatrixConvKernel(const Node& node, const KernelContext& context)
      : product_(node.op.as<CodedConv>() ? node.op.as<CodedConv>()->sums : *node.op.as<FusedConv>(), node, context) {
    if (const CodedConv* op = node.op.as<CodedConv>())
      to_codes_ = {nullptr, 1, op->zero_point - 128, 128, op->lowest_code - 128};
  }

  std::string name() const override { return product_.name() + (to_codes_ ? " to int8" : ""); }
  bool needs_shapes_checked() const override { return true; }
  Work work(const KernelCall& call) const override {
    return product_.work(call.outputs[0].rows()) +
           Work{.bytes = static_cast<double>(call.inputs[0].bytes() + call.outputs[0].bytes())};
  }

  void run(const KernelCall& call) const override {
    auto job = Scratch::carve(call.scratch, [&](Scratch& scratch) { return product_.lay_out(scratch, call); });
    while (product_.prepare_next(job)) multiply(job);
  }

 private:
  void multiply(const PatchProduct::Job& job) const {
    constexpr int64_t kFewestPlaces = 24;
    const int64_t places = job.images * job.outputs();
    const int64_t outputs = product_.outputs();
    const int64_t strips = ceil_div(outputs, kStripWidth);
    const int threads = job.call->threads.size();
    const bool by_place = product_.splits_by_place(places) && places >= kFewestPlaces * threads;
    int64_t tiles = round_up(ceil_div(places, PatchProduct::kMaxPlaces), by_place ? threads : 1);
    const int64_t tile_places = round_up(ceil_div(places, tiles), tiles > 4 ? 12 : 4);
    tiles = ceil_div(places, tile_places);
    const bool has_enough = (by_place && tiles % threads == 0) || tiles >= 8 * int64_t{threads};
    const int64_t share_width = ceil_div(strips, has_enough ? 1 : threads) * kStripWidth;

    const TensorView& out = job.call->outputs[0];
    job.call->threads.for_each(tiles * ceil_div(outputs, share_width), [&](int64_t task, int thread) {
      const int64_t place = task % tiles * tile_places;
      const int64_t output = task / tiles * share_width;
      const PatchProduct::Range rows{place, std::min(tile_places, places - place)};
      const PatchProduct::Range columns{output, std::min(share_width, outputs - output)};
      const int64_t first = (job.first_image * job.outputs() + place) * outputs + output;
      if (!to_codes_) return product_.multiply(job, rows, columns, {out.as<float>() + first, outputs}, thread);
      Rounding rounding = *to_codes_;
      rounding.factors = job.operand(CodedConv::kMultipliers);
      product_.multiply(job, rows, columns, rounding, {out.as<int8_t>() + first, outputs}, thread);
    });
  }

  PatchProduct product_;
  std::optional<Rounding> to_codes_;
};

bool is_matrix_conv(const Node& node) {
  const FusedConv& op = *node.op.as<FusedConv>();
  return op.channels_last && op.conv.groups == 1;
}

}  // namespace

std::vector<KernelEntry> matrix_conv_kernels() {
  return {{FusedConv::kName, construct<MatrixConvKernel>, is_matrix_conv},
          {CodedConv::kName, construct<MatrixConvKernel>}};
}

}  // namespace planish::cpu
