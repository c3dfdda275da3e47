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

std::span<const Program::Port> pages_ports(const Program& program) {
  const auto ports = std::span(program.inputs).subspan(kPagedFirstPages);
  const auto holds_pages = [](const Program::Port& port) { return port.name.starts_with(kPagesPrefix); };
  return {ports.begin(), std::ranges::find_if_not(ports, holds_pages)};
}

}  // namespace

KvCache::KvCache(const Program& program, int64_t pages) : capacity_(pages) {
  for (const Program::Port& port : pages_ports(program)) {
    const std::vector<int64_t> shape = pages_shape(port, pages);
    const auto memory = allocate(element_count(shape) * size_of(port.type.dtype), Pages::sparse);
    layers_.emplace_back(port.type.dtype, shape, memory.get(), memory);
  }
}

int64_t KvCache::pages_for(int64_t tokens) { return ceil_div(tokens, PagedAttention::kPageTokens); }

uint64_t KvCache::bytes_per_page(const Program& program) {
  uint64_t bytes = 0;
  for (const Program::Port& port : pages_ports(program))
    bytes += element_count(pages_shape(port, 1)) * size_of(port.type.dtype);
  return bytes;
}

void KvCache::reserve(Sequence& sequence, int64_t length) {
  while (std::ssize(sequence.pages) < pages_for(length)) {
    if (returned_.empty() && never_used_ == capacity_)
      fail("the KV cache is full at {} tokens. Give it a larger context.", capacity_ * PagedAttention::kPageTokens);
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
