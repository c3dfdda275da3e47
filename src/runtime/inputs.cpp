#include "runtime/inputs.h"

#include "base/error.h"
#include "ops/numbers.h"

namespace planish {

Tensor as_input_type(const Tensor& tensor, DType dtype, std::string_view name) {
  if (is_float(tensor.dtype()) != is_float(dtype) || tensor.dtype() == dtype) return tensor;
  Tensor input = converted(tensor, dtype);
  if (!is_float(dtype) && load<Wide>(TensorView(input)) != load<Wide>(TensorView(tensor)))
    fail("the input '{}' holds numbers that do not fit {}. Check its values.", name, name_of(dtype));
  return input;
}

}  // namespace planish
