#pragma once

#include <span>

#include "planish/tensor.h"

// The CUDA plug-in includes this, so it uses nothing else of the library.

namespace planish::comm {

enum class Reduction : uint8_t { sum, product, max, min };

/// What all the ranks of a group do together, each with its own memory.
struct Exchange {
  enum class Kind : uint8_t {
    all_gather,      ///< gives every rank's elements, in order
    all_reduce,      ///< joins the elements at each place
    reduce_scatter,  ///< likewise, but gives each rank only its equal part
    all_to_all,      ///< part j of rank r becomes part r of rank j
    broadcast        ///< gives the root's
  };

  Kind kind = Kind::all_gather;
  Reduction reduction = Reduction::sum;
  int root = 0;
  DType dtype = DType::f32;
  const void* from = nullptr;
  /// Only a broadcast may work in place.
  void* to = nullptr;
  /// Of the elements in `from`.
  int64_t count = 0;
  /// For a gathering of unequal parts: where each rank's starts in the result, and then its end.
  std::span<const int64_t> starts;
};

}  // namespace planish::comm
