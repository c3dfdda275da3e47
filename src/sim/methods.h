#pragma once

#include "sim/simulation.h"

// What improves a simulation before or in place of rounding to nearest. docs/simulation.md describes each.

namespace planish::sim {

inline constexpr int64_t kMostLearningSteps = 1'000'000;

struct MethodSettings {
  std::span<const Sample> samples;
  /// For each block, in the methods that learn.
  int64_t steps = 200;
  /// Of ranges, in SeqMSE and GPTQ.
  int64_t candidates = 20;
  /// Weights that are left to be rounded to nearest.
  std::set<std::string> skipped;

  /// Those that a method may fit: enabled, on integers, and not skipped.
  std::vector<TensorQuantizer*> weights_of(Simulation& simulation) const;
};

// These leave the float model's results as they are, and need no samples.
void equalize_layers(Simulation& simulation, const MethodSettings& settings);
/// With samples, it also serves layers that had no batch norm.
void absorb_high_biases(Simulation& simulation, const MethodSettings& settings);
void rotate_as_fixed(Simulation& simulation, const MethodSettings& settings);
void rotate_as_learned(Simulation& simulation, const MethodSettings& settings);

// These freeze the weights' grids.
void apply_seq_mse(Simulation& simulation, const MethodSettings& settings);
void apply_gptq(Simulation& simulation, const MethodSettings& settings);
void apply_adaround(Simulation& simulation, const MethodSettings& settings);
void apply_adascale(Simulation& simulation, const MethodSettings& settings);
void apply_omniquant(Simulation& simulation, const MethodSettings& settings);
void correct_biases(Simulation& simulation, const MethodSettings& settings);

struct Method {
  std::string_view name;
  void (*apply)(Simulation&, const MethodSettings&);
  bool needs_samples = true;

  /// Null if there is none of that name.
  static const Method* named(std::string_view name);
  /// If it fails or is stopped, the simulation is as it was.
  void run(Simulation& simulation, const MethodSettings& settings) const;
};

/// In the order in which they are best applied.
inline constexpr std::array<Method, 10> kMethods{{{"spinquant", rotate_as_fixed, false},
                                                  {"spinquant-learned", rotate_as_learned, false},
                                                  {"cle", equalize_layers, false},
                                                  {"bias-absorption", absorb_high_biases, false},
                                                  {"omniquant", apply_omniquant},
                                                  {"seqmse", apply_seq_mse},
                                                  {"adascale", apply_adascale},
                                                  {"gptq", apply_gptq},
                                                  {"adaround", apply_adaround},
                                                  {"bias-correction", correct_biases}}};

}  // namespace planish::sim
