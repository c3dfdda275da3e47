// Multinomial and TopkToppSampling.

#include <chrono>

#include "operations/definition.h"

namespace planish::ops {
namespace {

/// The numbers of glibc's rand(), over its largest: an additive generator with the lags 3 and 31.
class SeededUniform {
 public:
  explicit SeededUniform(int64_t seed) {
    constexpr int kDiscarded = 310;
    int64_t word = static_cast<int32_t>(seed ? seed : 1);
    for (uint32_t& entry : ring_) {
      entry = static_cast<uint32_t>(word);
      word = (word * 16807 % INT32_MAX + INT32_MAX) % INT32_MAX;
    }
    for (int turn = 0; turn < kDiscarded; ++turn) (*this)();
  }

  double operator()() {
    const uint32_t sum = ring_[(next_ + 3) % ring_.size()] += ring_[next_];
    next_ = (next_ + 1) % ring_.size();
    return static_cast<double>(sum >> 1) / INT32_MAX;
  }

 private:
  std::array<uint32_t, 31> ring_{};
  size_t next_ = 0;
};

Operand probabilities_of(const Call& call) {
  const Operand probs = call["probs"].of_floats().shaped({kAny, kAny});
  if (probs.length(1) == 0 || probs.length(1) > INT32_MAX) probs.refuse("have from 1 to 2^31 - 1 columns");
  return probs;
}

// Running sums decide the draw, so they start from the numbers that the type holds.
Term rounded_floats(const Operand& x) { return x.of_floats().stored().cast(DType::f32); }

std::span<const float> checked_row(const TensorView& probs, int64_t row, const std::string& label) {
  const std::span numbers(probs.as<float>() + row * probs.columns(), probs.columns());
  if (const auto bad = std::ranges::find_if(numbers, [](float one) { return one < 0 || !std::isfinite(one); });
      bad != numbers.end())
    fail<UsageError>("{} holds {}, which is no probability. Apply Softmax first.", label, *bad);
  return numbers;
}

class NucleusSampler {
 public:
  using Mode = TopkToppSamplingParam;
  enum Input { kProbs, kMass, kCounts, kNoise };

  NucleusSampler(const Call& call, Mode param)
      : param_(std::move(param)),
        probs_label_(call["probs"].label),
        counts_label_(call.has("k") ? call["k"].label : "") {}

  void operator()(Views in, Views out) const {
    SeededUniform shared(param_.rand_seed);
    std::vector<int32_t> order;
    std::vector<double> sums;
    for (int64_t row = 0; row < in[kProbs].rows(); ++row) {
      const std::span<const float> probs = checked_row(in[kProbs], row, probs_label_);
      sort_survivors(probs,
                     is(Mode::SINGLE_TOPK_SAMPLING)
                         ? param_.topk - 1
                         : within(counts_label_, in[kCounts].as<int32_t>()[row], 0, INT32_MAX),
                     order);
      const double mass = in[kMass].as<float>()[row % in[kMass].size()];
      sums.assign(1, probs[order[0]]);
      for (const int32_t token : std::span(order).subspan(1)) {
        const double sum = sums.back() + probs[token];
        if (!(is_exponential() ? sum <= mass : sum < mass)) break;
        sums.push_back(sum);
      }
      const int32_t token =
          order[is_exponential() ? race(probs, order, sums.size(), in[kNoise].as<float>() + row * probs.size())
                                 : draw(in, row, sums, shared)];
      out[0].as<int32_t>()[row] = token;
      out[1].as<float>()[row] = probs[token];
      for (int64_t place = 0; out.size() > 2 && place < param_.log_probs_size; ++place)
        out[2].as<float>()[row * param_.log_probs_size + place] =
            place < std::ssize(sums) ? static_cast<float>(std::log(probs[order[place]] / sums.back())) : -9999;
    }
  }

 private:
  bool is(Mode::TopkToppSamplingType type) const { return param_.topk_topp_sampling_type == type; }
  bool is_exponential() const {
    return is(Mode::BATCH_TOPK_EXPONENTIAL_SAMPLING) || is(Mode::BATCH_TOPK_EXPONENTIAL_LOGPROBS_SAMPLING);
  }

  /// The tokens up to the place `last`, likeliest first. The BATCH modes keep that one's equals too.
  void sort_survivors(std::span<const float> probs, int64_t last, std::vector<int32_t>& order) const {
    const auto comes_first = [&](int32_t a, int32_t b) {
      return probs[a] > probs[b] || (probs[a] == probs[b] && a < b);
    };
    order.resize(probs.size());
    std::iota(order.begin(), order.end(), 0);
    const auto least = order.begin() + std::min(last, std::ssize(probs) - 1);
    std::nth_element(order.begin(), least, order.end(), comes_first);
    const auto is_dropped = [&](int32_t token) {
      return is(Mode::SINGLE_TOPK_SAMPLING) || probs[token] < probs[*least];
    };
    order.erase(std::remove_if(least + 1, order.end(), is_dropped), order.end());
    std::ranges::sort(order, comes_first);
  }

