#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace planish {

class Stopwatch {
 public:
  double seconds() const { return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count(); }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// Silences notes and progress, but not warnings.
void set_quiet(bool quiet);
/// Each writes a line to stderr.
void note(std::string_view message);
void warn(std::string_view message);

/// Shows long work and the time left on stderr: one live line on a terminal, otherwise a line now and then.
/// Work that ends within a second shows nothing.
class Progress {
 public:
  enum class Unit { steps, bytes };

  /// `done` is work finished earlier, as in a resumed download; it does not count towards the rate.
  Progress(std::string label, uint64_t total, Unit unit = Unit::steps, uint64_t done = 0);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// Throws Interrupted after Ctrl-C.
  void advance(uint64_t amount = 1);
  /// For work that was finished earlier.
  void skip(uint64_t amount) {
    initial_ += amount;
    done_ += amount;
  }

 private:
  std::string label_;
  uint64_t total_;
  Unit unit_;
  uint64_t initial_;
  uint64_t done_;
  Stopwatch watch_;
  double next_report_ = 1;
  bool shown_ = false;
};

}  // namespace planish
