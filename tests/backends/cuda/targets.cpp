#include "backends/cuda/cuda_target.h"

namespace planish {
namespace {

// A term of a product is rounded three times at most: in its input, its weight's scale and its weight. In attention
// those are the query, the weight and the value.
float rounding_of(const Launch& launch) {
  const std::string name = launch.name();
  if (launch.stream != Stream::compute || !(name.starts_with("Linear") || name.starts_with("Attention")) ||
      name.ends_with(" f32"))
    return 0;
  return 3 * (name.ends_with("bf16") ? 0x1p-8F : 0x1p-11F);
}

std::shared_ptr<Backend> make_cuda(ThreadPool& threads) {
  const auto both = std::make_shared<CudaOverCpu>(CudaSettings{}, threads);
  return {both, &both->cuda};
}

const auto kCudaTargets = testing::Values(Target{"cuda", make_cuda, rounding_of});
INSTANTIATE_TEST_SUITE_P(Cuda, Conformance, kCudaTargets, Target::test_name);
INSTANTIATE_TEST_SUITE_P(Cuda, CudaConformance, kCudaTargets, Target::test_name);

}  // namespace
}  // namespace planish