  static size_t race(std::span<const float> probs, const std::vector<int32_t>& order, size_t count,
                     const float* noise) {
    const auto speed = [&](size_t place) { return double{probs[order[place]]} / noise[place]; };
    size_t best = 0;
    for (size_t place = 1; place < count; ++place)
      if (speed(place) > speed(best)) best = place;
    return best;
  }

  size_t draw(Views in, int64_t row, const std::vector<double>& sums, SeededUniform& shared) const {
    if (is(Mode::SINGLE_TOPK_SAMPLING))
      return std::upper_bound(sums.begin(), sums.end() - 1, shared() * sums.back()) - sums.begin();
    const double point = is(Mode::BATCH_TOPK_MULTINOMIAL_SAMPLING) ? SeededUniform(param_.rand_seeds[row])()
                                                                   : in[kNoise].as<float>()[row];
    return std::lower_bound(sums.begin(), sums.end() - 1, point * sums.back()) - sums.begin();
  }

  Mode param_;
  std::string probs_label_;
  std::string counts_label_;
};

Operands sample_nucleus(const Call& call, const TopkToppSamplingParam& param, bool gives_logs) {
  const Operand probs = probabilities_of(call);
  const int64_t rows = probs.length(0);
  Terms operands{rounded_floats(probs), rounded_floats(call.has("k") ? call["p"].shaped({rows, 1})
                                                                     : call["p"].shaped_as_any({{rows, 1}, {1, 1}}))};
  if (call.has("k"))
    operands.push_back(call["k"].typed({DType::i32}).shaped({rows, 1}).held());
  else if (param.topk > probs.length(1))
    probs.refuse(fmt::format("have topk columns or more, which is {}", param.topk));
  if (call.has("e")) operands.push_back(rounded_floats(call["e"].shaped(probs.shape())));
  if (call.has("u")) operands.push_back(call["u"].typed({DType::f32}).shaped({rows, 1}).held());
  if (param.topk_topp_sampling_type == TopkToppSamplingParam::BATCH_TOPK_MULTINOMIAL_SAMPLING &&
      std::ssize(param.rand_seeds) < rows)
    probs.refuse(fmt::format("have no more rows than there are rand_seeds, which is {}", param.rand_seeds.size()));
  Types results{type_with(DType::i32, {rows, 1}), type_with(DType::f32, {rows, 1})};
  if (gives_logs) results.push_back(type_with(DType::f32, {rows, param.log_probs_size}));
  const Terms made = call.on_host(operands, results, NucleusSampler(call, param));
  Operands all(made.begin(), made.end());
  all[1] = {made[1], probs.dtype()};
  return all;
}

void sample_rows(const TensorView& probs, const TensorView& samples, int64_t seed, const std::string& label) {
  constexpr int64_t kByClock = UINT32_MAX;
  std::vector<double> points(samples.columns());
  std::ranges::generate(
      points, SeededUniform(seed == kByClock ? std::chrono::system_clock::now().time_since_epoch().count() : seed));
  std::vector<double> sums(probs.columns());
  for (int64_t row = 0; row < probs.rows(); ++row) {
    const std::span<const float> numbers = checked_row(probs, row, label);
    std::inclusive_scan(numbers.begin(), numbers.end(), sums.begin(), std::plus{}, 0.0);
    auto last = sums.end() - 1;
    while (last != sums.begin() && numbers[last - sums.begin()] == 0) --last;
    for (int32_t* next = samples.as<int32_t>() + row * samples.columns(); const double point : points)
      *next++ = static_cast<int32_t>(std::upper_bound(sums.begin(), last, point) - sums.begin());
  }
}

}  // namespace

Definition define(const MultinomialParam& param) {
  require_option(param.num_samples > 0, "num_samples is {}, but must be above 0.", param.num_samples);
  return {{"probs"}, 1, [=](Call& call) {
            const Operand probs = probabilities_of(call);
            const auto body = [=, label = probs.label](Views in, Views out) {
              sample_rows(in[0], out[0], param.rand_seed, label);
            };
            return Operands{call.on_host({rounded_floats(probs)},
                                         {type_with(DType::i32, {probs.length(0), param.num_samples})}, body)[0]};
          }};
}

Definition define(const TopkToppSamplingParam& param) {
  using enum TopkToppSamplingParam::TopkToppSamplingType;
  const auto type = param.topk_topp_sampling_type;
  require_option(type != SAMPLING_UNDEFINED, "choose a topk_topp_sampling_type.");
  require_option(type != SINGLE_TOPK_SAMPLING || param.topk > 0, "topk is {}, but must be above 0.", param.topk);
  require_option(param.log_probs_size >= 0, "log_probs_size must not be negative.");
  const bool gives_logs = type >= BATCH_TOPK_MULTINOMIAL_LOGPROBS_SAMPLING;
  return {{"probs", input_if(type != SINGLE_TOPK_SAMPLING, "k"), "p",
           input_if(type == BATCH_TOPK_EXPONENTIAL_SAMPLING || type == BATCH_TOPK_EXPONENTIAL_LOGPROBS_SAMPLING, "e"),
           input_if(type == BATCH_TOPK_MULTINOMIAL_LOGPROBS_SAMPLING, "u")},
          gives_logs ? 3U : 2U,
          [=](Call& call) { return sample_nucleus(call, param, gives_logs); }};
}

}  // namespace planish::ops
