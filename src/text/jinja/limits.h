#pragma once

#include <cstddef>
#include <cstdint>

namespace planish::jinja {

// A template comes with a model, so it may be anything. Real ones stay far below these.
inline constexpr size_t kMaxSourceBytes = 1'000'000;
inline constexpr int kMaxNesting = 256;     ///< Of blocks, brackets, expressions and values.
inline constexpr int kMaxCallDepth = 1000;  ///< Blocks and expressions being evaluated, through all macros.
inline constexpr int64_t kMaxRange = 100'000;
inline constexpr int64_t kMaxSteps = 20'000'000;
inline constexpr size_t kMaxValueBytes = 64'000'000;  ///< Of the output too.
inline constexpr int64_t kMaxLiveBytes = 512'000'000;

/// Counts the work and memory of this thread for as long as it exists. Outside one, the functions below are free.
class Meter {
 public:
  Meter();
  Meter(const Meter&) = delete;
  Meter& operator=(const Meter&) = delete;
  ~Meter();
};

void spend_steps(int64_t steps);
/// For a pass over that many bytes.
inline void spend_bytes(size_t bytes) { spend_steps(1 + static_cast<int64_t>(bytes / 256)); }
/// Call it before making something of that size, or while it grows.
void check_size(size_t bytes);

/// Memory that counts against kMaxLiveBytes until this is destroyed.
class Reservation {
 public:
  explicit Reservation(size_t bytes);
  Reservation(const Reservation&) = delete;
  Reservation& operator=(const Reservation&) = delete;
  ~Reservation();

 private:
  int64_t bytes_;
};

/// Counts one level of recursion for as long as it exists.
class Descent {
 public:
  Descent(int& depth, int limit);
  Descent(const Descent&) = delete;
  Descent& operator=(const Descent&) = delete;
  ~Descent() { --depth_; }

 private:
  int& depth_;
};

}  // namespace planish::jinja
