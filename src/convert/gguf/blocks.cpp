#include "convert/gguf/blocks.h"

#include <map>

#include "base/error.h"
#include "base/file.h"
#include "convert/gguf/block_layouts.h"

namespace planish {
namespace {

const GgmlType* numbered_ggml_type(uint32_t number) {
  const auto found = std::ranges::find(ggml_types(), number, &GgmlType::number);
  return found == ggml_types().end() ? nullptr : &*found;
}

// Goes through the blocks of a tensor, whose codes pass through one row.
class BlockCursor {
 public:
  BlockCursor(const GgmlType& type, const EncodedTensor& tensor)
      : type_(type), blocks_(tensor.columns() / type.block_size), codes_(tensor.columns()) {
    for (size_t level = 0; level + 1 < tensor.parts().size(); ++level) {
      const Tensor& part = tensor.scales(level);
      parts_.levels[level] = static_cast<uint8_t*>(part.data());
      steps_[level] = part.shape()[1] / blocks_ * size_of(part.dtype());
    }
  }

  uint8_t* codes() { return codes_.data(); }

  /// Between the tensor's next row and that row of `bytes`.
  void copy_row(const Tensor& bytes, int64_t row, auto copy) {
    uint8_t* first = bytes.values<uint8_t>().data() + row * blocks_ * type_.block_bytes;
    for (int64_t block = 0; block < blocks_; ++block) {
      parts_.codes = codes() + block * type_.block_size;
      copy(first + block * type_.block_bytes, parts_);
      for (size_t level = 0; level < steps_.size(); ++level) parts_.levels[level] += steps_[level];
    }
  }

