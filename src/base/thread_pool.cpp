#include "base/thread_pool.h"

#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/progress.h"
#include "base/system.h"

namespace planish {
namespace {

// Longer than the pause between two tokens, and short enough not to show as load when idle.
constexpr double kSpinSeconds = 1e-3;
constexpr int kSpinsPerYield = 256;

void relax(int spins) {
  if (spins % kSpinsPerYield == 0) return std::this_thread::yield();  // lets a busy neighbour run
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

int checked_thread_count(int threads) {
  if (threads < 0 || threads > ThreadPool::kMaxThreads)
    fail<UsageError>("{} threads were asked for; give 1 to {}, or 0 for all CPUs.", threads, ThreadPool::kMaxThreads);
  return threads ? threads : std::min(default_thread_count(), ThreadPool::kMaxThreads);
}

}  // namespace

ThreadPool::ThreadPool(int threads) : size_(checked_thread_count(threads)), ranges_(size_) {
  try {
    for (int thread = 1; thread < size_; ++thread) workers_.emplace_back([this, thread] { serve(thread); });
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start {} threads: {}. Ask for fewer with --threads.", size_, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  stopping_ = true;
  ++epoch_;
  epoch_.notify_all();
  for (std::thread& worker : workers_) worker.join();
}

void ThreadPool::run(int64_t count, const void* body, Call call) {
  const std::lock_guard lock(turn_);
  for (int thread = 0; thread < size_; ++thread) {
    ranges_[thread].next.store(count * thread / size_, std::memory_order_relaxed);
    ranges_[thread].end = count * (thread + 1) / size_;
  }
  body_ = body;
  call_ = call;
  ++epoch_;
  epoch_.notify_all();
  work(0);
  ++epoch_;
  for (int spins = 1; joined_ != 0; ++spins) relax(spins);
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::work(int thread) noexcept {
  try {
    for (int offset = 0; offset < size_; ++offset) {
      Range& range = ranges_[(thread + offset) % size_];
      while (range.next.load(std::memory_order_relaxed) < range.end) {
        const int64_t task = range.next.fetch_add(1, std::memory_order_relaxed);
        if (task < range.end) call_(body_, task, thread);
      }
    }
  } catch (...) {
    for (Range& range : ranges_) range.next.store(range.end, std::memory_order_relaxed);
    const std::lock_guard lock(failure_mutex_);
    if (!failure_) failure_ = std::current_exception();
  }
}

uint32_t ThreadPool::await_job(uint32_t last) {
  Stopwatch idle;
  for (int spins = 1;; ++spins) {
    const uint32_t epoch = epoch_;
    if (epoch % 2 == 1 && (epoch != last || stopping_)) return epoch;
    relax(spins);
    if (spins % kSpinsPerYield == 0 && idle.seconds() > kSpinSeconds) {
      epoch_.wait(epoch);
      idle = {};
      spins = 0;
    }
  }
}

void ThreadPool::serve(int thread) {
  for (uint32_t epoch = await_job(0); !stopping_; epoch = await_job(epoch)) {
    // Join first and look again: either the job is still open, or its caller cannot be waiting for us.
    ++joined_;
    if (epoch_ == epoch && !stopping_) work(thread);
    --joined_;
  }
}

}  // namespace planish
