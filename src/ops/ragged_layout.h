#pragma once

#include <cstdint>
#include <limits>

// What RaggedAttention is told of its operands. Kernels for any device include this.

namespace planish {

/// Consecutive queries that attend to the same keys. Spans lie in order of their first query.
struct QuerySpan {
  int64_t first_query = 0;
  int64_t queries = 0;
  /// Of the first query among the keys.
  int64_t position = 0;
  int64_t keys = 0;
  int64_t first_run = 0;
  int64_t runs = 0;
  /// The element of the mask for the first head, query and key.
  int64_t mask = 0;
};

/// A span's keys from `key` up to the next run's, which lie evenly spaced from `row` on.
struct KeyRun {
  int64_t key = 0;
  int64_t row = 0;
};

struct RaggedSettings {
  enum Slope : int64_t { kByDistance, kByRootOfDistance, kByKey };

  int64_t kv_heads = 1;
  int64_t value_size = 0;
  /// In rows: from a key of a run to the next, and from one head's to the next head's.
  int64_t key_step = 1;
  int64_t head_step = 0;
  float scale = 1;
  float lowest_score = -std::numeric_limits<float>::infinity();
  float highest_score = std::numeric_limits<float>::infinity();
  int64_t is_causal = 0;
  /// How many keys a query sees, its own included; 0 for no limit.
  int64_t window = 0;
  int64_t mask_head_step = 0;
  int64_t mask_query_step = 0;
  /// Whether a non-zero element of the mask hides its key. Otherwise it is added.
  int64_t mask_hides = 0;
  int64_t slope = kByDistance;

  constexpr int64_t first_key(int64_t position) const {
    return window && position >= window ? position - window + 1 : 0;
  }
  constexpr int64_t end_key(int64_t position, int64_t keys) const {
    return is_causal && position < keys ? position + 1 : keys;
  }
};

/// The last of `count` items whose `start` is at most `wanted`, or the first.
template <class Item>
constexpr const Item& last_starting_by(int64_t wanted, const Item* items, int64_t count, int64_t Item::* start) {
  while (count > 1) {
    const int64_t half = count / 2;
    if (items[half].*start <= wanted) items += half;
    count -= half;
  }
  return *items;
}

}  // namespace planish
