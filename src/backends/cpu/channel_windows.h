#pragma once

// Windows that keep the channels of a channels-last image apart.

#include "backends/cpu/fused_conv.h"
#include "backends/cpu/plane.h"

namespace planish::cpu {

/// Some places on one line of a result, and the image that they come from.
struct WindowLine {
  const Plane& plane;
  int64_t y;
  int64_t first;
  int64_t end;
  /// Line i of the image lies at i modulo `held_lines`.
  const float* x;
  int64_t held_lines;
  int64_t channels;
  /// Room for a window's taps.
  WindowRun::Tap* taps;

  int64_t offset_of(int64_t line) const { return line % held_lines * plane.across.inputs * channels; }
};

/// A FusedConv with a filter for each channel.
class ChannelFilter {
 public:
  ChannelFilter(const FusedConv& op, const Value& filter, const Isa& isa);

  Work work(int64_t places) const { return {2 * static_cast<double>(places * std::ssize(by_tap_))}; }
  /// The line holds the channels from `channel` on. The rows start at its column 0, and at channel 0 as `bias` does.
  void apply(const WindowLine& line, int64_t channel, const float* bias, ConstRows residual, FloatRows out) const;

 private:
  const Isa& isa_;
  Finish finish_;
  int64_t channels_;
  std::vector<float> by_tap_;
};

}  // namespace planish::cpu
