#pragma once

#include "quant/sweep.h"

namespace planish {

struct SweepSetup {
  const InputTransform& transform;
  const Feedback& feedback;
  ThreadPool& threads;
  const Correction* correction = nullptr;
  int beam = 32;
};

struct RoundedWeight {
  Constant weight;
  SweepErrors errors;
};

/// Sweeps with the Rounder for that encoding.
RoundedWeight round_weight(const EncodedTensor& weight, const Encoding& encoding, const SweepSetup& setup);

/// The share of a Gaussian row's power that the encoding misses.
double gaussian_error(const Encoding& encoding);

}  // namespace planish
