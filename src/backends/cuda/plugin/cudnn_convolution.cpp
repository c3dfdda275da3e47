#include "backends/cuda/plugin/cudnn_convolution.h"

#ifdef PLANISH_CUDNN_LIBRARY

#include <cudnn.h>

#include "backends/cuda/plugin/optional_library.h"

namespace planish::cuda {
namespace {

constexpr size_t kCudnnWorkspace = size_t{128} << 20;
constexpr size_t kMostPlans = 4096;

const OptionalLibrary& cudnn_library() {
  static const OptionalLibrary library{PLANISH_CUDNN_LIBRARY, "cuDNN 9"};
  return library;
}

#define PLANISH_CUDNN(function) PLANISH_FUNCTION_OF(cudnn_library(), function)
#define PLANISH_CALL_CUDNN(function, ...) check_cudnn(PLANISH_CUDNN(function)(__VA_ARGS__), #function)

void check_cudnn(cudnnStatus_t status, const char* function) {
  if (status != CUDNN_STATUS_SUCCESS)
    throw Error(std::string("cuDNN failed in ") + function + ": " + PLANISH_CUDNN(cudnnGetErrorString)(status) +
                ". Use a smaller input, or --backend cpu.");
}

Owned<cudnnTensorDescriptor_t> make_tensor_descriptor() {
  return {[](auto* made) { PLANISH_CALL_CUDNN(cudnnCreateTensorDescriptor, made); },
          PLANISH_CUDNN(cudnnDestroyTensorDescriptor)};
}

}  // namespace

struct Cudnn::Plan {
  Owned<cudnnTensorDescriptor_t> x = make_tensor_descriptor();
  Owned<cudnnTensorDescriptor_t> out = make_tensor_descriptor();
  Owned<cudnnFilterDescriptor_t> weight{[](auto* made) { PLANISH_CALL_CUDNN(cudnnCreateFilterDescriptor, made); },
                                        PLANISH_CUDNN(cudnnDestroyFilterDescriptor)};
  Owned<cudnnConvolutionDescriptor_t> convolution{
      [](auto* made) { PLANISH_CALL_CUDNN(cudnnCreateConvolutionDescriptor, made); },
      PLANISH_CUDNN(cudnnDestroyConvolutionDescriptor)};
  cudnnConvolutionFwdAlgo_t algorithm = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM;  // it takes every shape
};

std::string Cudnn::obstacle() { return cudnn_library().obstacle; }

Cudnn::Cudnn(cudaStream_t stream)
    : handle_([](auto* made) { PLANISH_CALL_CUDNN(cudnnCreate, made); }, PLANISH_CUDNN(cudnnDestroy)),
      workspace_(allocate_memory(kCudnnWorkspace, Queue::Memory::device)) {
  PLANISH_CALL_CUDNN(cudnnSetStream, handle_, stream);
}

std::shared_ptr<const Cudnn::Plan> Cudnn::plan_for(const ConvolutionJob& job) const {
  const SlidingWindow& window = job.window;
  const int idle = window.inputs[0] == 1 && window.outputs[0] == 1 && window.kernel[0] == 1 && window.before[0] == 0;
  const int axes = 3 - idle;
  const auto shape = [&](int64_t first, int64_t second, const SlidingWindow::Triple& rest) {
    std::vector<int> all{static_cast<int>(first), static_cast<int>(second)};
    all.insert(all.end(), rest.begin() + idle, rest.end());
    return all;
  };
  const cudnnDataType_t type = job.dtype == DType::f32 ? CUDNN_DATA_FLOAT : CUDNN_DATA_HALF;
  const auto plan = std::make_shared<Plan>();
  PLANISH_CALL_CUDNN(cudnnSetTensorNdDescriptorEx, plan->x, CUDNN_TENSOR_NCHW, type, 2 + axes,
                     shape(window.batch, window.channels, window.inputs).data());
  PLANISH_CALL_CUDNN(cudnnSetTensorNdDescriptorEx, plan->out, CUDNN_TENSOR_NCHW, type, 2 + axes,
                     shape(window.batch, job.filters, window.outputs).data());
  PLANISH_CALL_CUDNN(cudnnSetFilterNdDescriptor, plan->weight, type, CUDNN_TENSOR_NCHW, 2 + axes,
                     shape(job.filters, window.channels / job.groups, window.kernel).data());
  PLANISH_CALL_CUDNN(cudnnSetConvolutionNdDescriptor, plan->convolution, axes, &window.before[idle],
                     &window.stride[idle], &window.dilation[idle], CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT);
  PLANISH_CALL_CUDNN(cudnnSetConvolutionGroupCount, plan->convolution, job.groups);
  // The default would round f32 operands to TF32.
  const cudnnMathType_t math = job.dtype == DType::f32 ? CUDNN_FMA_MATH : CUDNN_TENSOR_OP_MATH;
  PLANISH_CALL_CUDNN(cudnnSetConvolutionMathType, plan->convolution, math);

  std::array<cudnnConvolutionFwdAlgoPerf_t, size_t{2} * CUDNN_CONVOLUTION_FWD_ALGO_COUNT> ranked{};
  int found = 0;
  PLANISH_CALL_CUDNN(cudnnGetConvolutionForwardAlgorithm_v7, handle_, plan->x, plan->weight, plan->convolution,
                     plan->out, ranked.size(), &found, ranked.data());
  for (const auto& candidate : std::span(ranked).first(found)) {
    // Fourier transforms and Winograd's large tiles lose digits, and spread a NaN.
    const bool is_exact = candidate.algo <= CUDNN_CONVOLUTION_FWD_ALGO_DIRECT;
    size_t bytes = 0;
    if (candidate.status != CUDNN_STATUS_SUCCESS || !is_exact ||
        PLANISH_CUDNN(cudnnGetConvolutionForwardWorkspaceSize)(handle_, plan->x, plan->weight, plan->convolution,
                                                               plan->out, candidate.algo,
                                                               &bytes) != CUDNN_STATUS_SUCCESS ||
        bytes > kCudnnWorkspace)
      continue;
    plan->algorithm = candidate.algo;
    break;
  }
  return plan;
}

void Cudnn::convolve(const ConvolutionJob& job) {
  const SlidingWindow& window = job.window;
  std::vector<int64_t> key{static_cast<int64_t>(job.dtype), window.batch, window.channels, job.groups, job.filters};
  for (const auto& sizes : {window.inputs, window.kernel, window.stride, window.dilation, window.before})
    key.insert(key.end(), sizes.begin(), sizes.end());
  if (plans_.size() >= kMostPlans) plans_.clear();
  std::shared_ptr<const Plan>& plan = plans_[key];
  if (!plan) plan = plan_for(job);
  const float one = 1;
  const float zero = 0;
  PLANISH_CALL_CUDNN(cudnnConvolutionForward, handle_, &one, plan->x, job.x, plan->weight, job.weight,
                     plan->convolution, plan->algorithm, workspace_.get(), kCudnnWorkspace, &zero, plan->out, job.out);
}

}  // namespace planish::cuda

#else

namespace planish::cuda {

std::string Cudnn::obstacle() { return "this plug-in was built without cuDNN"; }
Cudnn::Cudnn(cudaStream_t) : handle_([](auto*) { throw Error(obstacle()); }, [](auto*) { return 0; }) {}
void Cudnn::convolve(const ConvolutionJob&) {}

}  // namespace planish::cuda

#endif
