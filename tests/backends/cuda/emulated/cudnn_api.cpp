// cuDNN's forward convolution. The plug-in looks these up by name.

#include <cudnn.h>

#include <vector>

#include "backends/cuda/emulated/machine.h"
#include "backends/cuda/plugin/vendor.h"

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

struct cudnnTensorStruct {
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  std::vector<int> shape;

  /// Of the axes from `first` on.
  int64_t size(size_t first = 0) const { return first == shape.size() ? 1 : shape[first] * size(first + 1); }
  bool lies_at(const void* data) const {
    return planish::cuda::emulated::kind_of(data, size() * (type == CUDNN_DATA_FLOAT ? 4 : 2)) ==
           planish::cuda::emulated::MemoryKind::device;
  }
  float at(const void* data, int64_t index) const {
    return type == CUDNN_DATA_FLOAT ? static_cast<const float*>(data)[index]
                                    : static_cast<float>(static_cast<const planish::Half*>(data)[index]);
  }
  cudnnStatus_t set(cudnnDataType_t dtype, cudnnTensorFormat_t format, int rank, const int* lengths) {
    *this = {dtype, {lengths, lengths + rank}};
    return format == CUDNN_TENSOR_NCHW && rank >= 4 && size() > 0 && size() <= INT32_MAX ? CUDNN_STATUS_SUCCESS
                                                                                         : CUDNN_STATUS_BAD_PARAM;
  }
};
struct cudnnFilterStruct : cudnnTensorStruct {};

struct cudnnConvolutionStruct {
  std::vector<int> pads, strides, dilations;
  int groups = 1;
};

namespace planish::cuda::emulated {
namespace {

struct Convolution {
  cudnnTensorStruct x, weight, out;
  cudnnConvolutionStruct window;

  bool fits() const {
    bool fits = x.shape.size() == 2 + window.pads.size() && x.shape[0] == out.shape[0] &&
                weight.shape[0] == out.shape[1] && x.shape[1] == weight.shape[1] * window.groups;
    for (size_t axis = 0; fits && axis < window.pads.size(); ++axis) {
      const int reach = (weight.shape[2 + axis] - 1) * window.dilations[axis] + 1;
      fits = out.shape[2 + axis] == 1 + (x.shape[2 + axis] + 2 * window.pads[axis] - reach) / window.strides[axis];
    }
    return fits;
  }

  /// In its plane; negative in the padding.
  int64_t input_at(int64_t place, int64_t tap) const {
    int64_t input = 0;
    for (size_t axis = 0; axis < window.pads.size(); ++axis) {
      const int64_t along = place / out.size(3 + axis) % out.shape[2 + axis] * window.strides[axis] -
                            window.pads[axis] +
                            tap / weight.size(3 + axis) % weight.shape[2 + axis] * window.dilations[axis];
      if (along < 0 || along >= x.shape[2 + axis]) return -1;
      input = input * x.shape[2 + axis] + along;
    }
    return input;
  }

  void run(const void* images, const void* filters, void* results) const {
    const int64_t taps = weight.size(2);
    const int64_t plane = x.size(2);
    std::vector<int64_t> inputs(taps);
    for (int64_t place = 0; place < out.size(2); ++place) {
      for (int64_t tap = 0; tap < taps; ++tap) inputs[tap] = input_at(place, tap);
      for (int64_t line = 0; line < int64_t{out.shape[0]} * out.shape[1]; ++line) {
        const int64_t filter = line % out.shape[1];
        const int64_t first =
            line / out.shape[1] * x.shape[1] + filter / (out.shape[1] / window.groups) * weight.shape[1];
        double sum = 0;
        for (int64_t channel = 0; channel < weight.shape[1]; ++channel)
          for (int64_t tap = 0; tap < taps; ++tap)
            if (inputs[tap] >= 0)
              sum += x.at(images, (first + channel) * plane + inputs[tap]) *
                     weight.at(filters, (filter * weight.shape[1] + channel) * taps + tap);
        const int64_t at = line * out.size(2) + place;
        if (out.type == CUDNN_DATA_FLOAT)
          static_cast<float*>(results)[at] = static_cast<float>(sum);
        else
          static_cast<Half*>(results)[at] = Half(static_cast<float>(sum));
      }
    }
  }
};

template <class Object>
cudnnStatus_t create_object(Object** made) {
  *made = new Object;
  return CUDNN_STATUS_SUCCESS;
}

template <class Object>
cudnnStatus_t destroy_object(Object* old) {
  delete old;
  return CUDNN_STATUS_SUCCESS;
}

}  // namespace
}  // namespace planish::cuda::emulated

namespace emulated = planish::cuda::emulated;

