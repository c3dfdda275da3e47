#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

// What the executor needs of an accelerator. Plug-ins implement it, so it uses nothing else of the library.

namespace planish {

/// Work on one stream runs in order. `host` is the calling thread.
enum class Stream : uint8_t { host, transfer, compute };

/// Further compute streams are numbered on from the first.
inline constexpr int kMostLanes = 64;
constexpr Stream stream_of_lane(int lane) { return static_cast<Stream>(static_cast<int>(Stream::compute) + lane); }
/// Negative for the host and for transfers.
constexpr int lane_of(Stream stream) { return static_cast<int>(stream) - static_cast<int>(Stream::compute); }

/// One token to be drawn on the device, under the rules of Sampler.
struct Draw {
  static constexpr int32_t kNotFinite = -1;
  static constexpr int32_t kAllBanned = -2;
  /// Even a million tokens that are each e^25 times less likely than the best hold about 1e-5 of the probability.
  static constexpr float kNegligibleLogOdds = -25;

  struct Rules {
    float repetition_penalty = 1;
    float temperature = 0;
    int64_t top_k = 0;
    double top_p = 1;
    float min_p = 0;
    double point = 0;  ///< Uniform in [0, 1).
  };

  const float* logits = nullptr;  ///< On the device.
  int64_t vocabulary = 0;
  std::span<const int32_t> history;
  std::span<const int32_t> banned;
  Rules rules;
};

/// The streams and events of one executor. Calls return before the work is done, unless they say otherwise.
class Queue {
 public:
  /// Launches that were captured once, to be started as one.
  struct Recording {
    virtual ~Recording() = default;
  };
  enum class Memory : uint8_t { device, pinned };

  virtual ~Queue() = default;
  /// Not cleared. Freeing it waits for the queue, which must outlast it.
  virtual std::shared_ptr<std::byte> allocate(size_t bytes, Memory kind) = 0;
  /// Between any two kinds of memory.
  virtual void copy(Stream stream, void* to, const void* from, size_t bytes) = 0;
  /// On the compute stream.
  virtual void clear(void* data, size_t bytes) = 0;
  /// Until the next call, the compute stream means that lane.
  virtual void use_lane(int lane) = 0;
  /// The first lanes become streams of the caller's, in the device's own handles. The queue must be idle.
  virtual void borrow_lanes(std::span<void* const> streams) = 0;
  /// Events are numbered by the caller, from 0.
  virtual void signal(Stream stream, size_t event) = 0;
  virtual void wait(Stream stream, size_t event) = 0;
  /// Waits for everything. Throws if a kernel failed or met bad input.
  virtual void finish() = 0;
  /// Captures what `launch` puts on the compute stream, without running it. It must not allocate.
  virtual std::unique_ptr<Recording> record(const std::function<void()>& launch) = 0;
  virtual void replay(const Recording& recording) = 0;
  /// Waits for the token, or one of Draw's codes.
  virtual int32_t draw(const Draw& request) = 0;
};

class Device {
 public:
  virtual ~Device() = default;
  virtual std::unique_ptr<Queue> make_queue() = 0;
};

}  // namespace planish
