// The plug-in's entry: checks the driver and the card.

#include <cstring>

#include "backends/cuda/plugin/cuda_queue.h"
#include "backends/cuda/plugin/cudnn_convolution.h"
#include "backends/cuda/plugin/nccl_exchange.h"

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

GpuFacts choose_card(int wanted) {
  int cards = 0;
  check_status(cudaGetDeviceCount(&cards), "counting the cards");
  own_card = wanted % cards;
  cudaDeviceProp card{};
  check_status(cudaGetDeviceProperties(&card, own_card), "asking about the card");
  return {card.name, 10 * card.major + card.minor,  card.multiProcessorCount, card.totalGlobalMem,
          own_card,  std::to_array(card.uuid.bytes)};
}

class CudaGpu final : public Gpu {
 public:
  explicit CudaGpu(int wanted_card) {
    const std::string versions = check_driver();
    facts_ = choose_card(wanted_card);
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

  std::string exchange_obstacle() override { return nccl_obstacle(); }
  std::string make_ticket() override { return make_nccl_ticket(); }
  void* join(const std::string& ticket, int rank, int size) override { return join_nccl(ticket, rank, size); }

  void wait_for(void* stream) override {
    const OnOwnCard card;
    check_status(cudaStreamSynchronize(stream ? static_cast<cudaStream_t>(stream) : cudaStreamLegacy),
                 "waiting for the inputs");
  }

  uint64_t allocated_memory() const override { return allocated_device_bytes(); }

  uint64_t free_memory() const override {
    const OnOwnCard card;
    size_t free = 0;
    size_t total = 0;
    check_status(cudaMemGetInfo(&free, &total), "asking for the free memory");
    return free;
  }

  std::shared_ptr<std::byte> allocate(size_t bytes) override {
    const OnOwnCard card;
    return allocate_memory(bytes, Queue::Memory::device);
  }

  void upload(void* to, const void* from, size_t bytes) override {
    const OnOwnCard card;
    if (bytes == 0) return;
    check_status(cudaMemcpyAsync(to, from, bytes, cudaMemcpyHostToDevice, cudaStreamPerThread), "copying weights");
    check_status(cudaStreamSynchronize(cudaStreamPerThread), "copying weights");
  }

 private:
  GpuFacts facts_;
};

}  // namespace

extern "C" PLANISH_API Gpu* planish_open_gpu(const char* version, int card) {
  if (std::strcmp(version, PLANISH_VERSION) != 0)
    throw Error(std::string("the CUDA plug-in is of planish " PLANISH_VERSION ", but the library is of ") + version +
                ". Build the two together.");
  static CudaGpu gpu(card);
  return &gpu;
}

}  // namespace planish::cuda
