#pragma once

#include "api/benchmark_job.h"
#include "api/predict.h"

namespace planish {

/// One of the models of a benchmark, with the files that its cases read.
class Subject {
 public:
  /// Takes the inputs of `first`, which may be null, if they fit. Keeps any failure in `error`.
  Subject(std::string model, const Subject* first, const BenchmarkOptions& options, Path folder);

  /// Those asked for, each once, and with `auto` settled.
  std::vector<std::string> backends() const;
  /// All but how long it is to run. Throws if there can be no such case.
  BenchmarkJob job_for(const std::string& backend, int64_t batch) const;
  /// What a reader must know to judge that back end fairly.
  std::vector<std::string> notes_for(const std::string& backend, int64_t batch) const;

  std::string name;
  std::string error;
  std::string precision;
  std::string first_output;
  /// Of the inputs, for each batch size.
  std::map<int64_t, std::string> shapes;
  bool is_language_model = false;
  /// Whether its outputs can be set against the first model's.
  bool has_first_inputs = false;
  uint64_t bytes_on(const std::string& backend) const { return is_exported_for(backend) ? exported_bytes_ : bytes_; }

 private:
  void prepare(const Subject* first);
  void write_inputs(const Engine& engine, const Subject* first, int64_t batch);
  void export_for_other_runtime(const Engine& engine);
  bool is_exported_for(const std::string& backend) const { return ort::provider_of(backend) && !is_onnx_; }
  Path inputs_file(int64_t batch) const { return folder_ / fmt::format("inputs-{}.npz", batch); }
  Path exported_file() const { return folder_ / "model.onnx"; }

  const BenchmarkOptions& options_;
  Path folder_;
  uint64_t bytes_ = 0;
  int64_t vocabulary_ = 0;
  bool is_onnx_ = false;
  std::string usual_backend_ = "cpu";
  bool has_codes_ = false;
  bool has_unusual_shapes_ = false;
  std::vector<std::string> notes_;
  uint64_t exported_bytes_ = 0;
  std::string export_error_;
  std::map<int64_t, std::string> batch_errors_;
};

}  // namespace planish
