// The plug-in's entry: checks the driver and the card.

#include <cstring>

#include "backends/cuda/plugin/cuda_queue.h"
#include "backends/cuda/plugin/cudnn_convolution.h"

namespace planish::cuda {
namespace {

constexpr int kOldestCapability = 75;

std::string cuda_version_text(int version) {
  return std::to_string(version / 1000) + "." + std::to_string(version % 1000 / 10);
}

/// Returns the versions, for later messages.
std::string check_driver() {
  int driver = 0;
  check_status(cudaDriverGetVersion(&driver), "asking for the driver's version");
  const std::string built = "planish was built with CUDA " + cuda_version_text(CUDART_VERSION);
  if (driver == 0)
    throw Error("there is no NVIDIA driver (" + built +
                "). Install one that supports that version, or use --backend cpu.");
  const std::string versions = "the driver supports CUDA " + cuda_version_text(driver) + ", and " + built;
  int cards = 0;
  const cudaError_t status = cudaGetDeviceCount(&cards);
  if (status == cudaErrorInsufficientDriver)
    throw Error("the NVIDIA driver is too old: " + versions +
                ". Update the driver, build with an older toolkit, or use --backend cpu.");
  if (status == cudaErrorNoDevice || (status == cudaSuccess && cards == 0))
    throw Error("no NVIDIA GPU is visible (" + versions +
                "). Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --backend cpu.");
  check_status(status, ("looking for a GPU (" + versions + ")").c_str());
  return versions;
}

GpuFacts facts_of_first_card() {
  cudaDeviceProp card{};
  check_status(cudaGetDeviceProperties(&card, 0), "asking about the card");
  return {card.name, 10 * card.major + card.minor, card.multiProcessorCount, card.totalGlobalMem};
}

class CudaGpu final : public Gpu {
 public:
  CudaGpu() {
    const std::string versions = check_driver();
    facts_ = facts_of_first_card();
    const std::string card = facts_.name + " is sm_" + std::to_string(facts_.capability);
    if (facts_.capability < kOldestCapability)
      throw Error(card + ", and planish needs sm_75 (Turing) or later (" + versions + "). Use --backend cpu.");
    const std::unique_ptr<GpuQueue> queue = make_cuda_queue();
    const std::shared_ptr<std::byte> memory = allocate(sizeof(int64_t));
    try {
      queue->launch(PositionsJob{reinterpret_cast<int64_t*>(memory.get()), 1, 1});
      queue->finish();
    } catch (const Error& error) {
      throw Error(card + " and cannot run this plug-in, whose architectures are " PLANISH_CUDA_ARCHITECTURES " (" +
                  versions + "). Build it with -DCMAKE_CUDA_ARCHITECTURES=" + std::to_string(facts_.capability) + ". " +
                  error.what());
    }
  }

  std::unique_ptr<Queue> make_queue() override { return make_cuda_queue(); }
  const GpuFacts& facts() const override { return facts_; }
  std::string convolution_obstacle() override { return Cudnn::obstacle(); }

  uint64_t allocated_memory() const override { return allocated_device_bytes(); }

  uint64_t free_memory() const override {
    const OnFirstCard card;
    size_t free = 0;
    size_t total = 0;
    check_status(cudaMemGetInfo(&free, &total), "asking for the free memory");
    return free;
  }

  std::shared_ptr<std::byte> allocate(size_t bytes) override {
    const OnFirstCard card;
    return allocate_memory(bytes, Queue::Memory::device);
  }

  void upload(void* to, const void* from, size_t bytes) override {
    const OnFirstCard card;
    if (bytes == 0) return;
    check_status(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, cudaStreamPerThread), "copying weights");
    check_status(cudaStreamSynchronize(cudaStreamPerThread), "copying weights");
  }

 private:
  GpuFacts facts_;
};

}  // namespace

extern "C" PLANISH_API Gpu* planish_open_gpu(const char* version) {
  if (std::strcmp(version, PLANISH_VERSION) != 0)
    throw Error(std::string("the CUDA plug-in is of planish " PLANISH_VERSION ", but the library is of ") + version +
                ". Build the two together.");
  static CudaGpu gpu;
  return &gpu;
}

}  // namespace planish::cuda
