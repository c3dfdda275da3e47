#include "base/progress.h"

#include <unistd.h>

#include <atomic>
#include <cstdio>

#include "base/error.h"
#include "base/units.h"

namespace planish {
namespace {

std::atomic<bool> quiet_mode{false};
std::atomic<bool> live_line_open{false};

void write_status(std::string_view text, bool live) {
  const std::string line =
      fmt::format("{}{}{}", live_line_open.exchange(live) ? "\r\x1b[K" : "", text, live ? "" : "\n");
  std::fwrite(line.data(), 1, line.size(), stderr);
}

}  // namespace

void set_quiet(bool quiet) { quiet_mode = quiet; }

void note(std::string_view message) {
  if (!quiet_mode) write_status(message, false);
}

void warn(std::string_view message) { write_status(fmt::format("warning: {}", message), false); }

Progress::Progress(std::string label, uint64_t total, Unit unit, uint64_t done)
    : label_(std::move(label)), total_(total), unit_(unit), initial_(done), done_(done) {}

Progress::~Progress() {
  if (!shown_) return;
  note(
      fmt::format("{}: {} {}", label_, done_ >= total_ ? "done in" : "stopped after", duration_text(watch_.seconds())));
}

void Progress::advance(uint64_t amount) {
  done_ += amount;
  check_interrupt();
  const double elapsed = watch_.seconds();
  if (quiet_mode || elapsed < next_report_ || done_ >= total_ || done_ == initial_) return;
  const bool terminal = isatty(STDERR_FILENO) != 0;
  next_report_ = elapsed + (terminal ? 0.2 : 15);
  shown_ = true;
  const double left = elapsed * static_cast<double>(total_ - done_) / static_cast<double>(done_ - initial_);
  const std::string of = unit_ == Unit::bytes ? " of " + bytes_text(total_) : "";
  const int percent = static_cast<int>(100 * static_cast<double>(done_) / static_cast<double>(total_));
  write_status(fmt::format("{}: {}%{}, about {} left", label_, percent, of, duration_text(left)), terminal);
}

}  // namespace planish
