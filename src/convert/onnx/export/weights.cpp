#include "base/file.h"
#include "convert/onnx/export/graph_writer.h"
#include "ir/code_packing.h"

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

Tensor integer_codes(const EncodedTensor& weight, DType dtype) {
  Tensor codes(dtype, weight.shape());
  const int bits = weight.encoding().bits;
  const int64_t width = weight.columns();
  for (int64_t row = 0; row < weight.rows(); ++row) {
    const uint32_t* words = weight.codes().values<uint32_t>().data() + row * weight.codes().shape()[1];
    int8_t* out = codes.values<int8_t>().data() + row * width;
    for (int64_t first = 0; first < width; first += 4) {
      const uint32_t quad = code_quad(words + first / kCodesPerPack * bits, bits, first % kCodesPerPack / 4);
      for (int i = 0; i < 4 && first + i < width; ++i)
        out[first + i] = static_cast<int8_t>(code_in_quad(quad, bits, i));
    }
  }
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

  std::string write(bool feeds_product) {
    const Encoding& encoding = weight_->encoding();
    if (encoding.is_integer() && encoding.bits <= 4 && model_.may_raise_opset) model_.need(DType::i4);
    const DType dtype = !encoding.is_integer()                     ? weight_->codes().dtype()
                        : encoding.bits <= 4 && model_.opset >= 21 ? DType::i4
                                                                   : DType::i8;
    model_.need(dtype);
    const auto make = [weight = weight_, arrangement = arrangement_, dtype] {
      return arranged_copy(weight->encoding().is_integer() ? integer_codes(*weight, dtype) : weight->codes(),
                           arrangement);
    };
    model_.initializers.push_back({name_, dtype, arranged_shape(weight_->shape(), arrangement_), make});
    if (encoding.is_plain()) return name_;
    if (!encoding.is_integer()) return as_f32(name_, dtype);

    if (weight_->shape().size() != 2) fail("the weight {} has integer codes and is no matrix.", name_);
    std::set<int64_t> groups;
    for (const ScaleLevel& level : encoding.scales)
      if (level.count(weight_->columns()) > 1) groups.insert(level.group);
    if (feeds_product && !encoding.scales.empty() && (groups.empty() || (groups.size() == 1 && model_.opset >= 21)))
      return dequantized(groups.empty() ? 0 : *groups.begin());
    std::string result = as_f32(name_, dtype);
    for (size_t level = 0; level < encoding.scales.size(); ++level) result = add("Mul", {result, spread_scales(level)});
    return result;
  }

 private:
  bool is_transposed() const { return arrangement_.perm == Index{1, 0}; }

  std::string add(const char* type, const Names& inputs, const Settings& settings = {}) {
    std::string name = model_.unique_name(fmt::format("{}.{}", name_, type));
    model_.decoding_nodes += node_field(type, inputs, {name}, settings);
    return name;
  }

  std::string as_f32(const std::string& name, DType dtype) {
    return dtype == DType::f32 ? name : add("Cast", {name}, cast_settings(DType::f32));
  }

  // In f32, as a vector or as a matrix that lies as the codes do.
  std::string scales(size_t level, bool as_vector) {
    const Tensor& stored = weight_->scales(level);
    const Arrangement turned{stored.shape(), is_transposed() && !as_vector ? arrangement_.perm : Index{}};
    const DType dtype = is_float(stored.dtype()) && stored.shape()[1] == 1 ? DType::f32 : stored.dtype();
    const std::string name = model_.unique_name(fmt::format("{}.scales{}", name_, level));
    model_.initializers.push_back({name, dtype,
                                   as_vector ? Index{stored.size()} : arranged_shape(stored.shape(), turned),
                                   [=] { return converted(arranged_copy(stored, turned), dtype); }});
    return as_f32(name, dtype);
  }

  std::string spread_scales(size_t level) {
    const ScaleLevel& spec = weight_->encoding().scales[level];
    if (spec.count(weight_->columns()) == 1) return scales(level, false);
    Index groups(weight_->columns());
    for (int64_t column = 0; int64_t& group : groups) group = column++ / spec.group;
    return add("Gather", {scales(level, false), model_.add_list(groups)}, {{"axis", int64_t{!is_transposed()}}});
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

std::string ModelParts::add_tensor(const std::string& wish, const Tensor& tensor) {
  return initializers
      .emplace_back(Initializer{unique_name(wish), tensor.dtype(), tensor.shape(), [=] { return tensor; }})
      .name;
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
