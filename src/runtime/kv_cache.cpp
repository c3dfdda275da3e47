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

uint64_t KvCache::bytes_per_page(const Program& program, bool counts_device) {
  uint64_t bytes = 0;
  for (const Program::Port& port : pages_ports(program))
    if (counts_device || !program.is_on_device(port)) bytes += pages_bytes(port, 1);
  return bytes;
}

void KvCache::make_room(int64_t further_pages) {
  const int64_t needed = ledger_.in_use() + further_pages;
  if (needed > capacity_)
    fail("the KV cache is full at {} tokens. Give it a larger context.", capacity_ * PagedAttention::kPageTokens);
  if (needed > pages_in_layers_) grow(std::clamp(pages_in_layers_ + pages_in_layers_ / 2, needed, capacity_));
}

void KvCache::reserve(Sequence& sequence, int64_t length) {
  make_room(pages_for(length) - std::ssize(sequence.pages));
  ledger_.reserve(sequence, length);
}

void KvCache::copy_prefix(const Sequence& from, Sequence& to, int64_t length) {
  const int64_t whole = length / PagedAttention::kPageTokens;
  make_room(pages_for(length) - whole);
  ledger_.copy(from, to, length, whole);
  if (std::ssize(to.pages) == whole) return;
  for (size_t index = 0; const Program::Port& port : pages_ports(program_)) {
    const uint64_t bytes = pages_bytes(port, 1);
    std::byte* const first = memory_[index++].get();
    std::byte* const copy = first + to.pages[whole] * bytes;
    const std::byte* const original = first + from.pages[whole] * bytes;
    if (program_.is_on_device(port))
      queue_->copy(Stream::compute, copy, original, bytes);
    else
      std::copy_n(original, bytes, copy);
  }
}

}  // namespace planish
