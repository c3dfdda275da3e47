#pragma once

#include "base/progress.h"
#include "base/thread_pool.h"
#include "serve/completion.h"
#include "serve/inbox.h"
#include "serve/metrics.h"
#include "serve/prefix_cache.h"

namespace planish::serve {

/// Hears how the completions of one request go, on the scheduler's thread.
class Listener {
 public:
  virtual ~Listener() = default;
  /// Then they are dropped.
  virtual bool has_left() const = 0;
  /// After each new token, and at the end. `cached` tokens of its prompt were not computed.
  virtual void hear(size_t index, const Completion& completion, int64_t cached) = 0;
  virtual void fail(const std::exception& error) = 0;
};

struct SchedulerLimits {
  /// Enough for the longest text.
  int64_t pages = 0;
  /// Of those, how many may be kept for later prompts.
  int64_t kept_pages = 0;
  int64_t batch = 32;
  /// The tokens of prompts in a step that also generates.
  int64_t chunk = 64;
  int64_t boundary = 0;
  /// Ranks cannot go on after one has failed in a step.
  bool survives_errors = true;
};

/// Extends all texts together, a step at a time. Older ones come first: they are admitted in order, and the youngest
/// gives up its pages when there are too few, to be read again later.
class Scheduler {
 public:
  struct Job {
    std::unique_ptr<Completion> completion;
    std::shared_ptr<Listener> listener;
    size_t index = 0;
    Stopwatch age;
  };

  Scheduler(Decoder& decoder, ThreadPool& threads, const SchedulerLimits& limits, Metrics& metrics);

  /// Any thread may call these two.
  void submit(std::vector<Job> jobs);
  void stop() { inbox_.close(); }
  /// Until stop().
  void run();

 private:
  struct Task : Job {
    std::unique_ptr<Sequence> sequence;
    /// Known from its first admission.
    std::optional<int64_t> cached;
    // Of the current step:
    int64_t share = 0;
    int64_t first_row = 0;
    int64_t rows = 0;
    std::exception_ptr error;

    const std::vector<TokenId>& tokens() const { return completion->tokens(); }
    bool shares() const { return completion->settings().shares_prefixes; }
    int64_t unread() const { return std::ssize(tokens()) - sequence->length(); }
  };
  struct Prefix {
    const Sequence* source = nullptr;
    int64_t length = 0;
  };

  std::vector<bool> active_pages() const;
  /// That the running texts need for the tokens that they have now.
  int64_t promised_pages() const;
  Prefix best_prefix(const Task& task) const;
  bool gains_by_waiting(const Task& task, const Prefix& prefix) const;
  bool has_room(const Task& task, const Prefix& prefix) const;
  void start(Task& task, Prefix prefix);
  void admit();
  void make_room();
  void share_out();
  void step();
  void deliver(Task& task);
  void release(Task& task);
  void tidy_up();

  Decoder& decoder_;
  ThreadPool& threads_;
  SchedulerLimits limits_;
  Metrics& metrics_;
  PrefixCache cache_;
  Inbox<Task> inbox_;
  std::deque<Task> waiting_;
  std::vector<Task> running_;  // in order of admission
};

}  // namespace planish::serve
