#pragma once

#include <cstddef>
#include <cstdint>

// The part of ONNX Runtime's C API that planish calls. That API is a table of functions which only ever grows, so a
// place in it holds for every release, and planish builds without its headers. The tests check each against them.

namespace planish::ort {

/// Of ONNX Runtime 1.20, the oldest that planish has been tried with.
inline constexpr uint32_t kApiVersion = 20;

struct ApiBase {
  void* const* (*get_api)(uint32_t version);
  const char* (*get_version)();
};

using Handle = void*;
/// Null after success.
using Status = void*;
using Texts = const char* const*;
using Logger = void (*)(void*, int severity, const char* category, const char* id, const char* place, const char* text);

template <class Signature>
struct Entry {
  size_t place;
};

// clang-format off
inline constexpr Entry<const char*(Status)> kGetErrorMessage{2};
inline constexpr Entry<Status(Logger, void*, int, const char*, Handle*)> kCreateEnvWithCustomLogger{4};
inline constexpr Entry<Status(Handle)> kDisableTelemetryEvents{6};
inline constexpr Entry<Status(Handle, const char*, Handle, Handle*)> kCreateSession{7};
inline constexpr Entry<Status(Handle, Handle, Texts, const Handle*, size_t, Texts, size_t, Handle*)> kRun{9};
inline constexpr Entry<Status(Handle*)> kCreateSessionOptions{10};
inline constexpr Entry<Status(Handle, int)> kSetIntraOpNumThreads{24};
inline constexpr Entry<Status(Handle, void*, size_t, const int64_t*, size_t, int, Handle*)> kCreateTensorWithDataAsOrtValue{49};
inline constexpr Entry<Status(Handle, void**)> kGetTensorMutableData{51};
inline constexpr Entry<Status(Handle, int*)> kGetTensorElementType{60};
inline constexpr Entry<Status(Handle, size_t*)> kGetDimensionsCount{61};
inline constexpr Entry<Status(Handle, int64_t*, size_t)> kGetDimensions{62};
inline constexpr Entry<Status(Handle, Handle*)> kGetTensorTypeAndShape{65};
inline constexpr Entry<Status(int, int, Handle*)> kCreateCpuMemoryInfo{69};
inline constexpr Entry<void(Handle)> kReleaseStatus{93};
inline constexpr Entry<void(Handle)> kReleaseSession{95};
inline constexpr Entry<void(Handle)> kReleaseValue{96};
inline constexpr Entry<void(Handle)> kReleaseTensorTypeAndShapeInfo{99};
inline constexpr Entry<void(Handle)> kReleaseSessionOptions{100};
inline constexpr Entry<Status(Handle, const char*, const char*)> kAddSessionConfigEntry{130};
inline constexpr Entry<Status(Handle, Handle)> kSessionOptionsAppendExecutionProvider_TensorRT_V2{170};
inline constexpr Entry<Status(Handle*)> kCreateTensorRTProviderOptions{171};
inline constexpr Entry<Status(Handle, Texts, Texts, size_t)> kUpdateTensorRTProviderOptions{172};
inline constexpr Entry<void(Handle)> kReleaseTensorRTProviderOptions{174};
inline constexpr Entry<Status(Handle, Handle)> kSessionOptionsAppendExecutionProvider_CUDA_V2{204};
inline constexpr Entry<Status(Handle*)> kCreateCUDAProviderOptions{205};
inline constexpr Entry<void(Handle)> kReleaseCUDAProviderOptions{208};
// clang-format on

inline constexpr int kErrorSeverity = 3;

}  // namespace planish::ort
