// Draws a token in one block. Probabilities are summed as integers, so a seed gives the same token in any order.

#include "backends/cuda/plugin/kernels/numbers.h"

namespace planish::cuda {
namespace {

constexpr int kDrawThreads = 1024;
constexpr int kDigits = 256;
/// The best token's weight, and what Draw::kNegligibleLogOdds leaves is still above 10.
constexpr float kWholeWeight = 0x1p40F;

template <class Body>
PLANISH_DEVICE void for_each_index(int count, const Body& body) {
  for (int index = thread_index(); index < count; index += kDrawThreads) body(index);
}

/// Calls `body(id, number)` for this thread's share, with several loads under way at a time.
template <class Body>
PLANISH_DEVICE void for_each_token(const float* numbers, int count, const Body& body) {
  constexpr int kAtOnce = 8;
  for (int first = thread_index(); first < count; first += kAtOnce * kDrawThreads) {
    std::array<float, kAtOnce> loaded{};
    PLANISH_UNROLL
    for (int i = 0; i < kAtOnce; ++i)
      loaded[i] = numbers[first + i * kDrawThreads < count ? first + i * kDrawThreads : first];
    PLANISH_UNROLL
    for (int i = 0; i < kAtOnce; ++i)
      if (first + i * kDrawThreads < count) body(first + i * kDrawThreads, loaded[i]);
  }
}

struct DigitCounts {
  std::array<std::array<uint32_t, 2>, kDigits> amounts;
  std::array<uint32_t, kDigits> tokens;
  uint64_t still_wanted;
  int digit;

  PLANISH_DEVICE uint64_t amount(int of_digit) const {
    return uint64_t{amounts[of_digit][1]} << 32 | amounts[of_digit][0];
  }
};

/// From 1 to the total.
PLANISH_DEVICE uint64_t portion_of(uint64_t total, double share) {
  return Smaller{}(static_cast<uint64_t>(share * static_cast<double>(total)) + 1, total);
}

/// The tokens whose ranking keys reach `floor`, once `scores` holds their weights.
struct Candidates {
  const DrawJob& job;
  uint64_t floor = 0;

  /// Calls `body(key, amount)`, where the amount is the weight or else 1.
  template <class Body>
  PLANISH_DEVICE void for_each(bool by_weight, const Body& body) const {
    for_each_token(job.scores, job.vocabulary, [&](int id, float weight) {
      const uint64_t key = ranking_key(bits_of(weight), id);
      if (weight > 0 && key >= floor) body(key, by_weight ? static_cast<uint64_t>(weight * kWholeWeight) : 1);
    });
  }

  PLANISH_DEVICE uint64_t own_weight() const {
    uint64_t sum = 0;
    for_each(true, [&](uint64_t, uint64_t amount) { sum += amount; });
    return sum;
  }

  /// Keeps the fewest of the likeliest that together reach `wanted`, finding the last one's key a byte at a time.
  PLANISH_DEVICE void keep(bool by_weight, uint64_t wanted) {
    DigitCounts& counts = shared_memory<DigitCounts>();
    uint64_t found = 0;
    bool is_settled = false;
    for (int shift = 56; shift >= 0 && !is_settled; shift -= 8) {
      for_each_index(
          kDigits, [&](int digit) { counts.amounts[digit][0] = counts.amounts[digit][1] = counts.tokens[digit] = 0; });
      sync_block();
      for_each(by_weight, [&](uint64_t key, uint64_t amount) {
        if ((key ^ found) >> shift >= kDigits) return;
        atomic_add(counts.amounts[key >> shift & 0xff], amount);
        atomic_add(&counts.tokens[key >> shift & 0xff], 1);
      });
      sync_block();
      if (thread_index() == 0) {
        int digit = kDigits - 1;
        for (; digit > 0 && counts.amount(digit) < wanted; --digit) wanted -= counts.amount(digit);
        counts.digit = digit;
        counts.still_wanted = wanted;
      }
      sync_block();
      wanted = counts.still_wanted;
      found |= static_cast<uint64_t>(counts.digit) << shift;
      is_settled = counts.tokens[counts.digit] <= 1;
      sync_block();
    }
    floor = Larger{}(floor, found);
  }

