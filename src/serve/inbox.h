#pragma once

#include <condition_variable>
#include <deque>
#include <mutex>
#include <vector>

namespace planish::serve {

/// Carries work from any thread to the one that runs the model.
template <class Item>
class Inbox {
 public:
  void add(std::vector<Item> items) {
    {
      const std::lock_guard lock(mutex_);
      std::ranges::move(items, std::back_inserter(items_));
    }
    changed_.notify_one();
  }

  void close() {
    {
      const std::lock_guard lock(mutex_);
      is_closed_ = true;
    }
    changed_.notify_one();
  }

  /// Moves what has come to the end of `waiting`. False once it is closed.
  bool empty_into(std::deque<Item>& waiting, bool waits) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return !waits || is_closed_ || !items_.empty(); });
    std::ranges::move(items_, std::back_inserter(waiting));
    items_.clear();
    return !is_closed_;
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Item> items_;
  bool is_closed_ = false;
};

}  // namespace planish::serve
