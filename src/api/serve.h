#pragma once

#include <functional>

#include "planish/model.h"

// For the command alone, as command_host.h is.
namespace planish::command_host {

struct ServeOptions {
  std::string host = "127.0.0.1";
  int port = 8080;
  std::string api_key;
  std::vector<std::string> origins;
  /// If given, requests must name it.
  std::string name;
  /// 0 for the model's, or as much as fits.
  int64_t context = 0;
  /// Of the KV cache; 0 for a default.
  uint64_t memory = 0;
  int64_t batch = 32;
  /// 0 for a default.
  int64_t prompt_chunk = 0;
  int64_t queue = 256;
  double client_timeout = 30;
};

struct Serving {
  std::string url;
  int port = 0;
  std::string name;
  std::string backend;
  int64_t context = 0;
  /// 0 for a model of embeddings.
  int64_t cache_tokens = 0;
};

enum class Ending : uint8_t { none, drain, now };

/// Calls `on_ready` on every rank once the model is loaded, and from then on asks `ending`, from another thread.
PLANISH_API void serve_model(const std::string& model, const RuntimeOptions& runtime, const ServeOptions& options,
                             const std::function<void(const Serving&)>& on_ready,
                             const std::function<Ending()>& ending);

}  // namespace planish::command_host
