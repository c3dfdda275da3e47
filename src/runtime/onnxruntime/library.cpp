#include "runtime/onnxruntime/library.h"

#include <cstdlib>

#include "base/error.h"
#include "base/system.h"

namespace planish::ort {
namespace {

constexpr const char* kHowToGetIt =
    "Install ONNX Runtime 1.20 or later, and set PLANISH_ONNXRUNTIME to its libonnxruntime.so; scripts/planish and "
    "the Python package find the one of `pip install onnxruntime`.";

// A provider often logs the cause, and then fails with a vaguer message.
std::string& first_logged_error() {
  thread_local std::string text;
  return text;
}

void keep_error(void*, int, const char*, const char*, const char*, const char* text) {
  if (first_logged_error().empty()) first_logged_error() = text;
}

std::string trimmed(std::string text) { return text.erase(text.find_last_not_of(" .\n") + 1); }

}  // namespace

const Library& Library::get() {
  static const Library& library = *new Library;  // a model may outlast the statics
  return library;
}

Library::Library() {
  setenv("ORT_DISABLE_TELEMETRY", "1", 0);
  const std::string file = planish::environment("PLANISH_ONNXRUNTIME").value_or("libonnxruntime.so.1");
  const ApiBase* base = nullptr;
  try {
    base = reinterpret_cast<const ApiBase* (*)()>(load_symbol(file.c_str(), "OrtGetApiBase"))();
  } catch (const Error& error) {
    fail("ONNX Runtime cannot be loaded: {}. {}", error.what(), kHowToGetIt);
  }
  version = base->get_version();
  table_ = base->get_api(kApiVersion);
  if (!table_) fail("{} is ONNX Runtime {}, which is too old. {}", file, version, kHowToGetIt);
  call(kCreateEnvWithCustomLogger, keep_error, nullptr, kErrorSeverity, "planish", &environment);
  call(kDisableTelemetryEvents, environment);
  call(kCreateCpuMemoryInfo, 0, 0, &host_memory);
}

void Library::check(Status status) const {
  const std::string logged = trimmed(std::exchange(first_logged_error(), {}));
  if (!status) return;
  const std::string message = trimmed((*this)[kGetErrorMessage](status));
  (*this)[kReleaseStatus](status);
  const bool adds_nothing = message.find(logged) != std::string::npos || logged.find(message) != std::string::npos;
  fail("{}", adds_nothing ? message : fmt::format("{} ({})", message, logged));
}

}  // namespace planish::ort
