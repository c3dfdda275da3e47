#pragma once

#include "api/quantize_data.h"
#include "sim/methods.h"
#include "sim/mixed_precision.h"

namespace planish {

/// QuantizeOptions that ask for fixed grids, checked before any model is fetched.
struct GridSettings {
  enum class Search : uint8_t { none, automatic, mixed };

  explicit GridSettings(QuantizeOptions given);
  /// Nothing if the options, or the recipe that they name, ask for none.
  static std::optional<GridSettings> wanted_by(QuantizeOptions options, bool has_sizes);

  /// With the types, the granularity and the exclusions, and with any file's encodings.
  sim::Simulation simulation_of(Engine& source) const;
  /// Applies the methods, and calibrates.
  void prepare(sim::Simulation& simulation, const Engine& source, const QuantizeData& data,
               bool keeps_histograms) const;
  sim::MethodSettings method_settings(const QuantizeData& data) const;
  std::string recipe_text(const QuantizeData& data) const;

  /// With its format filled in.
  QuantizeOptions options;
  std::optional<GivenRecipe> given_recipe;
  QuantizeSettings for_data;
  sim::Setup setup;
  std::vector<const sim::Method*> methods;
  Search search = Search::none;
  std::vector<sim::Precision> candidates;

 private:
  void read_methods();
  void read_types();
  void shape_weights(sim::Simulation& simulation, bool is_language_model) const;

  bool rounds_weights_ = true;
  std::optional<bool> rounds_activations_;
  std::string encodings_text_;
};

/// A float ONNX file is marked as it is imported again, and any other model from its graph.
std::shared_ptr<sim::MarkedModel> mark_bundle(const Bundle& bundle, const sim::RuntimeConfig& config,
                                              bool folds_batch_norms, bool unties);

/// A few runs of the data, on which to compare outputs.
std::vector<Sample> probes_from(const JudgedData& data, const Engine& source, const Effort& effort);

}  // namespace planish
