#pragma once

#include <set>

#include "convert/onnx/sequence.h"
#include "convert/onnx/tensors.h"

namespace planish::onnx {

/// One ONNX node, as its translator sees it. An attribute that the translator never asks for is refused afterwards.
class Call {
 public:
  Call(Graph& graph, const NodeProto& node, Items inputs, int64_t opset, TensorReader& files)
      : opset(opset), builder{&graph}, tensors(files), node_(node), inputs_(std::move(inputs)) {}

  const int64_t opset;
  /// For constants.
  const Term builder;
  TensorReader& tensors;

  std::string_view type() const { return node_.type; }
  size_t input_count() const { return inputs_.size(); }
  size_t output_count() const { return node_.outputs.size(); }
  bool has(size_t input) const { return input < inputs_.size() && inputs_[input].tensor; }
  bool wants(size_t output) const { return output < output_count() && !node_.outputs[output].empty(); }
  /// Throws if it is absent.
  Term operator[](size_t input) const;
  Value* optional(size_t input) const { return has(input) ? inputs_[input].tensor : nullptr; }
  /// For the operators that take sequences too. Throws if the node has fewer inputs.
  const Item& item(size_t input) const;
  Term indices(size_t input) const { return (*this)[input].cast(DType::i64); }
  /// A list that later opsets pass as an input and earlier ones as an attribute. Without a value if it is neither.
  Term list(size_t input, std::string_view attribute);

  /// For operators that gain inputs from one release of ONNX Runtime to the next.
  void lacks_inputs_from(size_t first) const;
  void replace_input(size_t input, Term value) { inputs_.at(input) = value; }

  bool sets(std::string_view attribute) { return find(attribute) != nullptr; }
  /// Without a fallback, the attribute is required.
  int64_t integer(std::string_view name, std::optional<int64_t> fallback = {});
  double number(std::string_view name, double fallback);
  std::string text(std::string_view name, std::string_view fallback = {});
  Index integers(std::string_view name, const Index& fallback = {});
  std::vector<float> numbers(std::string_view name);
  std::vector<std::string_view> texts(std::string_view name);
  Tensor tensor(std::string_view name);
  Bytes subgraph(std::string_view name);
  /// Of an attribute that is a type.
  DType element_type(std::string_view name);
  /// Which of the choices the attribute is. The first is the default.
  size_t choice(std::string_view name, std::initializer_list<std::string_view> choices);
  /// For attributes that do not change the result.
  void ignore(std::initializer_list<std::string_view> names) { asked_.insert(names); }
  void require_all_asked() const;

  /// Turns f16 and bf16 inputs into f32, and returns the first input's type if it was one of those. After a first
  /// input of integers, the first of floats counts.
  std::optional<DType> widen_inputs();

 private:
  const AttributeProto* find(std::string_view name);

  const NodeProto& node_;
  Items inputs_;
  std::set<std::string_view> asked_;
};

struct Results : Terms {
  using Terms::Terms;
  Results(Term only) : Terms{only} {}
  Results(Terms all) : Terms(std::move(all)) {}
};

struct Translator {
  /// A formula of several steps rounds only once if it runs `in_f32`.
  enum Precision : uint8_t { as_given, in_f32 };

  /// Names with spaces between them.
  std::string_view operators;
  Results (*translate)(Call&);
  Precision precision = as_given;
};

// One for each file under operators/.
std::vector<Translator> arithmetic_translators();
std::vector<Translator> attention_translators();
std::vector<Translator> indexing_translators();
std::vector<Translator> layer_translators();
std::vector<Translator> product_translators();
std::vector<Translator> quantization_translators();
std::vector<Translator> recurrent_translators();
std::vector<Translator> reduction_translators();
std::vector<Translator> shape_translators();
std::vector<Translator> spatial_translators();
// These are in the domain com.microsoft.
std::vector<Translator> microsoft_attention_translators();
std::vector<Translator> microsoft_layer_translators();
std::vector<Translator> microsoft_quantization_translators();

// Formulas that several of them share.
/// NumPy's matmul, plus any bias.
Term matrix_product(Term a, Term b, Value* bias = nullptr);
Term clamped(Term x, double lowest, double highest);
Term activation(Term x, const char* function);
Term log_softmax(Term x, int64_t axis);
/// A vector, turned to lie along `axis` of `rank` axes.
Term along_axis(Term vector, int64_t axis, int64_t rank);
/// `x`, with its last axis known to be as long as the vector.
Term with_width_of(Term x, Term vector);
Term filled_like(Term x, double number);

}  // namespace planish::onnx
