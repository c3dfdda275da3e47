// Blocks, warps and shared memory. Each thread is a fiber. A warp runs as far as it can before the next one starts, in
// an order that changes from block to block, so a missing barrier gives a wrong result.

#include <boost/context/fiber.hpp>
#include <boost/context/protected_fixedsize_stack.hpp>
#include <deque>
#include <map>
#include <vector>

#include "backends/cuda/emulated/machine.h"
#include "backends/cuda/plugin/vendor.h"

namespace planish::cuda {

uint3 threadIdx;
uint3 blockIdx;
dim3 blockDim;
dim3 gridDim;

namespace emulated {
namespace {

constexpr int kWarpSize = 32;

enum class Halt : uint8_t { none, shuffle, product, fragment_load, barrier, end };

/// What the lanes of a warp show each other.
struct Exchange {
  std::array<uint32_t, kWarpSize> words;
  std::array<const uint16_t*, kWarpSize> rows;
  std::array<std::array<float, 16>, 16> a;  // by row and depth
  std::array<std::array<float, 16>, 8> b;   // by column and depth
};

class Block {
 public:
  void run(int threads, const std::function<void()>& kernel) {
    kernel_ = &kernel;
    while (std::ssize(threads_) < threads) add_thread();
    is_reversed_ = !is_reversed_;
    shared_.clear();
    for (int index = 0; index < threads; ++index) threads_[index].halt = Halt::none;
    for (const int warps = threads / kWarpSize;;) {
      int ended = 0;
      for (int turn = 0; turn < warps; ++turn) ended += run_warp(is_reversed_ ? warps - 1 - turn : turn) == Halt::end;
      if (ended == warps) return;
      demand(ended == 0, "some threads of a block reached a barrier that others did not");
    }
  }

  void halt(Halt reason) {
    Thread& self = threads_[threadIdx.x];
    demand(reason != Halt::end || self.copies.empty(), "a thread ended with copies under way");
    self.halt = reason;
    self.scheduler = std::move(self.scheduler).resume();
  }

  /// What the running thread has started to copy.
  std::vector<std::pair<uint4*, uint4>>& copies() { return threads_[threadIdx.x].copies; }

  /// Two take turns, since a lane may write the next before another has read this one.
  Exchange& exchange() { return exchanges_[turn_ % 2]; }

  void* storage(const void* key, size_t bytes) {
    std::vector<std::byte>& memory = shared_[key];
    if (memory.empty()) memory.assign(bytes, std::byte{0xff});
    return memory.data();
  }
  bool is_shared(const void* address) const {
    return std::ranges::any_of(shared_, [&](const auto& entry) {
      return address >= entry.second.data() && address < entry.second.data() + entry.second.size();
    });
  }

 private:
  struct Thread {
    boost::context::fiber fiber;
    boost::context::fiber scheduler;
    Halt halt = Halt::none;
    std::vector<std::pair<uint4*, uint4>> copies;
  };

  void add_thread() {
    Thread& thread = threads_.emplace_back();
    thread.fiber = {std::allocator_arg, boost::context::protected_fixedsize_stack(256 << 10),
                    [this, &thread](boost::context::fiber&& scheduler) -> boost::context::fiber {
                      for (thread.scheduler = std::move(scheduler);; halt(Halt::end)) (*kernel_)();
                    }};
  }

  Halt run_warp(int warp) {
    for (;;) {
      ++turn_;
      for (int turn = 0; turn < kWarpSize; ++turn) {
        threadIdx.x = warp * kWarpSize + (is_reversed_ ? kWarpSize - 1 - turn : turn);
        Thread& thread = threads_[threadIdx.x];
        thread.fiber = std::move(thread.fiber).resume();
      }
      const Halt reason = threads_[warp * kWarpSize].halt;
      for (int lane = 1; lane < kWarpSize; ++lane)
        demand(threads_[warp * kWarpSize + lane].halt == reason,
               "the lanes of a warp met at different exchanges or barriers");
      if (reason >= Halt::barrier) return reason;
    }
  }

