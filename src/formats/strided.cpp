#include "formats/strided.h"

#include <cstring>

namespace planish {

void gather_strided(const std::byte* from, std::span<const int64_t> strides, const Tensor& to) {
  const size_t width = size_of(to.dtype());
  std::vector<int64_t> index(strides.size());
  int64_t at = 0;
  for (int64_t element = 0; element < to.size(); ++element) {
    std::memcpy(static_cast<std::byte*>(to.data()) + element * width, from + at * width, width);
    for (size_t axis = strides.size(); axis-- > 0;) {
      if (++index[axis] < to.shape()[axis]) {
        at += strides[axis];
        break;
      }
      at -= strides[axis] * (to.shape()[axis] - 1);
      index[axis] = 0;
    }
  }
}

}  // namespace planish
