#pragma once

#include "backends/cpu/fused_conv.h"
#include "backends/cpu/plane.h"
#include "backends/cpu/weight_matrix.h"
#include "base/scratch.h"

namespace planish::cpu {

/// A FusedConv as a product of patches, through the loops of Linear. In a channels-last image a patch is a few runs of
/// memory, and with one tap it is a pixel.
class PatchProduct {
 public:
  /// So many places are multiplied at a time.
  static constexpr int64_t kMaxPlaces = 108;

  /// Some images of a call, ready to be multiplied. Their places are numbered from 0.
  struct Job : Plane {
    const KernelCall* call;
    int64_t channels = 0;
    int64_t together = 0;
    int64_t first_image = 0;
    int64_t images = 0;
    Rounding rounding{};
    /// The images as patches are read from them. Null if each pixel is rounded straight into its patch.
    const std::byte* pixels = nullptr;
    std::byte* copy = nullptr;
    float* bias = nullptr;
    Scratch::PerThread<float> patches{}, sums{}, unrounded{};
    Scratch::PerThread<ActivationBlock> blocks{};

    const float* operand(size_t index) const { return call->inputs[index].as<float>(); }
    const float* x() const { return operand(FusedConv::kInput) + first_image * inputs() * channels; }
    bool is_pointwise() const;
  };

  struct Range {
    int64_t first;
    int64_t count;
  };

  PatchProduct(const FusedConv& op, const Node& node, const KernelContext& context);

  std::string name() const { return "Conv " + weight_.code_name() + (is_int8_ ? " x int8" : " x f32"); }
  int64_t outputs() const { return weight_.outputs(); }
  Work work(int64_t places) const { return weight_.work(places, is_int8_); }
  /// Whether threads do better to share out that many places than the outputs. What is not shared out, each reads
  /// whole.
  bool splits_by_place(int64_t places) const { return places * (is_int8_ ? 6 : 2) > outputs(); }

  Job lay_out(Scratch& scratch, const KernelCall& call) const;
  /// Moves on to the next images, using all threads. False if none is left.
  bool prepare_next(Job& job) const;
  /// On one thread. The outputs start a strip, and `out` is where the first place's first one goes.
  void multiply(const Job& job, Range places, Range outputs, FloatRows out, int thread) const;
  /// Likewise, with results that are rounded to codes. The rounding's factors are those of all outputs.
  void multiply(const Job& job, Range places, Range outputs, Rounding rounding, StridedRows<int8_t> out,
                int thread) const;

 private:
  template <class Target, class Done>
  void multiply_tiles(const Job& job, Range places, Range outputs, int thread, const Target& target,
                      const Done& done) const;
  void copy_codes(const Job& job) const;
  int64_t element_bytes() const { return is_int8_ ? 1 : sizeof(float); }
  int64_t patch_stride() const { return weight_.groups() * kGroup + kPanelWidth; }
  bool copy_images(const Job& job) const;
  template <class Take, class End>
  void for_patch_runs(const Job& job, Range places, const Take& take, const End& end_patch) const;
  StagedRows gather(const Job& job, Range places, int thread) const;
  StagedRows gather_codes(const Job& job, Range places, int thread) const;
  void round_pixels(const Job& job, Range places, const Int8Rows& codes) const;
  void copy_patches(const Job& job, Range places, const Int8Rows& codes) const;

  const Isa& isa_;
  WindowSpec window_;
  Finish finish_;
  WeightMatrix weight_;
  bool is_int8_;
  bool reads_codes_;
  BlockForm form_;
  std::vector<float> row_sums_;
};

}  // namespace planish::cpu
