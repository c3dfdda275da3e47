#pragma once

#include "convert/onnx/proto.h"

namespace planish::onnx {

/// The graph's nodes, with each MatMulInteger that lies between a DynamicQuantizeLinear and its rescaling turned into
/// one DynamicQuantizeMatMul, which has a kernel in int8. Empty if there is nothing to join.
std::vector<NodeProto> with_dynamic_products(const GraphProto& graph);

}  // namespace planish::onnx
