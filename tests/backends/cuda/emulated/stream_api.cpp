// Streams, events and graphs. Some streams work as early as they may, and the others as late, so an order that no
// event enforces is soon broken.

#include <deque>
#include <memory>
#include <random>
#include <vector>

#include "backends/cuda/emulated/machine.h"
#include "backends/cuda/plugin/vendor.h"

struct CUgraph_st {
  std::vector<std::function<void()>> work;
};
struct CUgraphExec_st : CUgraph_st {};

struct CUstream_st {
  /// Events may outlast the stream.
  struct Line {
    std::deque<std::function<void()>> waiting;
    uint64_t done = 0;

    uint64_t submitted() const { return done + waiting.size(); }
    void run_until(uint64_t count) {
      for (; done < count; ++done, waiting.pop_front()) {
        planish::cuda::emulated::set_device_memory_readable(true);
        waiting.front()();
      }
    }
  };

  std::shared_ptr<Line> line = std::make_shared<Line>();
  bool is_eager = false;
  std::unique_ptr<CUgraph_st> capture;
};

struct CUevent_st {
  std::shared_ptr<CUstream_st::Line> line;
  uint64_t count = 0;

  void reach() const {
    if (line) line->run_until(count);
  }
};

namespace planish::cuda::emulated {
namespace {

thread_local bool thread_captures = false;

CUstream_st& stream_at(cudaStream_t handle) {
  static thread_local CUstream_st of_this_thread;
  demand(handle != nullptr, "the default stream would wait for every other library's work");
  return handle == cudaStreamPerThread || handle == cudaStreamLegacy ? of_this_thread : *handle;
}

cudaError_t wait_on_host(const CUevent_st& event) {
  if (thread_captures) return cudaErrorStreamCaptureUnsupported;
  event.reach();
  set_device_memory_readable(false);
  return cudaSuccess;
}

}  // namespace

bool is_capturing() { return thread_captures; }

cudaError_t submit(cudaStream_t handle, std::function<void()> work) {
  const std::lock_guard lock(machine_mutex());
  CUstream_st& stream = stream_at(handle);
  if (stream.capture) {
    stream.capture->work.push_back(std::move(work));
    return cudaSuccess;
  }
  stream.line->waiting.push_back(std::move(work));
  if (stream.is_eager) stream.line->run_until(stream.line->submitted());
  return cudaSuccess;
}

int start_grid(dim3 grid, int threads, StreamHandle stream, std::function<void()> kernel) {
  if (setting("LACKS_KERNELS", 0)) return cudaErrorNoKernelImageForDevice;
  if (threads < 1 || threads > 1024 || grid.x - 1 >= INT32_MAX || grid.y - 1 >= 65535 || grid.z - 1 >= 65535)
    return cudaErrorInvalidConfiguration;
  demand(threads % 32 == 0, "a block has part of a warp");
  return submit(stream, [=, kernel = std::move(kernel)] { run_grid(grid, threads, kernel); });
}

}  // namespace planish::cuda::emulated

namespace emulated = planish::cuda::emulated;

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* pStream, unsigned) {
  const std::lock_guard lock(emulated::machine_mutex());
  static std::mt19937 random;
  *pStream = new CUstream_st{.is_eager = random() % 3 == 0};
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  const cudaError_t status = cudaStreamSynchronize(stream);
  delete stream;
  return status;
}

[[gnu::visibility("default")]] cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const std::lock_guard lock(emulated::machine_mutex());
  const std::shared_ptr<CUstream_st::Line>& line = emulated::stream_at(stream).line;
  return emulated::wait_on_host({line, line->submitted()});
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) {
  *event = new CUevent_st;
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  const std::lock_guard lock(emulated::machine_mutex());
  emulated::demand(!stream->capture, "events in graphs are not emulated");
  *event = {stream->line, stream->line->submitted()};
  return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  if (stream->capture) return cudaErrorStreamCaptureIsolation;
  return emulated::submit(stream, [as_it_is_now = *event] { as_it_is_now.reach(); });
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const std::lock_guard lock(emulated::machine_mutex());
  return emulated::wait_on_host(*event);
}

// Pageable memory is read before the call returns, and written before it returns.
[[gnu::visibility("default")]] cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind,
                                                           cudaStream_t stream) {
  const bool from_pageable = emulated::kind_of(src, count) == emulated::MemoryKind::pageable;
  const bool to_pageable = emulated::kind_of(dst, count) == emulated::MemoryKind::pageable;
  if ((from_pageable || to_pageable) && emulated::is_capturing()) return cudaErrorStreamCaptureUnsupported;
  const auto* first = static_cast<const std::byte*>(src);
  emulated::submit(stream, [=, staged = std::vector(first, first + (from_pageable ? count : 0))] {
    std::memcpy(dst, from_pageable ? staged.data() : src, count);
  });
  return to_pageable ? cudaStreamSynchronize(stream) : cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, size_t count, cudaStream_t stream) {
  if (emulated::kind_of(devPtr, count) != emulated::MemoryKind::device) return cudaErrorInvalidValue;
  return emulated::submit(stream, [=] { std::memset(devPtr, value, count); });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  if (stream->capture) return cudaErrorIllegalState;
  stream->capture = std::make_unique<CUgraph_st>();
  emulated::thread_captures = true;
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* pGraph) {
  if (!stream->capture) return cudaErrorIllegalState;
  *pGraph = stream->capture.release();
  emulated::thread_captures = false;
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* pGraphExec, cudaGraph_t graph, unsigned long long) {
  *pGraphExec = new CUgraphExec_st{*graph};
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t graphExec, cudaStream_t stream) {
  for (const std::function<void()>& work : graphExec->work) emulated::submit(stream, work);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t graphExec) {
  delete graphExec;
  return cudaSuccess;
}
