#pragma once

#include "backends/cpu/channels_last.h"
#include "backends/cpu/fused_conv.h"

// Activations on fixed grids of 8 bits stay bytes from one convolution to the next.

namespace planish::cpu {

/// A byte stands for (byte - zero point) * scale.
struct ByteGrid {
  float scale = 1;
  float zero_point = 0;

  bool operator==(const ByteGrid&) const = default;
};

/// The two halves of an Encode. A NaN has no code, and is an error.
template <bool kEncodes>
struct Recode {
  static constexpr std::string_view kName = kEncodes ? "cpu.ToCodes" : "cpu.FromCodes";
  static constexpr OpTraits kTraits{};
  ByteGrid grid;

  void fields(auto visit) {
    visit("scale", grid.scale);
    visit("zero_point", grid.zero_point);
  }
  TensorType infer(OperandTypes in) const { return {kEncodes ? DType::u8 : DType::f32, in[0]->shape}; }
};
using ToCodes = Recode<true>;
using FromCodes = Recode<false>;

/// The codes of the sum of two tensors of codes of one shape, and of no less than `lowest_code`.
struct AddCodes {
  static constexpr std::string_view kName = "cpu.AddCodes";
  static constexpr OpTraits kTraits{.required = 2};
  /// Each operand's scale over the result's, and what all three zero points come to.
  float first_factor = 1;
  float second_factor = 1;
  float shift = 0;
  float lowest_code = 0;

  void fields(auto visit) {
    visit("first_factor", first_factor);
    visit("second_factor", second_factor);
    visit("shift", shift);
    visit("lowest_code", lowest_code);
  }
  TensorType infer(OperandTypes in) const { return {DType::u8, in[0]->shape}; }
};

/// A FusedConv of codes, whose scales are all 1, so that it sums whole numbers. Each sum, times the multiplier of its
/// output, is rounded to a code.
struct CodedConv {
  static constexpr std::string_view kName = "cpu.CodedConv";
  enum Operand { kMultipliers = FusedConv::kZeroPoint + 1 };
  static constexpr OpTraits kTraits{.required = 2, .optional = kMultipliers - 1, .is_product = true};
  FusedConv sums;
  float zero_point = 0;
  float lowest_code = 0;

  void fields(auto visit) {
    sums.fields(visit);
    visit("zero_point", zero_point);
    visit("lowest_code", lowest_code);
  }
  TensorType infer(OperandTypes in) const { return {DType::u8, sums.infer(in).shape}; }
};

/// Gives narrower integer weights 8 bits where their input is on such a grid, since only the loops for bytes take all
/// of its codes.
void widen_weights_behind_bytes(Graph& graph);
/// After fuse_convolutions().
void keep_codes(Graph& graph);

}  // namespace planish::cpu
