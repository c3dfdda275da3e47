#pragma once

#include "backends/cuda/jobs.h"

namespace planish::cuda {

/// Bad input that only a kernel can see. It goes on with harmless values, and the queue reports it.
struct Fault {
  enum Kind : int32_t { kNone, kIndexOutOfRange, kDivisionByZero, kNoSuchExpert };

  Kind kind = kNone;
  int64_t index = 0;
  int64_t length = 0;
};

struct Launcher {
  void* stream;
  Fault* fault;  ///< Pinned.
};

/// Throws unless the CUDA runtime's status is success.
void check_status(int status, const char* action);

void enqueue(const Launcher& launcher, const AttentionJob& job);
void enqueue(const Launcher& launcher, const ByteProductJob& job);
void enqueue(const Launcher& launcher, const ChooseJob& job);
void enqueue(const Launcher& launcher, const CopyJob& job);
void enqueue(const Launcher& launcher, const DrawJob& job);
void enqueue(const Launcher& launcher, const EncodeGivenJob& job);
void enqueue(const Launcher& launcher, const EncodeJob& job);
void enqueue(const Launcher& launcher, const ExpandJob& job);
void enqueue(const Launcher& launcher, const FinishJob& job);
void enqueue(const Launcher& launcher, const GatherJob& job);
void enqueue(const Launcher& launcher, const HistogramJob& job);
void enqueue(const Launcher& launcher, const MapJob& job);
void enqueue(const Launcher& launcher, const MixJob& job);
void enqueue(const Launcher& launcher, const PadJob& job);
void enqueue(const Launcher& launcher, const PatchesJob& job);
void enqueue(const Launcher& launcher, const PlaceJob& job);
void enqueue(const Launcher& launcher, const PoolJob& job);
void enqueue(const Launcher& launcher, const PositionsJob& job);
void enqueue(const Launcher& launcher, const RaggedJob& job);
void enqueue(const Launcher& launcher, const ReduceJob& job);
void enqueue(const Launcher& launcher, const ResizeJob& job);
void enqueue(const Launcher& launcher, const RopeJob& job);
void enqueue(const Launcher& launcher, const RouteJob& job);
void enqueue(const Launcher& launcher, const RowsJob& job);
void enqueue(const Launcher& launcher, const ScanJob& job);
void enqueue(const Launcher& launcher, const SoftmaxJob& job);
void enqueue(const Launcher& launcher, const TableJob& job);
void enqueue(const Launcher& launcher, const TileProductJob& job);
void enqueue(const Launcher& launcher, const TopJob& job);
void enqueue(const Launcher& launcher, const TransposedConvolutionJob& job);
void enqueue(const Launcher& launcher, const VptqExpandJob& job);
void enqueue(const Launcher& launcher, const VptqProductJob& job);

// The parts that need tensor cores.
void enqueue_on_tensor_cores(const Launcher& launcher, const TileProductJob& job);
void enqueue_tiled(const Launcher& launcher, const AttentionJob& job);

}  // namespace planish::cuda