PLANISH_API const char* cudnnGetErrorString(cudnnStatus_t) { return "an emulated error"; }
PLANISH_API cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) { return emulated::create_object(handle); }
PLANISH_API cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) { return emulated::destroy_object(handle); }
PLANISH_API cudnnStatus_t cudnnCreateTensorDescriptor(cudnnTensorDescriptor_t* tensorDesc) {
  return emulated::create_object(tensorDesc);
}
PLANISH_API cudnnStatus_t cudnnDestroyTensorDescriptor(cudnnTensorDescriptor_t tensorDesc) {
  return emulated::destroy_object(tensorDesc);
}
PLANISH_API cudnnStatus_t cudnnCreateFilterDescriptor(cudnnFilterDescriptor_t* filterDesc) {
  return emulated::create_object(filterDesc);
}
PLANISH_API cudnnStatus_t cudnnDestroyFilterDescriptor(cudnnFilterDescriptor_t filterDesc) {
  return emulated::destroy_object(filterDesc);
}
PLANISH_API cudnnStatus_t cudnnCreateConvolutionDescriptor(cudnnConvolutionDescriptor_t* convDesc) {
  return emulated::create_object(convDesc);
}
PLANISH_API cudnnStatus_t cudnnDestroyConvolutionDescriptor(cudnnConvolutionDescriptor_t convDesc) {
  return emulated::destroy_object(convDesc);
}

PLANISH_API cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
  handle->stream = streamId;
  return CUDNN_STATUS_SUCCESS;
}

PLANISH_API cudnnStatus_t cudnnSetTensorNdDescriptorEx(cudnnTensorDescriptor_t tensorDesc, cudnnTensorFormat_t format,
                                                       cudnnDataType_t dataType, int nbDims, const int dimA[]) {
  return tensorDesc->set(dataType, format, nbDims, dimA);
}

PLANISH_API cudnnStatus_t cudnnSetFilterNdDescriptor(cudnnFilterDescriptor_t filterDesc, cudnnDataType_t dataType,
                                                     cudnnTensorFormat_t format, int nbDims, const int filterDimA[]) {
  return filterDesc->set(dataType, format, nbDims, filterDimA);
}

PLANISH_API cudnnStatus_t cudnnSetConvolutionNdDescriptor(cudnnConvolutionDescriptor_t convDesc, int arrayLength,
                                                          const int padA[], const int filterStrideA[],
                                                          const int dilationA[], cudnnConvolutionMode_t mode,
                                                          cudnnDataType_t) {
  *convDesc = {
      {padA, padA + arrayLength}, {filterStrideA, filterStrideA + arrayLength}, {dilationA, dilationA + arrayLength}};
  return mode == CUDNN_CROSS_CORRELATION ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
}

PLANISH_API cudnnStatus_t cudnnSetConvolutionGroupCount(cudnnConvolutionDescriptor_t convDesc, int groupCount) {
  convDesc->groups = groupCount;
  return CUDNN_STATUS_SUCCESS;
}

PLANISH_API cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t, cudnnMathType_t) {
  return CUDNN_STATUS_SUCCESS;
}

// The first two are ones that the plug-in must pass over.
PLANISH_API cudnnStatus_t cudnnGetConvolutionForwardAlgorithm_v7(cudnnHandle_t, cudnnTensorDescriptor_t,
                                                                 cudnnFilterDescriptor_t, cudnnConvolutionDescriptor_t,
                                                                 cudnnTensorDescriptor_t, int, int* returnedAlgoCount,
                                                                 cudnnConvolutionFwdAlgoPerf_t* perfResults) {
  perfResults[0] = {CUDNN_CONVOLUTION_FWD_ALGO_FFT, CUDNN_STATUS_SUCCESS};
  perfResults[1] = {CUDNN_CONVOLUTION_FWD_ALGO_GEMM, CUDNN_STATUS_SUCCESS};
  perfResults[2] = {CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM, CUDNN_STATUS_SUCCESS};
  *returnedAlgoCount = 3;
  return CUDNN_STATUS_SUCCESS;
}

PLANISH_API cudnnStatus_t cudnnGetConvolutionForwardWorkspaceSize(cudnnHandle_t, cudnnTensorDescriptor_t,
                                                                  cudnnFilterDescriptor_t, cudnnConvolutionDescriptor_t,
                                                                  cudnnTensorDescriptor_t,
                                                                  cudnnConvolutionFwdAlgo_t algo, size_t* sizeInBytes) {
  *sizeInBytes = algo == CUDNN_CONVOLUTION_FWD_ALGO_GEMM ? size_t{1} << 40 : 1024;
  return CUDNN_STATUS_SUCCESS;
}

PLANISH_API cudnnStatus_t cudnnConvolutionForward(cudnnHandle_t handle, const void* alpha,
                                                  cudnnTensorDescriptor_t xDesc, const void* x,
                                                  cudnnFilterDescriptor_t wDesc, const void* w,
                                                  cudnnConvolutionDescriptor_t convDesc, cudnnConvolutionFwdAlgo_t algo,
                                                  void*, size_t, const void* beta, cudnnTensorDescriptor_t yDesc,
                                                  void* y) {
  const emulated::Convolution convolution{*xDesc, *wDesc, *yDesc, *convDesc};
  if (!convolution.fits() || !xDesc->lies_at(x) || !wDesc->lies_at(w) || !yDesc->lies_at(y))
    return CUDNN_STATUS_BAD_PARAM;
  if (algo != CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM || *static_cast<const float*>(alpha) != 1 ||
      *static_cast<const float*>(beta) != 0)
    return CUDNN_STATUS_NOT_SUPPORTED;
  emulated::submit(handle->stream, [=] { convolution.run(x, w, y); });
  return CUDNN_STATUS_SUCCESS;
}
