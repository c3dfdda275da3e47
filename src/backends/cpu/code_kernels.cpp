// Kernels on the bytes of codes.h.

#include <atomic>

#include "backends/cpu/codes.h"
#include "backends/cpu/plane.h"
#include "base/error.h"

namespace planish::cpu {
namespace {

// Isa::round_to_codes() counts in signed codes.
Rounding to_bytes(ByteGrid grid, float lowest_code = 0) {
  return {nullptr, grid.scale, grid.zero_point - 128, 128, lowest_code - 128};
}

std::unique_ptr<Kernel> make_to_codes(const Node& node, const KernelContext& context) {
  return kernel_from(node, Shapes::proved,
                     [&isa = context.isa, rounding = to_bytes(node.op.as<ToCodes>()->grid)](const KernelCall& call) {
                       std::atomic<bool> is_sound = true;
                       for_each_stretch(call.threads, call.outputs[0].size(), [&](int64_t first, int64_t count) {
                         if (!isa.round_to_codes({call.inputs[0].as<float>() + first}, 1, count, rounding,
                                                 {call.outputs[0].as<int8_t>() + first}))
                           is_sound = false;
                       });
                       if (!is_sound) fail("an activation is NaN, which no integer stands for. Check the inputs.");
                     });
}

std::unique_ptr<Kernel> make_from_codes(const Node& node, const KernelContext& context) {
  return kernel_from(node, Shapes::proved,
                     [&isa = context.isa, grid = node.op.as<FromCodes>()->grid](const KernelCall& call) {
                       for_each_stretch(call.threads, call.outputs[0].size(), [&](int64_t first, int64_t count) {
                         float* y = call.outputs[0].as<float>() + first;
                         isa.scale_codes(call.inputs[0].as<uint8_t>() + first, 1, -grid.zero_point, nullptr, count, y);
                         isa.scale_by(y, grid.scale, nullptr, count, y);
                       });
                     });
}

std::unique_ptr<Kernel> make_add_codes(const Node& node, const KernelContext& context) {
  return kernel_from(node, Shapes::proved, [&isa = context.isa, op = *node.op.as<AddCodes>()](const KernelCall& call) {
    constexpr int64_t kPiece = 1024;
    for_each_stretch(call.threads, call.outputs[0].size(), [&](int64_t start, int64_t size) {
      std::array<float, kPiece> sums;
      for (int64_t first = start; first < start + size; first += kPiece) {
        const int64_t count = std::min(kPiece, start + size - first);
        isa.scale_codes(call.inputs[1].as<uint8_t>() + first, op.second_factor, op.shift, nullptr, count, sums.data());
        isa.scale_codes(call.inputs[0].as<uint8_t>() + first, op.first_factor, 0, sums.data(), count, sums.data());
        isa.round_to_codes({sums.data()}, 1, count, to_bytes({}, op.lowest_code),
                           {call.outputs[0].as<int8_t>() + first});
      }
    });
  });
}

void keep_larger(const uint8_t* __restrict x, int64_t count, uint8_t* __restrict y) {
  for (int64_t i = 0; i < count; ++i) y[i] = std::max(y[i], x[i]);
}

std::unique_ptr<Kernel> make_code_pool(const Node& node, const KernelContext&) {
  return kernel_from(
      node, Shapes::to_check, [window = node.op.as<ChannelsLastPool>()->pool.window](const KernelCall& call) {
        const TensorView& x = call.inputs[0];
        const Plane plane = Plane::of_channels_last(window, x);
        const int64_t channels = x.columns();
        const int64_t line_size = plane.across.outputs * channels;
        for_each_row(call.threads, x.shape[0] * plane.down.outputs, line_size, [&](int64_t line, int) {
          const uint8_t* image = x.as<uint8_t>() + line / plane.down.outputs * plane.inputs() * channels;
          uint8_t* y = call.outputs[0].as<uint8_t>() + line * line_size;
          std::fill_n(y, line_size, 0);
          for (int64_t tap = 0; tap < plane.taps(); ++tap) {
            const int64_t row = plane.down.input_at(line % plane.down.outputs, tap / plane.across.kernel);
            for (int64_t place = 0; row >= 0 && row < plane.down.inputs && place < plane.across.outputs; ++place)
              if (const int64_t column = plane.across.input_at(place, tap % plane.across.kernel);
                  column >= 0 && column < plane.across.inputs)
                keep_larger(image + (row * plane.across.inputs + column) * channels, channels, y + place * channels);
          }
        });
      });
}

}  // namespace

std::vector<KernelEntry> code_kernels() {
  return {{ToCodes::kName, make_to_codes},
          {FromCodes::kName, make_from_codes},
          {AddCodes::kName, make_add_codes},
          {ChannelsLastPool::kName, make_code_pool,
           [](const Node& node) { return node.inputs[0]->type.dtype == DType::u8; }}};
}

}  // namespace planish::cpu
