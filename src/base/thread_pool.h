#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

namespace planish {

/// Threads that spin briefly between jobs and then sleep. Each starts on its own run of consecutive tasks, which
/// keeps memory streams long, and then takes from the others. A job never waits for a thread that took no task.
class ThreadPool {
 public:
  static constexpr int kMaxThreads = 1024;

  /// 0 means default_thread_count(). The caller counts as one.
  explicit ThreadPool(int threads = 0);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int size() const { return size_; }

  /// Calls `body(task, thread)` for each task below `count`, and rethrows the first exception. Allocates nothing.
  /// Callers on several threads take turns; `body` must not use the pool.
  template <class Body>
  void for_each(int64_t count, const Body& body) {
    if (count <= 1 || size_ == 1) {
      for (int64_t task = 0; task < count; ++task) body(task, 0);
      return;
    }
    run(count, &body,
        [](const void* self, int64_t task, int thread) { (*static_cast<const Body*>(self))(task, thread); });
  }

 private:
  using Call = void (*)(const void*, int64_t, int);
  class Crew;

  void run(int64_t count, const void* body, Call call);

  int size_;
  std::unique_ptr<Crew> crew_;
};

}  // namespace planish
