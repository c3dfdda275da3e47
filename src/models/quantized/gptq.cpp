// GPTQ: a stream of codes down each column of `qweight`, and one of zero points along each row of `qzeros`.

#include "base/error.h"
#include "models/quantized/quantized.h"
#include "models/quantized/quantized_module.h"

namespace planish {
namespace {

struct GptqSettings {
  int bits;
  int64_t group;
  bool stores_zeros_lowered;
  bool is_symmetric;
  bool is_reordered;
  /// GPTQModel's `dynamic` sets these by module. The tensors then tell them.
  bool differs_by_module;
};

bool is_gptq_width(int64_t bits) { return bits == 2 || bits == 3 || bits == 4 || bits == 8; }

// Version 1 stores each zero point less 1. Where fields do not straddle words, GPTQModel subtracts from whole words,
// so that a zero point of 0 borrows from the next one.
Tensor gptq_zero_points(const Tensor& packed, int bits, int64_t outputs, bool lowered) {
  const Tensor words = TensorView(packed).copy();
  const int top = (1 << bits) - 1;
  if (lowered && bits != 3)
    for (uint32_t& word : words.values<uint32_t>()) word += UINT32_MAX / top;
  Tensor zeros(DType::u8, {words.shape()[0], outputs});
  for (int64_t group = 0; group < words.shape()[0]; ++group)
    unpack_stream(&words.values<uint32_t>()[group * words.shape()[1]], bits, outputs,
                  &zeros.values<uint8_t>()[group * outputs]);
  if (lowered && bits == 3)
    for (uint8_t& zero : zeros.values<uint8_t>()) zero = (zero + 1) & top;
  return zeros;
}

void read_gptq_module(QuantizedModule& module, GptqSettings settings) {
  const Tensor words = module.take("qweight", {DType::i32}, {-1, -1});
  const int64_t outputs = words.shape()[1];
  std::optional<Tensor> groups;
  if (module.has("g_idx") || settings.is_reordered || settings.differs_by_module)
    groups = module.take("g_idx", {DType::i32}, {-1});
  const int64_t inputs = groups ? groups->size() : words.shape()[0] * 32 / settings.bits;
  const int64_t width = settings.differs_by_module ? words.shape()[0] * 32 / inputs : settings.bits;
  if (!is_gptq_width(width) || words.shape()[0] != stream_words(inputs, static_cast<int>(width)))
    module.refuse(fmt::format("has a qweight that does not hold {} inputs of {} bits", inputs, settings.bits));
  const auto bits = static_cast<int>(width);
  if (settings.differs_by_module) settings.group = std::ranges::count(groups->values<int32_t>(), 0);

  const int64_t count = ScaleLevel{.group = settings.group}.count(inputs);
  const Tensor zeros = gptq_zero_points(module.take("qzeros", {DType::i32}, {count, stream_words(outputs, bits)}), bits,
                                        outputs, settings.stores_zeros_lowered);
  const auto all_are = [&](int zero) { return std::ranges::count(zeros.values<uint8_t>(), zero) == zeros.size(); };
  const int middle = 1 << (bits - 1);
  if (settings.is_symmetric && all_are(middle + (settings.stores_zeros_lowered ? 1 : -1)))
    module.refuse(fmt::format("has the zero points of checkpoint_format {}, which is not what the config says",
                              settings.stores_zeros_lowered ? "gptq_v2" : "gptq"));

  const auto read = [=](std::span<const int64_t> rows, uint8_t* codes, int64_t stride) {
    unpack_column_streams(words, bits, inputs, rows, codes, stride);
  };
  ForeignMatrix matrix{outputs,
                       inputs,
                       Encoding::Codes::integer,
                       bits,
                       words,
                       read,
                       {module.take_scales("scales", {count, outputs}), settings.group, 1, outputs}};
  if (!all_are(middle)) {
    matrix.codes = Encoding::Codes::natural;
    matrix.zero_points = {zeros, settings.group, 1, outputs};
  }
  if (groups) matrix.input.order = module.column_order(*groups, settings.group);
  module.put_weight(matrix);
}

}  // namespace

QuantizedFormat gptq_format(const Config& settings) {
  if (!is_gptq_width(settings.size("bits"))) settings.refuse("bits", "planish reads GPTQ with 2, 3, 4 or 8 bits");
  one_of(settings, "pack_dtype", {"int32", "torch.int32"});
  for (const char* key : {"activation", "adapter", "rotation"})
    if (settings.has(key)) settings.refuse(key, "planish reads only plain GPTQ checkpoints. Use the float model");
  if (settings.flag("is_marlin_format", false))
    settings.refuse("is_marlin_format", "planish cannot read Marlin's layout. Use the checkpoint in GPTQ's own");
  const std::string format =
      one_of(settings, settings.has("format") ? "format" : "checkpoint_format", {"gptq", "gptq_v2"});
  if (settings.has("checkpoint_format")) one_of(settings, "checkpoint_format", {format});
  const GptqSettings read{static_cast<int>(settings.size("bits")),
                          std::max<int64_t>(settings.size("group_size", 128, -1), 0),
                          format == "gptq",
                          settings.flag("sym", true),
                          settings.flag("desc_act", false),
                          !settings.section("dynamic").empty()};
  return [read](Checkpoint& checkpoint) {
    for (QuantizedModule& module : QuantizedModule::all_with(checkpoint, "qweight")) read_gptq_module(module, read);
  };
}

}  // namespace planish
