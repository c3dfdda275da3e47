#pragma once

#include "convert/onnx/call.h"

namespace planish::onnx {

/// With the node's attributes. `bias` may have no value.
Term convolution(Call& n, Term x, Term weight, Term bias);

}  // namespace planish::onnx