  std::deque<Thread> threads_;
  const std::function<void()>* kernel_ = nullptr;
  std::array<Exchange, 2> exchanges_{};
  unsigned turn_ = 0;
  bool is_reversed_ = false;
  std::map<const void*, std::vector<std::byte>> shared_;
};

/// Never destroyed, since its fibers never end.
Block& the_block() {
  static auto* const block = new Block;
  return *block;
}

int own_lane() { return static_cast<int>(threadIdx.x) % kWarpSize; }

}  // namespace

void run_grid(dim3 grid, int threads, const std::function<void()>& kernel) {
  gridDim = grid;
  blockDim = threads;
  for (blockIdx.z = 0; blockIdx.z < grid.z; ++blockIdx.z)
    for (blockIdx.y = 0; blockIdx.y < grid.y; ++blockIdx.y)
      for (blockIdx.x = 0; blockIdx.x < grid.x; ++blockIdx.x) the_block().run(threads, kernel);
}

void* block_storage(const void* key, size_t bytes) { return the_block().storage(key, bytes); }

// The PTX manual's "Matrix Fragments for mma.m16n8k16 with floating point type", element by element.
void multiply_fragments(std::array<float, 4>& sums, const std::array<uint32_t, 4>& a, uint32_t b0, uint32_t b1,
                        bool is_bf16) {
  demand(!is_bf16 || capability() >= 80, "this card has no bf16 products");
  const int group = own_lane() >> 2;
  const int in_group = own_lane() % 4;
  const auto element = [&](uint32_t pair, int i) {
    const auto bits = static_cast<uint16_t>(pair >> 16 * (i & 1));
    return is_bf16 ? float_of(uint32_t{bits} << 16) : from_f16(bits);
  };
  Exchange& matrices = the_block().exchange();
  for (int i = 0; i < 8; ++i) {
    const int row = i < 2 || (i >= 4 && i < 6) ? group : group + 8;
    matrices.a[row][in_group * 2 + (i & 1) + (i >= 4 ? 8 : 0)] = element(a[i / 2], i);
  }
  for (int i = 0; i < 4; ++i)
    matrices.b[group][in_group * 2 + (i & 1) + (i >= 2 ? 8 : 0)] = element(i < 2 ? b0 : b1, i);
  the_block().halt(Halt::product);
  for (int k = 0; k < 16; ++k)
    for (int i = 0; i < 4; ++i)
      sums[i] += matrices.a[i < 2 ? group : group + 8][k] * matrices.b[in_group * 2 + (i & 1)][k];
}

// The manual's ldmatrix: lanes 8m to 8m + 7 give the rows of matrix m, and four consecutive lanes receive a row.
std::array<uint32_t, 4> load_fragments(const uint16_t* row, bool transposed) {
  demand(the_block().is_shared(row) && reinterpret_cast<uintptr_t>(row) % 16 == 0,
         "ldmatrix needs aligned shared memory");
  Exchange& exchange = the_block().exchange();
  exchange.rows[own_lane()] = row;
  the_block().halt(Halt::fragment_load);
  std::array<uint32_t, 4> pairs{};
  for (int matrix = 0; matrix < 4; ++matrix) {
    for (int i = 0; i < 2; ++i) {
      int line = own_lane() / 4;
      int column = own_lane() % 4 * 2 + i;
      if (transposed) std::swap(line, column);
      pairs[matrix] |= uint32_t{exchange.rows[8 * matrix + line][column]} << 16 * i;
    }
  }
  return pairs;
}

}  // namespace emulated

void sync_block() { emulated::the_block().halt(emulated::Halt::barrier); }

// The old contents are lost at once, and the new ones come as late as they may.
void start_copy(void* to, const void* from, bool exists) {
  emulated::demand(emulated::the_block().is_shared(to), "cp.async needs shared memory");
  const uint4 words = *static_cast<const uint4*>(from);
  emulated::the_block().copies().emplace_back(static_cast<uint4*>(to), exists ? words : uint4{});
  std::memset(to, 0xff, sizeof words);
}

void finish_copies() {
  for (const auto& [to, words] : emulated::the_block().copies()) *to = words;
  emulated::the_block().copies().clear();
}

uint32_t word_of_lane(uint32_t word, int lane) {
  emulated::Exchange& exchange = emulated::the_block().exchange();
  exchange.words[emulated::own_lane()] = word;
  emulated::the_block().halt(emulated::Halt::shuffle);
  return exchange.words.at(lane);
}

}  // namespace planish::cuda
