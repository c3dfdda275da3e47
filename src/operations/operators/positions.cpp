// Rope and DynamicNTK.

#include "operations/operators/lengths.h"

namespace planish::ops {
namespace {

/// For each token, its sequence or else its place in that, which must lie below `longest`.
Term by_token(const Call& call, int64_t tokens, const char* counted, bool gives_sequence, int64_t longest) {
  const int64_t sequences = sequences_in(call["seq_len"]);
  HostLists lists(call);
  const HostLists::List lengths = lists.add(call["seq_len"]);
  return lists.plan({{tokens}}, [=](const HostLists::Reader& read, Views out) {
    int64_t total = 0;
    for (int64_t sequence = 0; sequence < sequences; ++sequence) total += read(lengths, sequence, 0, longest);
    require_total(read.label(lengths), total, tokens, counted);
    int64_t* next = out[0].as<int64_t>();
    for (int64_t sequence = 0; sequence < sequences; ++sequence)
      for (int64_t place = 0; place < read(lengths, sequence, 0, longest); ++place)
        *next++ = gives_sequence ? sequence : place;
  })[0];
}

Operands turned(const Call& call, const RopeParam& param) {
  const Operand cos = call["cos"].of_floats().shaped({kAny, kAny});
  const int64_t size = cos.length(1);
  const int64_t parts = param.rotary_coeff;
  if (size == 0 || size % parts || (parts > 4 && parts != size))
    cos.refuse(fmt::format("have rows that suit the rotary_coeff {}, which is 2, 4 or their length", parts));
  const auto tokens_of = [&](const Operand& x) {
    if (x.shaped_as_any({{kAny, kAny}, {kAny, kAny, kAny, size}}).length(-1) % size)
      x.refuse(fmt::format("have heads as long as a row of 'cos', which is {}", size));
    return x.rank() == 2 ? x.length(0) : x.length(0) * x.length(1);
  };
  const int64_t tokens = tokens_of(call["q"].of_floats());
  if (tokens_of(call["k"].typed({call["q"].dtype()})) != tokens)
    call["k"].refuse(fmt::format("have {} tokens, as 'q' does", tokens));
  sequences_in(call["seq_len"].typed({DType::i32, DType::u32}));

  const Term rows = param.cos_format ? by_token(call, tokens, "q", false, cos.length(0)) : Term();
  const auto table = [&](const Operand& given) {
    given.of_floats().shaped({rows.value ? cos.length(0) : tokens, size});
    return reshaped((rows.value ? given.held().take(0, rows) : given.held()).cast(DType::f32),
                    {tokens, 1, parts / 2, 2, size / parts});
  };
  const Term cosines = table(cos);
  const Term signed_sines = table(call["sin"]) * cosines.constant(make_tensor<float>(DType::f32, {2, 1}, {-1, 1}));
  Operands results;
  for (const Operand& x : {call["q"], call["k"]}) {
    const Term pairs = x.viewed({tokens, kAny, parts / 2, 2, size / parts}).floats();
    results.emplace_back(reshaped(pairs * cosines + pairs.reversed(3) * signed_sines, x.shape()), x.dtype());
  }
  return results;
}

}  // namespace

Definition define(const RopeParam& param) {
  require_option(param.rotary_coeff >= 2 && param.rotary_coeff % 2 == 0,
                 "rotary_coeff is {}, but must be 2, 4 or the size of a head.", param.rotary_coeff);
  require_option(param.cos_format == 0 || param.cos_format == 1, "cos_format is {}, but must be 0 or 1.",
                 param.cos_format);
  return {{"q", "k", "cos", "sin", "seq_len"}, 2, [=](Call& call) { return turned(call, param); }};
}

Definition define(const DynamicNTKParam& param) {
  return {{"pos", "inv_freq", "seq_len"}, 2, [result = half_type(param.out_data_type)](Call& call) {
            const int64_t tokens = call["pos"].typed({DType::i32}).shaped({kAny}).length(0);
            const Term frequencies =
                call["inv_freq"].typed({DType::f32}).shaped({sequences_in(call["seq_len"]), kAny}).floats();
            const Term angles = call["pos"].viewed({tokens, 1}).floats() *
                                frequencies.take(0, by_token(call, tokens, "pos", true, INT32_MAX));
            const auto twice = [&](Term half) { return Operand(concat({half, half}, 1), result); };
            return Operands{twice(angles.call("Sin")), twice(angles.call("Cos"))};
          }};
}

}  // namespace planish::ops
