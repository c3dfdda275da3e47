#include "runtime/kv_cache.h"

#include "base/error.h"
#include "compiler/paging.h"
#include "ops/attention.h"

namespace planish {
namespace {

std::vector<int64_t> pages_shape(const Program::Port& port, int64_t pages) {
  std::vector<int64_t> shape;
  for (const Dim& dim : port.type.shape) shape.push_back(dim.known().value_or(pages));
  return shape;
}

uint64_t pages_bytes(const Program::Port& port, int64_t pages) {
  return element_count(pages_shape(port, pages)) * size_of(port.type.dtype);
}

std::span<const Program::Port> pages_ports(const Program& program) {
  const auto ports = std::span(program.inputs).subspan(kPagedFirstPages);
  const auto holds_pages = [](const Program::Port& port) { return port.name.starts_with(kPagesPrefix); };
  return {ports.begin(), std::ranges::find_if_not(ports, holds_pages)};
}

}  // namespace

KvCache::KvCache(const Executor& executor, int64_t pages)
    : program_(executor.program()), queue_(executor.queue()), capacity_(pages) {
  constexpr int64_t kFirstDevicePages = 16;
  for (const Program::Port& port : pages_ports(program_))
    memory_.push_back(program_.is_on_device(port) ? nullptr : allocate(pages_bytes(port, pages), Pages::sparse));
  grow(queue_ ? std::min(pages, kFirstDevicePages) : pages);
}

// A layer at a time, so that little more than the new size is ever held.
void KvCache::grow(int64_t pages) {
  const std::span<const Program::Port> ports = pages_ports(program_);
  const auto layer = [&](size_t index, int64_t count) {
    return Tensor(ports[index].type.dtype, pages_shape(ports[index], count), memory_[index].get(), memory_[index]);
  };
  for (size_t index = 0; index < ports.size(); ++index) {
    if (!program_.is_on_device(ports[index])) continue;
    const std::shared_ptr<std::byte> larger = queue_->allocate(pages_bytes(ports[index], pages), Queue::Memory::device);
    queue_->copy(Stream::compute, larger.get(), memory_[index].get(), pages_bytes(ports[index], pages_in_layers_));
    memory_[index] = larger;
    if (!layers_.empty()) layers_[index] = layer(index, pages_in_layers_);  // the next one may not fit
  }
  layers_.clear();
  for (size_t index = 0; index < ports.size(); ++index) layers_.push_back(layer(index, pages));
  pages_in_layers_ = pages;
}

int64_t KvCache::pages_for(int64_t tokens) { return ceil_div(tokens, PagedAttention::kPageTokens); }

uint64_t KvCache::host_bytes_per_page(const Program& program) {
  uint64_t bytes = 0;
  for (const Program::Port& port : pages_ports(program)) bytes += program.is_on_device(port) ? 0 : pages_bytes(port, 1);
  return bytes;
}

void KvCache::reserve(Sequence& sequence, int64_t length) {
  while (std::ssize(sequence.pages) < pages_for(length)) {
    if (returned_.empty() && never_used_ == capacity_)
      fail("the KV cache is full at {} tokens. Give it a larger context.", capacity_ * PagedAttention::kPageTokens);
    if (returned_.empty() && never_used_ == pages_in_layers_) grow(std::min(capacity_, never_used_ + never_used_ / 2));
    if (returned_.empty()) returned_.push_back(never_used_++);
    sequence.pages.push_back(returned_.back());
    returned_.pop_back();
  }
}

void KvCache::truncate(Sequence& sequence, int64_t length) {
  sequence.tokens.resize(std::min(length, sequence.length()));
  for (; std::ssize(sequence.pages) > pages_for(sequence.length()); sequence.pages.pop_back())
    returned_.push_back(sequence.pages.back());
}

}  // namespace planish