 private:
  const GgmlType& type_;
  int64_t blocks_;
  std::vector<uint8_t> codes_;
  BlockParts parts_{};
  std::array<size_t, 4> steps_{};
};

void require_narrow_scales(const GgmlType& type, const EncodedTensor& tensor) {
  const auto fit = [&](auto scales) {
    return std::ranges::all_of(scales,
                               [&](int scale) { return scale >= type.least_scale && scale <= type.most_scale; });
  };
  for (const Tensor& level : std::span(tensor.parts()).subspan(1))
    if (level.dtype() != DType::f16 &&
        !(level.dtype() == DType::i8 ? fit(level.values<int8_t>()) : fit(level.values<uint8_t>())))
      fail("a scale lies outside the {} to {} that {} holds", type.least_scale, type.most_scale, type.name);
}

}  // namespace

const std::vector<GgmlType>& ggml_types() {
  static const std::vector<GgmlType> types{
      {10, "Q2_K", Encoding::parse("uint2/u8:16/f16:256+u8:16+f16:256"), 256, 84, 10, 0, 15},
      {11, "Q3_K", Encoding::parse("int3/i8:16/f16:256"), 256, 110, 12, -32, 31},
      {23, "IQ4_XS", Encoding::parse("iq4/i8:32/f16:256"), 256, 136, 30, -32, 31},
      {12, "Q4_K", Encoding::parse("uint4/u8:32/f16:256+u8:32+f16:256"), 256, 144, 15, 0, 63},
      {20, "IQ4_NL", Encoding::parse("iq4/f16:32"), 32, 18, 25},
      {2, "Q4_0", Encoding::parse("int4/f16:32"), 32, 18, 2},
      {3, "Q4_1", Encoding::parse("uint4/f16:32+f16:32"), 32, 20, 3},
      {13, "Q5_K", Encoding::parse("uint5/u8:32/f16:256+u8:32+f16:256"), 256, 176, 17, 0, 63},
      {6, "Q5_0", Encoding::parse("int5/f16:32"), 32, 22, 8},
      {7, "Q5_1", Encoding::parse("uint5/f16:32+f16:32"), 32, 24, 9},
      {14, "Q6_K", Encoding::parse("int6/i8:16/f16:256"), 256, 210, 18, -128, 127},
      {8, "Q8_0", Encoding::parse("int8/f16:32"), 32, 34, 7},
      {1, "F16", Encoding::floats(DType::f16), 1, 2, 1},
      {30, "BF16", Encoding::floats(DType::bf16), 1, 2, 32},
      {0, "F32", Encoding::floats(DType::f32), 1, 4, 0},
  };
  return types;
}

const GgmlType* find_ggml_type(const Encoding& encoding) {
  const auto found = std::ranges::find(ggml_types(), encoding, &GgmlType::encoding);
  return found == ggml_types().end() ? nullptr : &*found;
}

std::string ggml_type_name(uint32_t ggml_type) {
  static const std::map<uint32_t, std::string> refused{
      {9, "Q8_1"},   {15, "Q8_K"},  {16, "IQ2_XXS"}, {17, "IQ2_XS"}, {18, "IQ3_XXS"}, {19, "IQ1_S"}, {21, "IQ3_S"},
      {22, "IQ2_S"}, {24, "I8"},    {25, "I16"},     {26, "I32"},    {27, "I64"},     {28, "F64"},   {29, "IQ1_M"},
      {34, "TQ1_0"}, {35, "TQ2_0"}, {39, "MXFP4"},   {40, "NVFP4"},  {41, "Q1_0"}};
  if (const GgmlType* type = numbered_ggml_type(ggml_type)) return std::string(type->name);
  return refused.contains(ggml_type) ? refused.at(ggml_type) : fmt::format("type {}", ggml_type);
}

uint64_t ggml_bytes(uint32_t ggml_type, const std::vector<int64_t>& shape) {
  const GgmlType* type = numbered_ggml_type(ggml_type);
  if (!type)
    fail(
        "planish cannot read weights in {}. Use a file in F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q2_K to Q6_K, "
        "IQ4_NL or IQ4_XS",
        ggml_type_name(ggml_type));
  const int64_t count = element_count(shape);
  if (type->encoding.is_packed() && (count == 0 || shape.empty() || shape.back() % type->block_size != 0))
    fail("the rows of a tensor of shape {} are no whole blocks of {}, which hold {} weights", shape_text(shape),
         type->name, type->block_size);
  return count / type->block_size * type->block_bytes;
}

Constant constant_from_ggml(uint32_t ggml_type, const std::vector<int64_t>& shape, const Tensor& bytes) {
  if (const uint64_t needed = ggml_bytes(ggml_type, shape); bytes.bytes() != needed)
    fail("a tensor of shape {} in {} takes {} bytes, not {}", shape_text(shape), ggml_type_name(ggml_type), needed,
         bytes.bytes());
  const GgmlType& type = *numbered_ggml_type(ggml_type);
  const Encoding& encoding = type.encoding;
  if (encoding.is_packed()) {
    const auto fill = [&type, bytes, split = block_layout(ggml_type).split](std::span<const int64_t> rows,
                                                                            const EncodedTensor& blank) {
      BlockCursor cursor(type, blank);
      for (int64_t index = 0; const int64_t row : rows) {
        cursor.copy_row(bytes, row, split);
        blank.write_codes(index++, cursor.codes());
      }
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

Tensor ggml_from_constant(const EncodedTensor& tensor) {
  const GgmlType* type = find_ggml_type(tensor.encoding());
  PLANISH_CHECK(type && tensor.dtype() == DType::f32);
  const auto size = static_cast<int64_t>(ggml_bytes(type->number, tensor.shape()));
  if (!type->encoding.is_packed())
    return {DType::u8, {size}, tensor.codes().data(), std::make_shared<Tensor>(tensor.codes())};
  require_narrow_scales(*type, tensor);
  Tensor bytes(DType::u8, {size});
  BlockCursor cursor(*type, tensor);
  const auto join = block_layout(type->number).join;
  for (int64_t row = 0; row < tensor.rows(); ++row) {
    tensor.read_codes(row, cursor.codes());
    cursor.copy_row(bytes, row, join);
  }
  return bytes;
}

}  // namespace planish
