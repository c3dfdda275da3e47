#include "base/file.h"
#include "convert/onnx/export/graph_writer.h"

namespace planish::onnx {
namespace {

Index arranged_shape(const Index& shape, const Arrangement& arrangement) {
  if (arrangement.perm.empty()) return shape;
  Index result;
  for (const int64_t axis : arrangement.perm) result.push_back(arrangement.shape[axis]);
  return result;
}

Tensor arranged_copy(const Tensor& tensor, const Arrangement& arrangement) {
  if (arrangement.perm.empty()) return tensor;
  Tensor result(tensor.dtype(), arranged_shape({}, arrangement));
  copy_strided(TensorView(tensor), 0, arranged_shape({}, {strides_of(arrangement.shape), arrangement.perm}),
               TensorView(result));
  release_mapped(tensor.data(), tensor.bytes());
  return result;
}

// One number in each byte, as `dtype`.
Tensor unpacked_codes(const EncodedTensor& weight, DType dtype) {
  const EncodedTensor whole = weight.stored();
  Tensor codes(dtype, weight.shape());
  const std::span<uint8_t> bytes = codes.values<uint8_t>();
  for (int64_t row = 0; row < weight.rows(); ++row) whole.read_codes(row, bytes.data() + row * weight.columns());
  if (const std::span<const float> numbers = weight.encoding().numbers(); !is_float(dtype))
    for (uint8_t& byte : bytes) byte = static_cast<int>(numbers[byte]);
  weight.release();
  return codes;
}

class WeightWriter {
 public:
  WeightWriter(ModelParts& model, const Value& value, Arrangement arrangement)
      : model_(model),
        weight_(value.constant),
        name_(model.unique_name(value.name)),
        arrangement_(std::move(arrangement)) {}

  std::string write_codes() {
    const DType dtype = code_type();
    model_.need(dtype);
    const auto make = [weight = weight_, arrangement = arrangement_, dtype] {
      return arranged_copy(weight->encoding().is_packed() ? unpacked_codes(*weight, dtype) : weight->codes(),
                           arrangement);
    };
    model_.initializers.push_back({name_, dtype, arranged_shape(weight_->shape(), arrangement_), make});
    return name_;
  }

  std::string write(bool feeds_product) {
    const Encoding& encoding = weight_->encoding();
    const Index shape = weight_->shape();
    if (encoding.is_vptq()) fail("the weight {} is in VPTQ, which ONNX lacks. Start from the float model.", name_);
    if (encoding.is_packed() && shape.size() != 2) {
      if (!arrangement_.perm.empty()) fail("the weight {} has packed codes and is no matrix.", name_);
      weight_ = weight_->reshaped({weight_->rows(), weight_->columns()});
      return add("Reshape", {write(false), model_.add_list(shape)});
    }
    const DType dtype = code_type();
    write_codes();
    if (encoding.is_plain()) return name_;

    std::set<int64_t> groups;
    for (const ScaleLevel& level : encoding.scales)
      if (level.count(weight_->columns()) > 1) groups.insert(level.group);
    if (feeds_product && is_dequantized_linearly(encoding) &&
        (groups.empty() || (groups.size() == 1 && model_.opset >= 21)))
      return dequantized(groups.empty() ? 0 : *groups.begin());
    std::string result = as_f32(name_, dtype);
    const size_t scales = encoding.scales.size();
    const size_t offsets = scales + encoding.zero_points.size();
    if (!encoding.zero_points.empty()) result = add("Sub", {result, spread_product(scales, offsets)});
    for (size_t level = 0; level < scales; ++level) result = add("Mul", {result, spread_scales(level)});
    if (!encoding.offsets.empty()) result = add("Add", {result, spread_product(offsets, encoding.levels().size())});
    return result;
  }

 private:
  DType code_type() const {
    const Encoding& encoding = weight_->encoding();
    if (!encoding.is_packed()) return weight_->codes().dtype();
    if (encoding.codes == Encoding::Codes::fp8) return DType::f8e4m3fn;
    if (encoding.codes == Encoding::Codes::iq4 || encoding.is_overlap()) return DType::i8;
    if (encoding.bits <= 4 && model_.may_raise_opset) model_.need(DType::i4);
    const bool takes_nibbles = encoding.bits <= 4 && model_.opset >= 21;
    if (encoding.is_integer()) return takes_nibbles ? DType::i4 : DType::i8;
    return takes_nibbles ? DType::u4 : DType::u8;
  }

