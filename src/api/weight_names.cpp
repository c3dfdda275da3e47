#include "api/weight_names.h"

#include "base/strings.h"
#include "convert/gguf/blocks.h"
#include "ir/overlap_code.h"

namespace planish {
namespace {

struct GgufMix {
  std::string_view name;
  std::string_view base;
  /// What llama.cpp's mix of that name adds to a Llama of 8B.
  double more_bits;
};

constexpr GgufMix kGgufMixes[]{{"q3_k_s", "q3_k", 0.2},  {"q3_k_m", "q3_k", 0.55}, {"q3_k_l", "q3_k", 0.85},
                               {"q4_k_s", "q4_k", 0.15}, {"q4_k_m", "q4_k", 0.4},  {"q5_k_s", "q5_k", 0.07},
                               {"q5_k_m", "q5_k", 0.2}};

const GgufMix* gguf_mix_named(std::string_view name) {
  const GgufMix* found = std::ranges::find(kGgufMixes, name, &GgufMix::name);
  return found == std::end(kGgufMixes) ? nullptr : found;
}

std::optional<Encoding> gguf_blocks_named(std::string_view name) {
  for (const GgmlType& type : ggml_types())
    if (type.encoding.is_packed() && lower_case(type.name) == name) return type.encoding;
  return std::nullopt;
}

std::optional<Encoding> own_type_named(std::string_view name) {
  std::vector all{Encoding::rows_of(Encoding::Codes::fp8)};
  for (int bits = Encoding::kNarrowestWeights; bits <= 8; ++bits) all.push_back(Encoding::integer_weights(bits));
  for (int density = OverlapCode::kSparsest; density <= OverlapCode::kDensest; ++density)
    all.push_back(Encoding::codebook_weights(density));
  const auto found = std::ranges::find(all, name, &Encoding::code_name);
  return found == all.end() ? std::nullopt : std::optional(*found);
}

}  // namespace

WeightChoice::WeightChoice(const std::string& given, const std::string& format) {
  const std::string name = lower_case(given);
  const auto refuse = [&](const char* choices) {
    fail<UsageError>("{} has no weight type '{}'. Choose {}.", format, printable(given), choices);
  };
  if (name == "vptq" || format == "vptq") {
    if (format != "planish" && format != "vptq") refuse("--format planish or vptq");
    if (!name.empty() && name != "vptq") refuse("vptq");
    kinds = Recipe::Kinds::vptq;
    bits = 3;
    return;
  }
  for (const DType dtype : {DType::f32, DType::f16, DType::bf16})
    if (name == name_of(dtype)) encoding = Encoding::floats(dtype);
  if (encoding || name.empty()) return;

  if (const GgufMix* mix = gguf_mix_named(name); mix && format == "gguf") {
    base = gguf_blocks_named(mix->base);
    bits = mix->more_bits;
  } else if (format == "gguf") {
    encoding = gguf_blocks_named(name);
    if (!encoding)
      refuse("F16, BF16, Q8_0, Q4_0, Q4_1, Q5_0, Q5_1, Q2_K to Q6_K, IQ4_NL, IQ4_XS, or a mix such as Q4_K_M");
  } else if (format == "compressed-tensors") {
    if (name != "int4" && name != "int8" && name != "fp8") refuse("int4, int8 or fp8");
    encoding = Encoding::parse(name == "int4" ? "int4/f16:128" : name + "/f32:0");
  } else if (name == "int") {
    kinds = Recipe::Kinds::integers;
  } else {
    encoding = own_type_named(name);
    if (!format_implied_by(name).empty()) refuse("an output named *.gguf");
    if (!encoding)
      refuse("f32, f16, bf16, fp8, int2 to int8, vq1.5 to vq4 in steps of a half, or a mix of int or vptq");
  }
}

std::string format_implied_by(const std::string& weights) {
  return gguf_mix_named(lower_case(weights)) || gguf_blocks_named(lower_case(weights)) ? "gguf" : "";
}

}  // namespace planish
