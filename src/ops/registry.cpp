#include "ops/registry.h"

#include "ops/attention.h"
#include "ops/builder.h"
#include "ops/control_flow.h"
#include "ops/convolution.h"
#include "ops/decode.h"
#include "ops/determinant.h"
#include "ops/experts.h"
#include "ops/layers.h"
#include "ops/quantization.h"
#include "ops/sampling.h"
#include "ops/scattering.h"
#include "ops/selection.h"

namespace planish {

const std::vector<Op>& stored_operators() {
  // clang-format off
  static const std::vector<Op> all{
      Accumulate{}, Activation{}, Attention{}, BitCast{}, Cast{}, Combine{}, Concat{}, Conv{}, ConvTranspose{},
      Decode{}, Det{}, Dispatch{}, Encode{}, Exceeds{}, Expand{}, Gather{}, GatherElements{}, GatherND{}, GridSample{},
      If{}, LayerNorm{}, Linear{}, Loop{}, MatMul{}, Noise{}, NonMaxSuppression{}, NonZero{}, Pad{}, Pool{},
      Positions{}, Range{}, Reduce{}, Reshape{}, ReshapeAs{}, Resize{}, RmsNorm{}, Rope{}, RopeTable{}, Rotate{},
      ScatterElements{}, ScatterND{}, Sizes{}, Slice{}, Softmax{}, SpanningGrid{}, Squeeze{}, TopK{}, Transpose{},
      Unsqueeze{}, Where{}};
  // clang-format on
  return all;
}

std::optional<Op> stored_operator(std::string_view name) {
  const std::vector<Op>& all = stored_operators();
  if (const auto found = std::ranges::find(all, name, &Op::name); found != all.end()) return *found;
  try {
    return Elementwise(name);
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace planish