  /// Lays the weights end to end, thread after thread, and gives the token at that share of the way.
  PLANISH_DEVICE int32_t token_at(double point) const {
    auto& by_warp = shared_memory<std::array<uint64_t, kLanes>>();
    const uint64_t own = own_weight();
    uint64_t end = own;
    for (int distance = 1; distance < kLanes; distance *= 2) {
      const uint64_t earlier = of_lane(end, Larger{}(lane_index() - distance, 0));
      end += lane_index() >= distance ? earlier : 0;
    }
    if (lane_index() == kLanes - 1) by_warp[warp_index()] = end;
    sync_block();
    uint64_t total = 0;
    for (int warp = 0; warp < kDrawThreads / kLanes; ++warp) {
      if (warp == warp_index()) end += total;
      total += by_warp[warp];
    }
    sync_block();
    const uint64_t wanted = portion_of(total, point);
    uint64_t chosen = 0;
    if (uint64_t reached = end - own; reached < wanted && wanted <= end) {
      for_each(true, [&](uint64_t key, uint64_t amount) {
        if (reached < wanted) chosen = key;
        reached += amount;
      });
    }
    return index_in(join_block(chosen, Larger{}));
  }
};

/// Fills `scores`. False if a logit is not finite.
PLANISH_DEVICE bool score_tokens(const DrawJob& job) {
  uint64_t broken = 0;
  for_each_token(job.logits, job.vocabulary,
                 [&](int id, float logit) { broken += !std::isfinite(job.scores[id] = logit); });
  if (join_block(broken, Sum{})) return false;
  const float penalty = job.rules.repetition_penalty;
  for_each_index(job.history, [&](int index) {
    const int32_t id = job.history_and_banned[index];
    job.scores[id] = job.logits[id] < 0 ? job.logits[id] * penalty : job.logits[id] / penalty;
  });
  sync_block();
  for_each_index(job.banned, [&](int index) { job.scores[job.history_and_banned[job.history + index]] = -INFINITY; });
  sync_block();
  return true;
}

PLANISH_DEVICE int32_t drawn_token(const DrawJob& job) {
  const Draw::Rules& rules = job.rules;
  if (!score_tokens(job)) return Draw::kNotFinite;
  uint64_t best_key = 0;
  for_each_token(job.scores, job.vocabulary,
                 [&](int id, float score) { best_key = Larger{}(best_key, ranking_key(order_of(score), id)); });
  const int32_t best_id = index_in(join_block(best_key, Larger{}));
  if (rules.temperature == 0) return best_id;
  const float best = job.scores[best_id];
  if (!std::isfinite(best)) return Draw::kAllBanned;
  sync_block();
  for_each_token(job.scores, job.vocabulary, [&](int id, float score) {
    const float log_odds = (score - best) / rules.temperature;
    job.scores[id] = log_odds > Draw::kNegligibleLogOdds ? expf(log_odds) : 0;
  });

  Candidates candidates{job};
  if (rules.top_k > 0) candidates.keep(false, rules.top_k);
  if (rules.top_p < 1) candidates.keep(true, portion_of(join_block(candidates.own_weight(), Sum{}), rules.top_p));
  candidates.floor = Larger{}(candidates.floor, uint64_t{bits_of(rules.min_p)} << 32);
  return candidates.token_at(rules.point);
}

PLANISH_KERNEL(kDrawThreads, 1) draw_token(DrawJob job) {
  const int32_t token = drawn_token(job);
  if (thread_index() == 0) *job.token = token;
}

}  // namespace

void enqueue(const Launcher& launcher, const DrawJob& job) { start(launcher, draw_token, 1, kDrawThreads, job); }

}  // namespace planish::cuda
