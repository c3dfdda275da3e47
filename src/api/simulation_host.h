#pragma once

#include "planish/batch.h"
#include "planish/model.h"

// What planish.onnx and planish.torch are built on. They ship with the library, so this is no promise. Settings and
// states are JSON texts, as simulation_json.h has them.

namespace planish::python_host {

class PLANISH_API Simulation {
 public:
  /// Scores the simulation as it stands, and may call run().
  using Metric = std::function<double()>;

  Simulation(const std::string& model, const std::string& settings, const RuntimeOptions& runtime);
  Simulation(Simulation&&) noexcept;
  Simulation& operator=(Simulation&&) noexcept;
  ~Simulation();

  /// The steps, the ports, and each quantizer's tensors.
  std::string outline() const;
  /// With `fits`, a constant's grid is fitted first.
  std::string quantizer(const std::string& tensor, bool fits);
  void set_quantizer(const std::string& tensor, const std::string& patch);
  /// Gives each tensor its grid. The others are disabled, or with `strict` must be so already.
  void load_encodings(const std::string& text, const std::string& origin, const std::string& settings);

  /// Between these two, run() observes. With `keeps` false, no activation's grid changes.
  void start_calibration();
  void finish_calibration(bool keeps);
  Batch run(const Batch& inputs);
  Batch layer_outputs(const Batch& inputs);

  void apply(const std::string& method, const std::vector<Batch>& batches, const std::string& settings);
  std::string mix_precisions(const std::string& settings, const Metric& rank, const Metric& judge);
  std::string search(const std::vector<Batch>& batches, const std::vector<Batch>& probes, const Metric& judge,
                     double allowed_drop);

  /// In the source's layouts.
  Batch altered_constants();
  /// `form` is float, saved (as the extension says), or a version of encodings.
  void write(const std::string& path, const std::string& form, bool writes_model);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The states of the quantizers of an outline that Python has traced.
PLANISH_API std::string place_quantizers(const std::string& outline, const std::string& settings);

/// Finds an activation's range.
class PLANISH_API RangeFinder {
 public:
  RangeFinder();
  RangeFinder(RangeFinder&&) noexcept;
  RangeFinder& operator=(RangeFinder&&) noexcept;
  ~RangeFinder();

  void add(const Tensor& numbers);
  /// `state` is that of a quantizer.
  std::pair<float, float> range(const std::string& state) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// A quantizer's state, with an entry fitted to each row.
PLANISH_API std::string fit_rows(const Tensor& rows, const std::string& state);

}  // namespace planish::python_host
