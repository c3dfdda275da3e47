#include "convert/gguf/blocks.h"

#include <array>
#include <cstring>
#include <map>

#include "base/error.h"
#include "base/file.h"

namespace planish {
namespace {

// Where one block goes: a byte for each code, and its entries in each level of the encoding.
struct BlockParts {
  uint8_t* codes;
  std::array<uint8_t*, 4> levels;

  void set_half(size_t level, const uint8_t* from) const { std::memcpy(levels[level], from, 2); }
  // The K types subtract what an Encoding adds.
  void set_negated_half(size_t level, const uint8_t* from) const {
    set_half(level, from);
    levels[level][1] ^= 0x80;
  }
};

// GGUF's one way of packing: `kRun` bytes hold that many fields of `kWidth` bits in their lowest bits, the next as
// many above those, and so on; then further runs follow. This puts `kCount` fields into `to`, at bit `kAt` of a byte.
template <int kCount, int kWidth, int kRun, int kAt = 0>
void spread_fields(const uint8_t* __restrict from, uint8_t* __restrict to) {
  for (int done = 0; done < kCount; from += kRun)
    for (int shift = 0; shift < 8; shift += kWidth, done += kRun)
      for (int i = 0; i < kRun; ++i)
        to[done + i] = (kAt ? to[done + i] : 0) | (from[i] >> shift & ((1 << kWidth) - 1)) << kAt;
}

template <int kBits, bool kHasOffset>
void split_legacy(const uint8_t* block, const BlockParts& to) {
  to.set_half(0, block);
  if (kHasOffset) to.set_half(1, block + 2);
  const uint8_t* codes = block + (kHasOffset ? 4 : 2);
  spread_fields<32, 4, 16>(codes + (kBits == 5 ? 4 : 0), to.codes);
  if (kBits == 5) spread_fields<32, 1, 1, 4>(codes, to.codes);
}

void split_q8_0(const uint8_t* block, const BlockParts& to) {
  to.set_half(0, block);
  std::transform(block + 2, block + 34, to.codes, [](uint8_t code) { return code ^ 0x80; });
}

void split_q2_k(const uint8_t* block, const BlockParts& to) {
  for (int i = 0; i < 16; ++i) {
    to.levels[0][i] = block[i] & 15;
    to.levels[2][i] = block[i] >> 4;
  }
  spread_fields<256, 2, 32>(block + 16, to.codes);
  to.set_half(1, block + 80);
  to.set_negated_half(3, block + 82);
}

void lower_by_32(uint8_t* scales, int count) {
  std::transform(scales, scales + count, scales, [](uint8_t scale) { return scale - 32; });
}

void split_q3_k(const uint8_t* block, const BlockParts& to) {
  spread_fields<256, 2, 32>(block + 32, to.codes);
  spread_fields<256, 1, 32, 2>(block, to.codes);
  spread_fields<16, 4, 8>(block + 96, to.levels[0]);
  spread_fields<16, 2, 4, 4>(block + 104, to.levels[0]);
  lower_by_32(to.levels[0], 16);
  to.set_half(1, block + 108);
}

template <int kBits>
void split_q4_or_q5_k(const uint8_t* block, const BlockParts& to) {
  to.set_half(1, block);
  to.set_negated_half(3, block + 2);
  // Four scales of 6 bits and four offsets take a byte each. The other eight share what is left of those, and 4 more.
  for (int i = 0; i < 4; ++i) {
    const uint8_t scale = block[4 + i];
    const uint8_t offset = block[8 + i];
    to.levels[0][i] = scale & 63;
    to.levels[2][i] = offset & 63;
    to.levels[0][4 + i] = (block[12 + i] & 15) | scale >> 6 << 4;
    to.levels[2][4 + i] = block[12 + i] >> 4 | offset >> 6 << 4;
  }
  spread_fields<256, 4, 32>(block + (kBits == 5 ? 48 : 16), to.codes);
  if (kBits == 5) spread_fields<256, 1, 32, 4>(block + 16, to.codes);
}

void split_q6_k(const uint8_t* block, const BlockParts& to) {
  spread_fields<256, 4, 64>(block, to.codes);
  spread_fields<256, 2, 32, 4>(block + 128, to.codes);
  std::memcpy(to.levels[0], block + 192, 16);
  to.set_half(1, block + 208);
}

void split_iq4_xs(const uint8_t* block, const BlockParts& to) {
  to.set_half(1, block);
  spread_fields<8, 4, 1>(block + 4, to.levels[0]);
  spread_fields<8, 2, 1, 4>(block + 2, to.levels[0]);
  lower_by_32(to.levels[0], 8);
  spread_fields<256, 4, 16>(block + 8, to.codes);
}

struct GgmlType {
  std::string_view name;
  std::string_view encoding;  // empty for a type that is refused
  int64_t block_size = 1;
  int64_t block_bytes = 0;
  void (*split)(const uint8_t* block, const BlockParts& to) = nullptr;
};

const std::map<uint32_t, GgmlType>& ggml_types() {
  static const std::map<uint32_t, GgmlType> types{
      {0, {"F32", "plain", 1, 4}},
      {1, {"F16", "f16", 1, 2}},
      {30, {"BF16", "bf16", 1, 2}},
      {2, {"Q4_0", "int4/f16:32", 32, 18, split_legacy<4, false>}},
      {3, {"Q4_1", "uint4/f16:32+f16:32", 32, 20, split_legacy<4, true>}},
      {6, {"Q5_0", "int5/f16:32", 32, 22, split_legacy<5, false>}},
      {7, {"Q5_1", "uint5/f16:32+f16:32", 32, 24, split_legacy<5, true>}},
      {8, {"Q8_0", "int8/f16:32", 32, 34, split_q8_0}},
      {10, {"Q2_K", "uint2/u8:16/f16:256+u8:16+f16:256", 256, 84, split_q2_k}},
      {11, {"Q3_K", "int3/i8:16/f16:256", 256, 110, split_q3_k}},
      {12, {"Q4_K", "uint4/u8:32/f16:256+u8:32+f16:256", 256, 144, split_q4_or_q5_k<4>}},
      {13, {"Q5_K", "uint5/u8:32/f16:256+u8:32+f16:256", 256, 176, split_q4_or_q5_k<5>}},
      {14, {"Q6_K", "int6/i8:16/f16:256", 256, 210, split_q6_k}},
      {20, {"IQ4_NL", "iq4/f16:32", 32, 18, split_legacy<4, false>}},
      {23, {"IQ4_XS", "iq4/i8:32/f16:256", 256, 136, split_iq4_xs}},
      // clang-format off
      {9, {"Q8_1"}}, {15, {"Q8_K"}}, {16, {"IQ2_XXS"}}, {17, {"IQ2_XS"}}, {18, {"IQ3_XXS"}}, {19, {"IQ1_S"}},
      {21, {"IQ3_S"}}, {22, {"IQ2_S"}}, {24, {"I8"}}, {25, {"I16"}}, {26, {"I32"}}, {27, {"I64"}}, {28, {"F64"}},
      {29, {"IQ1_M"}}, {34, {"TQ1_0"}}, {35, {"TQ2_0"}}, {39, {"MXFP4"}}, {40, {"NVFP4"}}, {41, {"Q1_0"}},
      // clang-format on
  };
  return types;
}

void split_rows(const GgmlType& type, const Tensor& bytes, std::span<const int64_t> rows, const EncodedTensor& blank) {
  const int64_t blocks = blank.columns() / type.block_size;
  BlockParts to{};
  std::array<size_t, 4> steps{};
  for (size_t level = 0; level + 1 < blank.parts().size(); ++level) {
    const Tensor& part = blank.parts()[1 + level];
    to.levels[level] = static_cast<uint8_t*>(part.data());
    steps[level] = part.shape()[1] / blocks * size_of(part.dtype());
  }
  std::vector<uint8_t> codes(blank.columns());
  for (int64_t index = 0; const int64_t row : rows) {
    const uint8_t* from = bytes.values<uint8_t>().data() + row * blocks * type.block_bytes;
    for (int64_t block = 0; block < blocks; ++block) {
      to.codes = codes.data() + block * type.block_size;
      type.split(from + block * type.block_bytes, to);
      for (size_t level = 0; level < steps.size(); ++level) to.levels[level] += steps[level];
    }
    blank.write_codes(index++, codes.data());
  }
}

}  // namespace

std::string ggml_type_name(uint32_t ggml_type) {
  const auto found = ggml_types().find(ggml_type);
  return found == ggml_types().end() ? fmt::format("type {}", ggml_type) : std::string(found->second.name);
}

uint64_t ggml_bytes(uint32_t ggml_type, const std::vector<int64_t>& shape) {
  const auto found = ggml_types().find(ggml_type);
  if (found == ggml_types().end() || found->second.encoding.empty())
    fail(
        "planish cannot read weights in {}. Use a file in F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K to Q6_K, "
        "IQ4_NL or IQ4_XS",
        ggml_type_name(ggml_type));
  const GgmlType& type = found->second;
  const int64_t count = element_count(shape);
  if (type.split && (count == 0 || shape.empty() || shape.back() % type.block_size != 0))
    fail("the rows of a tensor of shape {} are no whole blocks of {}, which hold {} weights", shape_text(shape),
         type.name, type.block_size);
  return count / type.block_size * type.block_bytes;
}

Constant constant_from_ggml(uint32_t ggml_type, const std::vector<int64_t>& shape, const Tensor& bytes) {
  if (const uint64_t needed = ggml_bytes(ggml_type, shape); bytes.bytes() != needed)
    fail("a tensor of shape {} in {} takes {} bytes, not {}", shape_text(shape), ggml_type_name(ggml_type), needed,
         bytes.bytes());
  const GgmlType& type = ggml_types().at(ggml_type);
  const Encoding encoding = Encoding::parse(type.encoding);
  if (type.split) {
    const auto fill = [&type, bytes](std::span<const int64_t> rows, const EncodedTensor& blank) {
      split_rows(type, bytes, rows, blank);
    };
    return EncodedTensor::deferred(shape, encoding, fill, {bytes});
  }
  const bool is_aligned = reinterpret_cast<uintptr_t>(bytes.data()) % type.block_bytes == 0;
  // A vector that stayed mapped would keep megabytes of the matrices around it resident.
  const bool stays_mapped = is_aligned && shape.size() > 1;
  const Tensor aligned = stays_mapped ? bytes : TensorView(bytes).copy();
  if (!stays_mapped) release_mapped(bytes.data(), bytes.bytes());
  return make_constant({encoding.float_type(), shape, aligned.data(), std::make_shared<Tensor>(aligned)});
}

}  // namespace planish
