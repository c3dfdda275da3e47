#include "operations/thread_context.h"

#include "planish/ops.h"

namespace planish::ops {
namespace {

struct SharedSettings {
  std::mutex mutex;
  std::shared_ptr<ThreadPool> threads;
  /// Counts the changes of the pool.
  std::atomic<int> version = 1;
  std::atomic<uint64_t> first_bytes = uint64_t{100} << 20;
  std::vector<std::shared_ptr<ThreadContext>> idle;
};

// Never destroyed, since threads may end after the statics.
SharedSettings& shared_settings() {
  static auto* const settings = new SharedSettings;
  return *settings;
}

struct ContextLease {
  std::shared_ptr<ThreadContext> context;
  int version = 0;

  ~ContextLease() {
    SharedSettings& shared = shared_settings();
    const std::lock_guard lock(shared.mutex);
    if (version == shared.version) shared.idle.push_back(std::move(context));
  }
};

}  // namespace

const std::shared_ptr<ThreadContext>& ThreadContext::current() {
  thread_local ContextLease lease;
  SharedSettings& shared = shared_settings();
  if (lease.version == shared.version) return lease.context;
  const std::lock_guard lock(shared.mutex);
  if (!shared.threads) shared.threads = std::make_shared<ThreadPool>();
  if (shared.idle.empty()) shared.idle.push_back(std::make_shared<ThreadContext>(shared.threads));
  lease.context = std::move(shared.idle.back());
  lease.version = shared.version;
  shared.idle.pop_back();
  return lease.context;
}

Backend& ThreadContext::backend(bool on_gpu) {
  if (!on_gpu) return cpu_;
  return cuda_ ? *cuda_ : cuda_.emplace(cpu_, *threads_);
}

std::shared_ptr<Workspace> ThreadContext::workspace(bool on_gpu, const std::vector<void*>& streams) {
  const bool borrows = on_gpu && !streams.empty();
  if (workspaces_[on_gpu] && !borrows) return workspaces_[on_gpu];
  auto made = std::make_shared<Workspace>(on_gpu ? &cuda_->device() : nullptr);
  if (borrows) {
    made->queue()->borrow_lanes(streams);
    return made;
  }
  made->values(on_gpu).reserve(shared_settings().first_bytes);
  return workspaces_[on_gpu] = made;
}

void set_buffer_size(uint64_t bytes) { shared_settings().first_bytes = bytes; }

void set_num_threads(int threads) {
  auto pool = std::make_shared<ThreadPool>(threads);
  SharedSettings& shared = shared_settings();
  const std::lock_guard lock(shared.mutex);
  shared.threads = std::move(pool);
  shared.idle.clear();
  ++shared.version;
}

}  // namespace planish::ops
