#include "runtime/onnxruntime/session.h"

#include "base/error.h"
#include "convert/onnx/proto.h"
#include "runtime/onnxruntime/library.h"

namespace planish::ort {
namespace {

std::vector<const char*> c_strings(const std::vector<std::string>& texts) {
  std::vector<const char*> pointers;
  pointers.reserve(texts.size());
  for (const std::string& text : texts) pointers.push_back(text.c_str());
  return pointers;
}

void add_provider(const Library& api, Handle options, const SessionSettings& settings) {
  if (settings.provider == Provider::cuda) {
    const auto cuda = api.make(kReleaseCUDAProviderOptions, kCreateCUDAProviderOptions);
    return api.call(kSessionOptionsAppendExecutionProvider_CUDA_V2, options, cuda.get());
  }
  const auto tensorrt = api.make(kReleaseTensorRTProviderOptions, kCreateTensorRTProviderOptions);
  std::vector<const char*> keys, values;
  for (const auto& [key, value] : settings.provider_options) {
    keys.push_back(key.c_str());
    values.push_back(value.c_str());
  }
  api.call(kUpdateTensorRTProviderOptions, tensorrt.get(), keys.data(), values.data(), keys.size());
  api.call(kSessionOptionsAppendExecutionProvider_TensorRT_V2, options, tensorrt.get());
  api.call(kAddSessionConfigEntry, options, "session.disable_cpu_ep_fallback", "1");
}

std::shared_ptr<void> options_for(const SessionSettings& settings) {
  const Library& api = Library::get();
  std::shared_ptr<void> options = api.make(kReleaseSessionOptions, kCreateSessionOptions);
  api.call(kSetIntraOpNumThreads, options.get(), settings.threads);
  if (!settings.owns_cores) api.call(kAddSessionConfigEntry, options.get(), "session.force_spinning_stop", "1");
  try {
    if (settings.provider != Provider::cpu) add_provider(api, options.get(), settings);
  } catch (const Error& error) {
    const bool is_cuda = settings.provider == Provider::cuda;
    fail(
        "ONNX Runtime {} has no usable {} provider: {}. It needs an NVIDIA GPU, {}, and PLANISH_ONNXRUNTIME set to the "
        "library of onnxruntime-gpu. Or use --backend ort.",
        api.version, is_cuda ? "CUDA" : "TensorRT", error.what(), is_cuda ? "CUDA with cuDNN" : "TensorRT");
  }
  return options;
}

DType checked_dtype(DType dtype) {
  if (onnx::stored_bits(dtype) < 8) fail("planish passes it no tensors of {}", name_of(dtype));
  return dtype;
}

// Its memory comes from the session's arena.
Tensor as_tensor(const Library& api, const std::shared_ptr<void>& value, const std::shared_ptr<void>& session) {
  const auto facts = api.make(kReleaseTensorTypeAndShapeInfo, kGetTensorTypeAndShape, value.get());
  int element_type = 0;
  size_t rank = 0;
  void* data = nullptr;
  api.call(kGetTensorElementType, facts.get(), &element_type);
  api.call(kGetDimensionsCount, facts.get(), &rank);
  std::vector<int64_t> shape(rank);
  api.call(kGetDimensions, facts.get(), shape.data(), rank);
  api.call(kGetTensorMutableData, value.get(), &data);
  const DType dtype = checked_dtype(onnx::dtype_of(element_type));
  if (!data) return {dtype, shape};
  return {dtype, shape, data, std::make_shared<std::array<std::shared_ptr<void>, 2>>(std::array{session, value})};
}

}  // namespace

std::optional<Provider> provider_of(std::string_view backend) {
  if (backend == "ort") return Provider::cpu;
  if (backend == "ort-cuda") return Provider::cuda;
  if (backend == "trt") return Provider::tensorrt;
  return std::nullopt;
}

void require_provider(Provider provider) { options_for({.provider = provider}); }

const std::string& runtime_version() { return Library::get().version; }

Session::Session(const Path& file, std::string name, const Graph& ports, const SessionSettings& settings)
    : name_(std::move(name)) {
  for (const Value* input : ports.inputs()) inputs_.push_back(input->name);
  for (const Output& output : ports.outputs()) outputs_.push_back(output.name);
  const Library& api = Library::get();
  const std::shared_ptr<void> options = options_for(settings);
  try {
    session_ = api.make(kReleaseSession, kCreateSession, api.environment, file.c_str(), options.get());
  } catch (const Error& error) {
    const bool is_tensorrt = settings.provider == Provider::tensorrt;
    fail("{} cannot load {}{}: {}. Try --backend {}.", is_tensorrt ? "TensorRT" : "ONNX Runtime " + api.version,
         is_tensorrt ? "all of " : "", name_, error.what(), is_tensorrt ? "ort-cuda" : "cpu");
  }
  check_interrupt();
}

std::vector<Tensor> Session::run_and_keep(Views inputs) try {
  PLANISH_CHECK(inputs.size() == inputs_.size());
  check_interrupt();
  const Library& api = Library::get();
  std::vector<std::shared_ptr<void>> owned;
  std::vector<Handle> given;
  for (const TensorView& input : inputs) {
    const auto element_type = static_cast<int>(onnx::element_type_of(checked_dtype(input.dtype)));
    owned.push_back(api.make(kReleaseValue, kCreateTensorWithDataAsOrtValue, api.host_memory, input.data, input.bytes(),
                             input.shape.data(), input.shape.size(), element_type));
    given.push_back(owned.back().get());
  }
  std::vector<Handle> made(outputs_.size());
  api.call(kRun, session_.get(), nullptr, c_strings(inputs_).data(), given.data(), given.size(),
           c_strings(outputs_).data(), made.size(), made.data());
  for (Handle value : made) owned.emplace_back(value, api[kReleaseValue]);

  std::vector<Tensor> results;
  for (const std::shared_ptr<void>& value : std::span(owned).last(made.size()))
    results.push_back(as_tensor(api, value, session_));
  return results;
} catch (const Error& error) {
  fail("ONNX Runtime cannot run {}: {}. Check the inputs.", name_, error.what());
}

Views Session::run(Views inputs) {
  results_.clear();
  results_ = run_and_keep(inputs);
  return result_views_ = views_of(results_);
}

}  // namespace planish::ort
