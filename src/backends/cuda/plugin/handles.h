#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <optional>
#include <string>

#include "backends/cuda/plugin/launchers.h"

namespace planish::cuda {

/// For cleaning up, where nothing can be thrown. A failure is printed.
void report_failure(int status, const char* action) noexcept;

/// Owns a handle of one of NVIDIA's libraries, whose statuses are all 0 for success.
template <class Handle>
class Owned {
 public:
  /// `create` fills in the handle, or throws.
  template <class Create, class Destroy>
  Owned(const Create& create, Destroy destroy) {
    Handle handle{};
    create(&handle);
    owner_ = {handle, [destroy](Handle old) { report_failure(destroy(old), "releasing a resource"); }};
  }
  operator Handle() const { return owner_.get(); }

 private:
  std::shared_ptr<std::remove_pointer_t<Handle>> owner_;
};

/// The one card that planish uses in this process. It is set as the plug-in opens.
inline int own_card = 0;

/// Other libraries in the process may have chosen another card for this thread.
class OnOwnCard {
 public:
  OnOwnCard() noexcept;
  OnOwnCard(const OnOwnCard&) = delete;
  OnOwnCard& operator=(const OnOwnCard&) = delete;
  ~OnOwnCard();

 private:
  std::optional<int> restored_card_;
};

std::shared_ptr<std::byte> allocate_memory(size_t bytes, Queue::Memory kind);
uint64_t allocated_device_bytes();
Owned<cudaStream_t> make_stream();

}  // namespace planish::cuda