  bool is_transposed() const { return arrangement_.perm == Index{1, 0}; }

  std::string add(const char* type, const Names& inputs, const Settings& settings = {}) {
    std::string name = model_.unique_name(fmt::format("{}.{}", name_, type));
    model_.decoding_nodes += node_field(type, inputs, {name}, settings);
    return name;
  }

  std::string as_f32(const std::string& name, DType dtype) {
    return dtype == DType::f32 ? name : add("Cast", {name}, cast_settings(DType::f32));
  }

  // Any of the levels in f32, as a vector or as a matrix that lies as the codes do.
  std::string scales(size_t level, bool as_vector) {
    const Tensor& stored = weight_->scales(level);  // for its shape: a deferred one has no data
    const Arrangement turned{stored.shape(), is_transposed() && !as_vector ? arrangement_.perm : Index{}};
    const DType dtype = is_float(stored.dtype()) && stored.shape()[1] == 1 ? DType::f32 : stored.dtype();
    const std::string name = model_.unique_name(fmt::format("{}.scales{}", name_, level));
    model_.initializers.push_back(
        {name, dtype, as_vector ? Index{stored.size()} : arranged_shape(stored.shape(), turned),
         [=, weight = weight_] { return converted(arranged_copy(weight->stored().scales(level), turned), dtype); }});
    return as_f32(name, dtype);
  }

  std::string spread_scales(size_t level) {
    const ScaleLevel spec = weight_->encoding().levels()[level];
    if (spec.count(weight_->columns()) == 1) return scales(level, false);
    Index groups(weight_->columns());
    for (int64_t column = 0; int64_t& group : groups) group = column++ / spec.group;
    return add("Gather", {scales(level, false), model_.add_list(groups)}, {{"axis", int64_t{!is_transposed()}}});
  }

  std::string spread_product(size_t first, size_t end) {
    std::string product = spread_scales(first);
    while (++first < end) product = add("Mul", {product, spread_scales(first)});
    return product;
  }

  std::string dequantized(int64_t block) {
    std::string product = scales(0, block == 0);
    for (size_t level = 1; level < weight_->encoding().scales.size(); ++level)
      product = add("Mul", {product, scales(level, block == 0)});
    if (block == 0) return add("DequantizeLinear", {name_, product}, {{"axis", int64_t{is_transposed()}}});
    return add("DequantizeLinear", {name_, product}, {{"axis", int64_t{!is_transposed()}}, {"block_size", block}});
  }

  ModelParts& model_;
  Constant weight_;
  std::string name_;
  Arrangement arrangement_;
};

}  // namespace

std::string ModelParts::add_initializer(Initializer initializer) {
  initializer.name = unique_name(initializer.name);
  return initializers.emplace_back(std::move(initializer)).name;
}

std::string ModelParts::add_codes(const Value& value, const Arrangement& arrangement) {
  return WeightWriter(*this, value, arrangement).write_codes();
}

std::string ModelParts::add_tensor(const std::string& wish, const Tensor& tensor) {
  return add_initializer({wish, tensor.dtype(), tensor.shape(), [=] { return tensor; }});
}

std::string ModelParts::add_literal(const Tensor& tensor) {
  std::string& name =
      literals[{tensor.dtype(), tensor.shape(), {static_cast<const char*>(tensor.data()), tensor.bytes()}}];
  if (name.empty()) name = add_tensor("", tensor);
  return name;
}

std::string ModelParts::add_list(const Index& integers) {
  return add_literal(make_tensor(DType::i64, {std::ssize(integers)}, integers));
}

std::string ModelParts::add_constant(const Value& value, const Arrangement& arrangement, bool feeds_product) {
  constexpr int64_t kMaxLiteralElements = 1 << 20;
  need(value.type.dtype);
  if (value.name.empty() && value.type.encoding.is_plain() && arrangement.perm.empty() &&
      value.constant->size() <= kMaxLiteralElements)
    return add_literal(value.constant->codes());
  Index key = arrangement.perm;
  key.insert(key.end(), arrangement.shape.begin(), arrangement.shape.end());
  std::string& name = constants[{value.constant, key}];
  if (name.empty()) name = WeightWriter(*this, value, arrangement).write(feeds_product);
  return name;
}

}  // namespace planish::onnx
