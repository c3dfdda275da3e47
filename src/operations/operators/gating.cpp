#include "operations/definition.h"

namespace planish::ops {
namespace {

/// A counting sort.
struct ExpertSorter {
  std::string label;
  int64_t experts;
  int64_t per_token;
  /// In ascending order; empty for all.
  Index kept;

  void operator()(Views in, Views out) const {
    const std::span choices(in[0].as<int32_t>(), in[0].size());
    for (const TensorView& result : out) std::fill_n(result.as<std::byte>(), result.bytes(), std::byte{});
    if (experts == 0) return sort_only(choices, in[1].as<int32_t>(), out[2].as<int32_t>());

    const auto place_of = [&](int64_t expert) -> int64_t {
      within(label, expert, 0, experts - 1);
      if (kept.empty()) return expert;
      const auto found = std::ranges::lower_bound(kept, expert);
      return found != kept.end() && *found == expert ? found - kept.begin() : -1;
    };
    Index starts(out[1].size() + 1);
    for (const int32_t expert : choices)
      if (const int64_t place = place_of(expert); place >= 0) ++starts[place + 1];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    convert_elements(&starts[1], DType::i64, out[1].data, out[1].dtype, out[1].size());
    if (!kept.empty()) *out[3].as<int32_t>() = static_cast<int32_t>(starts.back());
    for (const int32_t* index = in[1].as<int32_t>(); const int32_t expert : choices) {
      if (const int64_t place = place_of(expert); place >= 0) {
        out[0].as<int32_t>()[starts[place]] = static_cast<int32_t>(*index / per_token);
        out[2].as<int32_t>()[starts[place]++] = *index;
      }
      ++index;
    }
  }

  void sort_only(std::span<const int32_t> choices, const int32_t* indices, int32_t* sorted) const {
    Index order = axes_between(0, std::ssize(choices));
    std::ranges::stable_sort(order, {}, [&](int64_t at) { return choices[at]; });
    std::ranges::transform(order, sorted, [&](int64_t at) { return indices[at]; });
  }
};

}  // namespace

Definition define(const GatingParam& param) {
  const int64_t experts = param.cum_sum_num;
  const int64_t per_token = param.topk_expert_num;
  require_option(experts >= 0 && per_token >= 1 && per_token <= std::max<int64_t>(experts, 1),
                 "topk_expert_num is {}, but must be from 1 to cum_sum_num, which is {}.", per_token, experts);
  Index kept = param.device_expert;
  std::ranges::sort(kept);
  require_option(
      kept.empty() || (kept[0] >= 0 && kept.back() < experts && std::ranges::adjacent_find(kept) == kept.end()),
      "device_expert must list distinct experts below cum_sum_num, which is {}.", experts);
  return {{"experts", "idx"}, kept.empty() ? 3U : 4U, [=](Call& call) {
            const Operand choices = call["experts"].typed({DType::i32}).shaped({kAny});
            if (choices.size() % per_token) choices.refuse(fmt::format("have {} entries for each token", per_token));
            const TensorType list = type_with(DType::i32, choices.shape());
            Types results{list,
                          type_with(param.cum_sum_int64 ? DType::i64 : DType::i32,
                                    {kept.empty() ? std::max<int64_t>(experts, 1) : std::ssize(kept)}),
                          list};
            if (!kept.empty()) results.push_back(type_with(DType::i32, {1}));
            const Terms made =
                call.on_host({choices.held(), call["idx"].typed({DType::i32}).shaped(choices.shape()).held()}, results,
                             ExpertSorter{choices.label, experts, per_token, kept});
            return Operands(made.begin(), made.end());
          }};
}

}  // namespace planish::ops
