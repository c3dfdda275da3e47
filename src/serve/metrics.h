#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>

namespace planish::serve {

/// Of seconds.
class Histogram {
 public:
  void add(double seconds);
  std::string samples(std::string_view name) const;

 private:
  static constexpr std::array kBounds{0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0};

  std::array<std::atomic<int64_t>, kBounds.size() + 1> counts_{};
  std::atomic<double> sum_ = 0;
};

/// Any thread may change or read these.
struct Metrics {
  using Count = std::atomic<int64_t>;

  /// In Prometheus's text format.
  std::string text() const;

  std::array<Count, 600> responses{};  ///< By status.
  Count abandoned = 0;
  Count connections = 0;
  Count running = 0;
  Count waiting = 0;
  Count steps = 0;
  Count prompt_tokens = 0;
  Count cached_tokens = 0;
  Count generated_tokens = 0;
  Count preemptions = 0;
  Count pages = 0;
  Count active_pages = 0;
  Count cached_pages = 0;
  Histogram first_token;
  Histogram duration;
};

}  // namespace planish::serve
