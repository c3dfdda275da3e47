#pragma once

#include "ir/graph.h"

// A Conv's weight as ONNX has it, [outputs, channels, kernel...], and as a matrix, [outputs, taps * channels].

namespace planish {

/// Rounded rows are padded to a group, so shorter ones than this would grow.
inline constexpr int64_t kShortestUsefulRow = 9;

Tensor matrix_of_filter(const Tensor& filter);
Tensor filter_of_matrix(const Tensor& matrix, const std::vector<int64_t>& kernel);
Tensor transposed_matrix(const Tensor& matrix);

/// Gives each Conv of one group, over one or two axes, its weight as a matrix, unless its rows would be too short.
void flatten_filters(Graph& model);
/// Undoes that for weights in f32, whose kernels are faster on filters.
void restore_float_filters(Graph& model);

}  // namespace planish
