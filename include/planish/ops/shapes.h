#pragma once

#include "planish/ops/enums.h"

// Operators that move or fill elements.

namespace planish::ops {

/// x -> `split_num` parts, which are equal unless `split_sizes` lists them.
struct SplitParam {
  int64_t split_dim = 0;
  int64_t split_num = 2;
  std::vector<int64_t> split_sizes;
  PLANISH_FIELDS(SplitParam, split_dim, split_num, split_sizes)
};

/// x, y -> both along one axis.
struct ConcatParam {
  int64_t concat_dim = 0;
  PLANISH_FIELDS(ConcatParam, concat_dim)
};

/// x -> a box, with an entry for each axis. A negative offset counts from the end, and a size of -1 takes the rest.
struct SliceParam {
  std::vector<int64_t> offsets;
  std::vector<int64_t> size;
  PLANISH_FIELDS(SliceParam, offsets, size)
};

/// x, idx -> the elements at idx along `axis`. The first `batch_dims` axes belong to both. No index may be negative.
struct GatherParam {
  int64_t axis = 0;
  int64_t batch_dims = 0;
  PLANISH_FIELDS(GatherParam, axis, batch_dims)
};

/// x -> y, whose axis i is axis perm[i] of x.
struct TransposeParam {
  std::vector<int64_t> perm;
  PLANISH_FIELDS(TransposeParam, perm)
};

/// x -> a copy of the elements that one offset and the strides reach.
struct AsStridedParam {
  std::vector<int64_t> size;
  std::vector<int64_t> stride;
  std::vector<int64_t> offset;
  PLANISH_FIELDS(AsStridedParam, size, stride, offset)
};

/// x -> its running sums along one axis.
struct CumsumParam {
  std::vector<int64_t> axes;
  bool exclusive = false;
  bool reverse = false;
  PLANISH_FIELDS(CumsumParam, axes, exclusive, reverse)
};

/// - `with_mask`: x, mask -> x, with the value wherever the mask is set
/// - otherwise: no inputs -> the value, as f16 of shape `out_dim`
struct FillParam {
  bool with_mask = true;
  std::vector<double> value;
  std::vector<int64_t> out_dim;
  PLANISH_FIELDS(FillParam, with_mask, value, out_dim)
};

}  // namespace planish::ops
