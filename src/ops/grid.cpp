#include "ops/grid.h"

#include <cfloat>
#include <cmath>

#include "base/strings.h"
#include "ops/quantization.h"

namespace planish {
namespace {

struct FloatType {
  std::string_view name;
  std::string_view short_name;
  NumberType type;
};
constexpr std::array<FloatType, 5> kFloatTypes{{{"float16", "f16", {16, DType::f16}},
                                                {"bfloat16", "bf16", {16, DType::bf16}},
                                                {"float8e4m3fn", "fp8", {8, DType::f8e4m3fn}},
                                                {"float8e5m2", "fp8e5m2", {8, DType::f8e5m2}},
                                                {"float4e2m1", "fp4", {4, DType::f4e2m1}}}};

float largest_of(DType dtype) { return static_cast<float>(range_of(dtype).second); }

Tensor codes_on(const Grid& grid, const Tensor& x) {
  Tensor codes(DType::f32, x.shape());
  grid.for_each_run(x.shape(), [&](int64_t first, int64_t count, int64_t entry) {
    grid.find_codes(&x.values<float>()[first], count, entry, &codes.values<float>()[first]);
  });
  return codes;
}

// The entries of a matrix as [rows, groups], repeated for each row or tap that shares them.
Tensor by_row_and_group(const Grid& grid, const std::vector<float>& entries, const Index& shape) {
  const int64_t groups = grid.block ? shape[1] / grid.block : 1;
  const int64_t blocks = grid.blocks_in_row(shape);
  Tensor spread(DType::f32, {shape[0], groups});
  for (int64_t at = 0; at < spread.size(); ++at)
    spread.values<float>()[at] = entries[(at / groups * blocks + at % blocks) % entries.size()];
  return spread;
}

Constant packed_on(const Grid& grid, const Tensor& x) {
  const Index& shape = x.shape();
  using enum Encoding::Codes;
  Encoding encoding{grid.type.floats ? fp8 : grid.is_signed() ? integer : natural, grid.type.bits};
  std::vector<Tensor> levels{by_row_and_group(grid, grid.scales, shape)};
  encoding.scales = {{DType::f32, grid.block}};
  if (grid.scale_bits) {
    for (int64_t at = 0; float& scale : levels[0].values<float>())
      scale = std::nearbyint(scale / grid.row_scales[at++ / levels[0].shape()[1]]);
    levels = {converted(levels[0], DType::u8), make_tensor(DType::f32, {shape[0], 1}, grid.row_scales)};
    encoding.scales = {{DType::u8, grid.block}, {DType::f32, 0}};
  }
  if (encoding.codes == natural) {
    levels.push_back(converted(by_row_and_group(grid, grid.zero_points, shape), DType::u8));
    encoding.zero_points = {{DType::u8, grid.block}};
  }
  const Tensor bytes = converted(codes_on(grid, x), grid.type.floats.value_or(DType::u8));
  levels.insert(levels.begin(), EncodedTensor::blank(shape, encoding).codes());
  auto matrix = std::make_shared<const EncodedTensor>(shape, encoding, std::move(levels));
  for (int64_t row = 0; row < shape[0]; ++row) matrix->write_codes(row, &bytes.values<uint8_t>()[row * shape[1]]);
  return matrix;
}

}  // namespace

NumberType NumberType::parse(std::string_view text) {
  const std::string name = lower_case(trimmed(text));
  for (const FloatType& known : kFloatTypes)
    if (name == known.name || name == known.short_name) return known.type;
  for (int bits = 2; bits <= kMostBits; ++bits)
    if (name == NumberType{bits}.text()) return {bits};
  fail<UsageError>(
      "a grid cannot be of the type '{}'. Choose int2 to int16, float16, bfloat16, float8e4m3fn, float8e5m2 or "
      "float4e2m1.",
      printable(text));
}

std::string NumberType::text() const {
  return floats ? std::string(std::ranges::find(kFloatTypes, *this, &FloatType::type)->name)
                : fmt::format("int{}", bits);
}

Value* GridConstant::add_to(Graph& graph, const std::string& name) const {
  if (whole) return graph.add_constant(name, whole);
  const auto part = [&](const char* ending, const Tensor& tensor) {
    return tensor.size() ? graph.add_constant(name.empty() ? "" : name + ending, make_plain_constant(tensor)) : nullptr;
  };
  return graph.add(decode, {part("", codes), part(".scale", scales), part(".zero_point", zero_points)});
}

std::optional<Grid> Grid::of(const EncodedTensor& matrix, int64_t period) {
  const Encoding& encoding = matrix.encoding();
  const bool is_fp8 = encoding.codes == Encoding::Codes::fp8;
  const std::vector<ScaleLevel>& levels = encoding.scales;
  if (matrix.shape().size() != 2 || levels.empty() || !encoding.offsets.empty() ||
      (!is_fp8 && !encoding.is_integer() && encoding.codes != Encoding::Codes::natural))
    return std::nullopt;
  const int64_t block = levels[0].group;
  const int64_t width = period ? period : matrix.columns();
  const bool is_lpbq = levels == std::vector<ScaleLevel>{{DType::u8, block}, {DType::f32, 0}};
  if ((levels.size() > 1 && !is_lpbq) || (block && width % block) || encoding.zero_points.size() > 1 ||
      (!encoding.zero_points.empty() && encoding.zero_points[0] != ScaleLevel{DType::u8, block}))
    return std::nullopt;

  Grid grid{.type = {encoding.bits, is_fp8 ? std::optional(DType::f8e4m3fn) : std::nullopt},
            .is_symmetric = encoding.zero_points.empty(),
            .axis = 0,
            .block = block,
            .period = period};
  const EncodedTensor whole = matrix.stored();
  const auto level = [&](size_t index) { return converted(whole.scales(index), DType::f32); };
  const Tensor scales = level(0);
  const Tensor last = level(encoding.levels().size() - 1);
  const int64_t groups = scales.shape()[1];
  const int64_t blocks = grid.blocks_in_row(matrix.shape());
  if (is_lpbq) {
    const Tensor by_row = level(1);
    grid.row_scales.assign(by_row.values<float>().begin(), by_row.values<float>().end());
    grid.scale_bits = std::max(8 - encoding.bits, 1);
  }
  for (int64_t at = 0; at < scales.size(); ++at) {
    const float scale = scales.values<float>()[at] * (is_lpbq ? grid.row_scales[at / groups] : 1);
    const float zero = !grid.is_symmetric ? last.values<float>()[at] : encoding.is_integer() ? grid.middle_code() : 0;
    if (at % groups < blocks) {
      grid.scales.push_back(scale);
      grid.zero_points.push_back(zero);
    }
    const int64_t entry = at / groups * blocks + at % blocks;
    if (!(scale > 0) || scale != grid.scales[entry] || zero != grid.zero_points[entry]) return std::nullopt;
  }
  return grid;
}

bool Grid::is_signed() const {
  return is_symmetric && !type.floats && std::ranges::count(zero_points, middle_code()) == std::ssize(zero_points);
}

std::pair<float, float> Grid::range(size_t entry) const {
  const float scale = type.has_scale() ? scales[entry] : 1;
  if (type.floats) return {-largest_of(*type.floats) * scale, largest_of(*type.floats) * scale};
  return {(lowest_code() - zero_points[entry]) * scale, (top_code() - zero_points[entry]) * scale};
}

int64_t Grid::entries(const Index& shape) const {
  if (axis >= std::ssize(shape)) fail("it has no axis {} for its channels", axis);
  if (block && (shape.size() != 2 || axis != 0))
    fail("only the weight of a product or of an ungrouped convolution has blocks");
  if (block < 0 || (block && (period ? period : shape[1]) % block))
    fail("blocks of {} do not divide its {} inputs", block, period ? period : shape[1]);
  if (scale_bits && (!block || !is_symmetric || type.floats || scale_bits < 0 || scale_bits > 7))
    fail("LPBQ takes symmetric integer blocks, and adds 1 to 7 bits");
  return (axis == kWholeTensor ? 1 : shape[axis]) * blocks_in_row(shape);
}

void Grid::fit(std::span<const float> lows, std::span<const float> highs, int64_t blocks) {
  scales.assign(type.has_scale() ? lows.size() : 0, 0);
  zero_points = scales;
  const bool starts_at_zero = may_be_unsigned && !is_strict && !scale_bits && std::ranges::min(lows) >= 0;
  for (size_t entry = 0; entry < scales.size(); ++entry) {
    const double low = std::min(lows[entry], 0.0F);
    const double high = std::max(highs[entry], 0.0F);
    const double middle = middle_code();
    const bool is_centred = is_symmetric && !starts_at_zero;
    const double step = type.floats  ? std::max(-low, high) / largest_of(*type.floats)
                        : is_centred ? std::max(high / (middle - 1), -low / (middle - lowest_code()))
                                     : (high - low) / top_code();
    scales[entry] = std::max(static_cast<float>(step), FLT_EPSILON);
    zero_points[entry] = static_cast<float>(type.floats  ? 0
                                            : is_centred ? middle
                                                         : std::nearbyint(-low / std::max<double>(step, FLT_EPSILON)));
  }
  row_scales.clear();
  for (size_t first = 0; scale_bits && first < scales.size(); first += blocks) {
    const std::span row = std::span(scales).subspan(first, blocks);
    const auto most = static_cast<float>(1 << scale_bits);
    const float unit = row_scales.emplace_back(std::ranges::max(row) / most);
    for (float& scale : row) scale = nearest_code(scale / unit, 1, most) * unit;
  }
}

void Grid::find_codes(const float* x, int64_t count, size_t entry, float* codes) const {
  const float scale = type.has_scale() ? scales[entry] : 1;
  if (type.floats) {
    const float largest = largest_of(*type.floats);
    for (int64_t i = 0; i < count; ++i) codes[i] = std::clamp(x[i] / scale, -largest, largest);
    std::vector<uint16_t> narrow(count);
    convert_elements(codes, DType::f32, narrow.data(), *type.floats, count);
    return convert_elements(narrow.data(), *type.floats, codes, DType::f32, count);
  }
  const float zero = zero_points[entry];
  const float lowest = lowest_code() - zero;
  const float highest = top_code() - zero;
  for (int64_t i = 0; i < count; ++i) codes[i] = nearest_code(x[i] / scale, lowest, highest) + zero;
}

void Grid::round(const float* x, int64_t count, size_t entry, float* y) const {
  find_codes(x, count, entry, y);
  if (!type.has_scale()) return;
  const float zero = zero_points[entry];
  const float scale = scales[entry];
  for (int64_t i = 0; i < count; ++i) y[i] = (y[i] - zero) * scale;
}

Tensor Grid::rounded(const Tensor& x) const {
  Tensor y(DType::f32, x.shape());
  for_each_run(x.shape(), [&](int64_t first, int64_t count, int64_t entry) {
    round(&x.values<float>()[first], count, entry, &y.values<float>()[first]);
  });
  return y;
}

Term Grid::encode(Term x) const {
  if (x.dtype() != DType::f32) return encode(x.cast(DType::f32)).cast(x.dtype());
  const Term scale = x.scalar(type.has_scale() ? scales.at(0) : 1);
  if (type.floats == DType::f8e4m3fn) return x.apply(Encode{Encoding::rows_of(Encoding::Codes::fp8)}, scale);
  if (type.floats) {
    const double largest = largest_of(*type.floats);
    const Term bounded =
        (type.has_scale() ? x / scale : x).call("Max", x.scalar(-largest)).call("Min", x.scalar(largest));
    const Term narrowed = bounded.cast(*type.floats).cast(DType::f32);
    return type.has_scale() ? narrowed * scale : narrowed;
  }
  if (lowest_code() > 0) return x.apply(Encode{{Encoding::Codes::integer, type.bits, {{DType::f32, 0}}}}, scale);
  return x.apply(Encode{{Encoding::Codes::natural, type.bits, {{DType::f32, 0}}}}, scale, x.scalar(zero_points[0]));
}

GridConstant Grid::stored(const Tensor& x, bool may_pack) const {
  // A larger Decode would not be folded, and so would run each time.
  constexpr int64_t kMostDecoded = 1 << 24;
  const bool is_packable = type.bits <= 8 && (!type.floats || type.floats == DType::f8e4m3fn);
  if (may_pack && is_packable && x.shape().size() == 2 && axis <= 0) return {packed_on(*this, x)};
  if (!type.has_scale() && may_pack) return {make_constant(converted(rounded(x), *type.floats))};
  if (!type.has_scale() || x.size() <= 1 || x.size() > kMostDecoded) return {make_constant(rounded(x))};
  return spelled(x);
}

GridConstant Grid::spelled(const Tensor& x, bool has_nibbles) const {
  // On x86 without VNNI, ONNX Runtime's products of unsigned and signed bytes saturate. Those of unsigned ones do not.
  const bool has_sign = is_signed() && type.bits != 8;
  using enum DType;
  const DType dtype = type.floats                     ? *type.floats
                      : type.bits > 8                 ? (has_sign ? i16 : u16)
                      : type.bits > 4 || !has_nibbles ? (has_sign ? i8 : u8)
                                                      : (has_sign ? i4 : u4);
  const auto as_codes = [&](const Tensor& naturals) {
    for (float& code : has_sign ? naturals.values<float>() : std::span<float>()) code -= middle_code();
    return converted(naturals, dtype);
  };
  const auto shaped = [&](const std::vector<float>& numbers) {
    if (block) return by_row_and_group(*this, numbers, x.shape());
    return make_tensor(f32, axis == kWholeTensor ? Index{} : Index{std::ssize(numbers)}, numbers);
  };
  return {.decode = {block ? 1 : std::max<int64_t>(axis, 0), block},
          .codes = as_codes(codes_on(*this, x)),
          .scales = shaped(scales),
          .zero_points = type.floats ? Tensor() : as_codes(shaped(zero_points))};
}

}  // namespace planish
