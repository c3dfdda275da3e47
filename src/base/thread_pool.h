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
/// keeps memory streams long, and then takes from the others. A job never waits for a thread that did not join it.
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
  struct alignas(64) Range {
    std::atomic<int64_t> next{0};
    int64_t end = 0;
  };

  void run(int64_t count, const void* body, Call call);
  void work(int thread) noexcept;
  void serve(int thread);
  uint32_t await_job(uint32_t last);
  void stop();

  int size_;
  std::vector<Range> ranges_;
  std::vector<std::thread> workers_;
  std::mutex turn_;
  std::mutex failure_mutex_;
  std::exception_ptr failure_;

  alignas(64) std::atomic<uint32_t> epoch_{0};  // odd while a job is open
  std::atomic<bool> stopping_{false};
  const void* body_ = nullptr;
  Call call_ = nullptr;
  alignas(64) std::atomic<int> joined_{0};
};

}  // namespace planish
