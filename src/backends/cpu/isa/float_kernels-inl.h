#pragma once

#include "backends/cpu/isa/byte_rows-inl.h"
#include "backends/cpu/isa/general_strips-inl.h"
#include "backends/cpu/isa/images-inl.h"
#include "backends/cpu/isa/overlap_tables-inl.h"
#include "backends/cpu/isa/products-inl.h"
#include "backends/cpu/isa/rounding-inl.h"
#include "backends/cpu/isa/rows-inl.h"

namespace planish::cpu {
namespace {

/// Everything but the name and the integer loops.
Isa float_loops() {
  return {.multiply_strip = multiply_strip,
          .multiply_panel = multiply_panel,
          .dot_float_rows = dot_float_rows,
          .pack_float_panel = pack_float_panel,
          .multiply_byte_rows = multiply_byte_rows,
          .spin = spin_floats,
          .find_spans = find_spans,
          .dot_general_strip = dot_general_strip,
          .expand_general_strip = expand_general_strip,
          .dot_integer_strip = dot_integer_strip,
          .expand_integer_strip = expand_integer_strip,
          .widen_expanded_block = widen_expanded_block,
          .build_overlap_tables = build_overlap_tables,
          .finish = finish_rows,
          .encode_block = encode_block,
          .round_to_codes = round_to_codes,
          .join_windows = join_windows,
          .slide_square = slide_square,
          .spread_tile = spread_tile,
          .gather_tile = gather_tile,
          .spread_run = spread_run,
          .gather_run = gather_run,
          .normalize = normalize,
          .scale_shift = scale_shift,
          .scale_by = scale_by,
          .activate = activate,
          .apply_curve = apply_curve,
          .sum = sum_of,
          .extremes = extremes,
          .sum_taps = sum_taps,
          .round_to_grid = round_to_grid,
          .scale_codes = scale_codes,
          .rotate = rotate,
          .rope = rope,
          .to_half = to_half,
          .softmax_step = softmax_step};
}

}  // namespace
}  // namespace planish::cpu
