// AWQ: a row of `qweight` for each input and of `qzeros` for each group, in which a word holds eight outputs.

#include "models/quantized/quantized.h"
#include "models/quantized/quantized_module.h"

namespace planish {
namespace {

// The even outputs fill the low half of a word, and the odd ones the high half.
uint8_t awq_nibble(const uint32_t* row, uint64_t output) {
  return row[output / 8] >> (output % 2 * 16 + output % 8 / 2 * 4) & 15;
}

void read_awq_module(QuantizedModule& module, int64_t group) {
  const Tensor words = module.take("qweight", {DType::i32}, {-1, -1});
  const int64_t inputs = words.shape()[0];
  const int64_t row_words = words.shape()[1];
  const int64_t outputs = 8 * row_words;
  const int64_t count = ScaleLevel{.group = group}.count(inputs);

  const Tensor zero_words = module.take("qzeros", {DType::i32}, {count, row_words});
  const Tensor zeros(DType::u8, {count, outputs});
  const uint32_t* packed = zero_words.values<uint32_t>().data();
  for (uint64_t index = 0; uint8_t& zero : zeros.values<uint8_t>()) zero = awq_nibble(packed, index++);

  const auto read = [=](std::span<const int64_t> rows, uint8_t* codes, int64_t stride) {
    const uint32_t* from = words.values<uint32_t>().data();
    for (int64_t input = 0; input < inputs; ++input, from += row_words)
      for (size_t index = 0; index < rows.size(); ++index)
        codes[index * stride + input] = awq_nibble(from, rows[index]);
  };
  module.put_weight({outputs,
                     inputs,
                     Encoding::Codes::natural,
                     4,
                     words,
                     read,
                     {module.take_scales("scales", {count, outputs}), group, 1, outputs},
                     ForeignLevel{zeros, group, 1, outputs}});
}

}  // namespace

QuantizedFormat awq_format(const Config& settings) {
  if (settings.size("bits", 4) != 4) settings.refuse("bits", "planish reads AWQ with 4 bits");
  for (const char* key : {"version", "format", "checkpoint_format"}) one_of(settings, key, {"gemm"});
  if (settings.text("backend", "") == "llm-awq")
    settings.refuse("backend", "planish reads AutoAWQ's layout only. Use such a checkpoint, or the float model");
  for (const char* key : {"activation", "adapter", "rotation"})
    if (settings.has(key)) settings.refuse(key, "planish reads only plain AWQ checkpoints. Use the float model");
  return [group = std::max<int64_t>(settings.size("group_size", 128, -1), 0)](Checkpoint& checkpoint) {
    for (QuantizedModule& module : QuantizedModule::all_with(checkpoint, "qweight")) read_awq_module(module, group);
  };
}

}  // namespace planish
