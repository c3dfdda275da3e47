#include "base/thread_pool.h"

#include <algorithm>
#include <cmath>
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
// Two cache lines of x86, which fetches them in pairs, and one of Apple's.
constexpr size_t kApart = 128;
constexpr int kSmallestGroup = 8;
constexpr int kWakesPerThread = 4;

void relax() {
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

// Named, since a class of the header has members of these types.
namespace pool_parts {

/// Where one thread waits. Waking it while it spins costs one read of a line that nobody writes.
class alignas(kApart) Waiter {
 public:
  /// No wake-up is lost if `ready` reads, and the waker first writes, with sequential consistency.
  template <class Ready>
  void await(const Ready& ready) {
    while (!spin_until(ready)) {
      asleep_ = 1;
      if (ready()) {
        asleep_ = 0;
        return;
      }
      asleep_.wait(1);
    }
  }

  void wake() {
    if (asleep_ != 0 && asleep_.exchange(0) != 0) asleep_.notify_one();
  }

 private:
  template <class Ready>
  static bool spin_until(const Ready& ready) {
    if (ready()) return true;
    const Stopwatch idle;
    do {
      for (int spin = 0; spin < kSpinsPerYield; ++spin) {
        relax();
        if (ready()) return true;
      }
      std::this_thread::yield();  // lets a busy neighbour run
    } while (idle.seconds() < kSpinSeconds);
    return false;
  }

  std::atomic<uint32_t> asleep_{0};
};

/// Tasks are numbered on from one job to the next. So no counter is ever reset, and a thread that comes late to a job
/// finds all its numbers taken.
using Ticket = int64_t;

struct alignas(kApart) TicketCounter {
  std::atomic<Ticket> value{0};
};

/// A job's tickets, cut into a lane for each thread that takes part.
struct JobTickets {
  Ticket first = 0;
  Ticket end = 0;
  int lanes = 0;

  Ticket lane_start(int lane) const { return first + (end - first) * lane / lanes; }
};

}  // namespace pool_parts

using pool_parts::JobTickets;
using pool_parts::Ticket;
using pool_parts::TicketCounter;
using pool_parts::Waiter;

/// To start a job the caller writes one cache line. Threads form groups of about the square root of their number: a
/// group shares one counter of finished tasks, and one mark that spares the other groups a search of its lanes.
/// Sleepers are woken along a tree, and only as many as there are tasks.
class ThreadPool::Crew {
 public:
  explicit Crew(int size)
      : size_(size),
        group_size_(std::max(kSmallestGroup, static_cast<int>(std::sqrt(size)))),
        waiters_(size),
        next_in_lane_(size),
        finished_by_group_(groups(size)),
        group_drained_to_(groups(size)) {
    try {
      for (int thread = 1; thread < size_; ++thread) workers_.emplace_back([this, thread] { serve(thread); });
    } catch (const std::system_error& error) {
      stop();
      fail("cannot start {} threads: {}. Ask for fewer with --threads.", size_, error.what());
    }
  }
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew() { stop(); }

  void run(int64_t count, const void* body, Call call) {
    const std::lock_guard lock(caller_.turn);
    const JobTickets job = tickets(caller_.issued, caller_.issued + count);
    caller_.issued = job.end;
    posted_.body = body;
    posted_.call = call;
    posted_.first.store(job.first, std::memory_order_relaxed);
    posted_.end = job.end;
    work(job, 0);
    // Sleeping frees this core for a worker that lost its own in the middle of a task.
    waiters_[0].await([&] { return finished() == job.end; });
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  int groups(int threads) const { return (threads + group_size_ - 1) / group_size_; }

  JobTickets tickets(Ticket first, Ticket end) const {
    return {first, end, static_cast<int>(std::clamp<Ticket>(end - first, 0, size_))};
  }

  Ticket finished() const {
    Ticket sum = caller_.finished;
    for (const TicketCounter& group : finished_by_group_) sum += group.value;
    return sum;
  }

  void serve(int thread) {
    JobTickets job;
    while (true) {
      waiters_[thread].await([&] {
        const Ticket end = posted_.end;
        if (end == job.end) return posted_.stopping.load();
        // If `first` is already a later job's, it is no less than `end`, and there are no lanes.
        job = tickets(posted_.first.load(std::memory_order_relaxed), end);
        return thread < job.lanes || posted_.stopping;
      });
      if (posted_.stopping) return;
      work(job, thread);
    }
  }

  void stop() {
    posted_.stopping = true;
    for (Waiter& waiter : waiters_) waiter.wake();
    for (std::thread& worker : workers_) worker.join();
  }

  void work(const JobTickets& job, int thread) noexcept {
    const int first_child = thread * kWakesPerThread + 1;
    for (int child = first_child; child < std::min(first_child + kWakesPerThread, job.lanes); ++child)
      waiters_[child].wake();

    const int group_count = groups(job.lanes);
    for (int step = 0; step < group_count; ++step) {
      const int group = (thread / group_size_ + step) % group_count;
      std::atomic<Ticket>& drained = group_drained_to_[group].value;
      if (step > 0 && drained.load(std::memory_order_relaxed) >= job.end) continue;
      const int first_lane = group * group_size_;
      const int lanes = std::min(group_size_, job.lanes - first_lane);
      for (int offset = 0; offset < lanes; ++offset)
        drain_lane(job, first_lane + (thread % group_size_ + offset) % lanes, thread);
      if (group_count > 1 && drained.load(std::memory_order_relaxed) < job.end)
        drained.store(job.end, std::memory_order_relaxed);
    }
  }

  /// Takes up to `most` tickets of [start, end) from a lane. Returns the first one's number and how many it got.
  std::pair<Ticket, Ticket> claim(int lane, Ticket start, Ticket end, Ticket most) {
    std::atomic<Ticket>& next = next_in_lane_[lane].value;
    for (Ticket seen = next.load(std::memory_order_relaxed); seen < end;) {
      const Ticket ticket = std::max(seen, start);
      const Ticket count = std::min(most, end - ticket);
      if (next.compare_exchange_weak(seen, ticket + count, std::memory_order_relaxed)) return {ticket, count};
    }
    return {end, 0};
  }

  void drain_lane(const JobTickets& job, int lane, int thread) noexcept {
    const Ticket start = job.lane_start(lane);
    const Ticket end = job.lane_start(lane + 1);
    Ticket taken = 0;
    try {
      while (true) {
        const auto [ticket, count] = claim(lane, start, end, 1);
        if (count == 0) break;
        ++taken;
        // An unfinished ticket keeps the job open, so the body is this job's.
        posted_.call(posted_.body, ticket - job.first, thread);
      }
    } catch (...) {
      taken += abandon(job, std::current_exception());
    }
    if (taken == 0) return;
    if (thread == 0) {
      caller_.finished += taken;
    } else {
      finished_by_group_[thread / group_size_].value += taken;
      waiters_[0].wake();
    }
  }

  /// Takes the tickets that are left, so that their tasks never start, and returns their number.
  Ticket abandon(const JobTickets& job, std::exception_ptr failure) {
    Ticket taken = 0;
    for (int lane = 0; lane < job.lanes; ++lane)
      taken += claim(lane, job.lane_start(lane), job.lane_start(lane + 1), job.end - job.first).second;
    const std::lock_guard lock(failure_mutex_);
    if (!failure_) failure_ = std::move(failure);
    return taken;
  }

  int size_;
  int group_size_;
  std::vector<Waiter> waiters_;
  std::vector<TicketCounter> next_in_lane_;
  std::vector<TicketCounter> finished_by_group_;
  std::vector<TicketCounter> group_drained_to_;
  std::vector<std::thread> workers_;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;

  struct alignas(kApart) {
    std::atomic<Ticket> first{0};
    std::atomic<Ticket> end{0};
    const void* body = nullptr;
    Call call = nullptr;
    std::atomic<bool> stopping{false};
  } posted_;

  struct alignas(kApart) {
    std::mutex turn;
    Ticket issued = 0;
    Ticket finished = 0;
  } caller_;
};

ThreadPool::ThreadPool(int threads) : size_(checked_thread_count(threads)), crew_(std::make_unique<Crew>(size_)) {}

ThreadPool::~ThreadPool() = default;

void ThreadPool::run(int64_t count, const void* body, Call call) { crew_->run(count, body, call); }

}  // namespace planish
