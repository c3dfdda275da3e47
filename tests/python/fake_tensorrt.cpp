// ONNX Runtime with a pretended TensorRT provider, whose "engine" is the ONNX file, run on the CPU. It is built against
// ONNX Runtime's own header, and so also checks planish's places in the table of functions.

#include <dlfcn.h>
#include <onnxruntime_c_api.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <string>

#include "runtime/onnxruntime/c_api.h"

#define CHECK_PLACE(name) static_assert(offsetof(OrtApi, name) == planish::ort::k##name.place * sizeof(void*));
#include "places.inc"  // written by the test: one line for each entry
static_assert(planish::ort::kErrorSeverity == ORT_LOGGING_LEVEL_ERROR);
static_assert(offsetof(OrtApiBase, GetVersionString) == offsetof(planish::ort::ApiBase, get_version));

namespace {

const OrtApiBase* const base = reinterpret_cast<decltype(&OrtGetApiBase)>(
    dlsym(dlopen(std::getenv("REAL_ONNXRUNTIME"), RTLD_NOW), "OrtGetApiBase"))();
const OrtApi& real = *base->GetApi(ORT_API_VERSION);
std::map<std::string, std::string> options;

OrtStatus* create_session(const OrtEnv* env, const char* file, const OrtSessionOptions* settings,
                          OrtSession** session) noexcept {
  std::ofstream log(std::getenv("FAKE_LOG"));
  for (const auto& [key, value] : options) log << key << '=' << value << '\n';
  std::filesystem::path model = file;
  if (options.contains("trt_engine_cache_enable"))
    for (int count = std::atoi(std::getenv("FAKE_ENGINES")); count > 0; --count)
      copy_file(model, options["trt_engine_cache_path"] + "/graph_" + std::to_string(count) + "_sm90.engine");
  if (model.string().ends_with(".engine.onnx")) model = options["trt_ep_context_file_path"] / model.stem();
  options.clear();
  return real.CreateSession(env, model.c_str(), settings, session);
}

const OrtApi* get_api(uint32_t) noexcept {
  static OrtApi api = real;
  api.CreateTensorRTProviderOptions = [](auto** made) noexcept -> OrtStatus* { return *made = nullptr, nullptr; };
  api.ReleaseTensorRTProviderOptions = [](OrtTensorRTProviderOptionsV2*) noexcept {};
  api.UpdateTensorRTProviderOptions = [](auto*, auto* keys, auto* values, size_t count) noexcept -> OrtStatus* {
    for (size_t index = 0; index < count; ++index) options[keys[index]] = values[index];
    return nullptr;
  };
  api.SessionOptionsAppendExecutionProvider_TensorRT_V2 = [](auto*, auto*) noexcept -> OrtStatus* { return nullptr; };
  api.AddSessionConfigEntry = [](auto*, const char* key, const char* value) noexcept -> OrtStatus* {
    options[key] = value;
    return nullptr;
  };
  api.CreateSession = create_session;
  return &api;
}

}  // namespace

const OrtApiBase* OrtGetApiBase() noexcept {
  static const OrtApiBase fake{get_api, base->GetVersionString};
  return &fake;
}
