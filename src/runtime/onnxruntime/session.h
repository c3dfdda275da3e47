#pragma once

#include "base/file.h"
#include "ir/graph.h"
#include "planish/model.h"
#include "runtime/runner.h"

namespace planish::ort {

enum class Provider : uint8_t { cpu, cuda, tensorrt };

/// Nothing for a back end that is planish's own.
std::optional<Provider> provider_of(std::string_view backend);
/// Throws unless ONNX Runtime and that provider can be loaded.
void require_provider(Provider provider);
/// Throws if it cannot be loaded.
const std::string& runtime_version();

struct SessionSettings {
  Provider provider = Provider::cpu;
  int threads = 1;
  /// Whether its threads may spin between runs, as is its default. They would slow any other work.
  bool owns_cores = false;
  /// For TensorRT.
  std::map<std::string, AxisRange> sizes;
  std::map<std::string, std::string> provider_options;
};

/// An ONNX file in ONNX Runtime, with all its optimizations.
class Session final : public Runner {
 public:
  /// `ports` has the file's inputs and outputs. Messages call it `name`.
  Session(const Path& file, std::string name, const Graph& ports, const SessionSettings& settings);

  Views run(Views inputs) override;
  std::vector<Tensor> run_and_keep(Views inputs) override;

 private:
  std::string name_;
  std::vector<std::string> inputs_;
  std::vector<std::string> outputs_;
  std::shared_ptr<void> session_;
  std::vector<Tensor> results_;
  std::vector<TensorView> result_views_;
};

}  // namespace planish::ort
