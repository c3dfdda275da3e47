#pragma once

#include "backends/cpu/isa/general_panels-inl.h"
#include "backends/cpu/isa/products-inl.h"
#include "backends/cpu/isa/rows-inl.h"

namespace planish::cpu {
namespace {

/// Everything but the kernels for int8 activations.
Isa float_kernels(std::string_view name) {
  return {.name = name,
          .multiply_panel = multiply_panel,
          .dot_float_rows = dot_float_rows,
          .pack_float_panel = pack_float_panel,
          .dot_general_panel = dot_general_panel,
          .expand_general_panel = expand_general_panel,
          .dot_integer_panel = dot_integer_panel,
          .expand_integer_panel = expand_integer_panel,
          .normalize = normalize,
          .scale_shift = scale_shift,
          .activate = activate,
          .apply_curve = apply_curve,
          .sum = sum_of,
          .extremes = extremes,
          .sum_taps = sum_taps,
          .round_to_grid = round_to_grid,
          .rotate = rotate,
          .rope = rope,
          .to_half = to_half,
          .softmax_step = softmax_step};
}

}  // namespace
}  // namespace planish::cpu
