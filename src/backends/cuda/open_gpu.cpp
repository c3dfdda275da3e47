#include "backends/cuda/open_gpu.h"

#include "base/error.h"
#include "base/system.h"

namespace planish::cuda {
namespace {

constexpr const char* kPlugIn = "libplanish_cuda.so";

OpenGpu* load_plug_in() {
  try {
    return reinterpret_cast<OpenGpu*>(load_symbol(kPlugIn, kOpenGpuSymbol));
  } catch (const Error& error) {
    fail(
        "the CUDA back end cannot be loaded: {}. It needs an NVIDIA GPU and driver, the CUDA toolkit's cuBLASLt, and "
        "the CUDA wheel or a build with -DPLANISH_WITH_CUDA=ON, which scripts/planish makes where there is a driver. "
        "Or use --backend cpu.",
        error.what());
  }
}

}  // namespace

Gpu& open_gpu(std::optional<int> card) {
  static Gpu& gpu = *load_plug_in()(std::string(planish_version()).c_str(), card.value_or(launched_rank().local_rank));
  if (card && card != gpu.facts().card)
    fail("a tensor is on GPU {}, but this process uses GPU {}. Give each GPU a process of its own.", *card,
         gpu.facts().card);
  return gpu;
}

}  // namespace planish::cuda
