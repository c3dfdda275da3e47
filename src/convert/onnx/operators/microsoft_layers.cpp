// ONNX Runtime's fused norms, activations and products.

#include "convert/onnx/importer.h"
#include "ops/layers.h"

namespace planish::onnx {
namespace {

Term plus_input(Term x, Call& n, size_t input) { return n.has(input) ? x + n[input] : x; }

Results translate_skip_norm(Call& n) {
  const bool centres = n.type() == "SkipLayerNormalization";
  n.lacks_inputs_from(centres ? 5 : 4);
  const Term sum = plus_input(n[0], n, centres ? 4 : 3) + n[1];
  const Term x = with_width_of(sum, n[2]);
  const auto epsilon = static_cast<float>(n.number("epsilon", 1e-12F));
  return {centres ? x.apply(LayerNorm{epsilon}, n[2], x.with(n.optional(3))) : x.apply(RmsNorm{epsilon}, n[2]),
          {},
          {},
          sum};
}

Results translate_embed_norm(Call& n) {
  n.ignore({"mask_index_type"});
  n.lacks_inputs_from(9);
  const Term ids = n.indices(0);
  Term sum = n[2].take(0, ids) + n[3].take(0, n.has(8) ? n.indices(8) : ids.size(1).count_up());
  if (n.has(1)) sum = sum + n[4].take(0, n.indices(1));
  const Term lengths = n.has(7)
                           ? n.indices(7).call("Equal", ids.integer(1)).cast(DType::i64).reduce("Add", {1}).squeeze({1})
                           : ids.integer(0).expand(ids.size(0));
  const LayerNorm norm{static_cast<float>(n.number("epsilon", 1e-12F))};
  return {sum.apply(norm, n[5], n[6]), lengths.cast(DType::i32), sum};
}

Term fused_activation(Term x, const std::string& name, const std::vector<float>& parameters) {
  const auto parameter = [&](size_t index) {
    if (index >= parameters.size()) fail("the activation {} has too few parameters", name);
    return parameters[index];
  };
  if (name.empty()) return x;
  if (name == "Relu") return activation(x, "relu");
  if (name == "Sigmoid" || name == "Tanh" || name == "Softplus") return x.call(name);
  if (name == "LeakyRelu") return (x < 0).choose(x * parameter(0), x);
  if (name == "Clip") return clamped(x, parameter(0), parameter(1));
  if (name == "HardSigmoid") return clamped(x * parameter(0) + parameter(1), 0, 1);
  if (name == "HardSwish") return x * clamped(x / 6 + 0.5, 0, 1);
  fail("planish lacks the activation {}", name);
}

Results translate_fused_conv(Call& n) {
  const Term y = plus_input(translators().at("Conv").translate(n)[0], n, 3);
  return fused_activation(y, n.text("activation"), n.numbers("activation_params"));
}

Results translate_fused_gemm(Call& n) {
  std::vector<float> parameters = n.numbers("activation_alpha");
  if (!parameters.empty()) std::ranges::copy(n.numbers("activation_beta"), std::back_inserter(parameters));
  return fused_activation(translators().at("Gemm").translate(n)[0], n.text("activation"), parameters);
}

Results translate_fused_matmul(Call& n) {
  const auto operand = [&](size_t input, const char* turns_batch, const char* turns) {
    const Term x = n.integer(turns_batch, 0) ? n[input].move_axis(0, -2) : n[input];
    return n.integer(turns, 0) && x.rank() > 1 ? x.move_axis(-1, -2) : x;
  };
  const Term y = matrix_product(operand(0, "transBatchA", "transA"), operand(1, "transBatchB", "transB"));
  return n.number("alpha", 1) == 1 ? y : y * n.number("alpha", 1);
}

}  // namespace

Term with_width_of(Term x, Term vector) {
  require(x.rank() > 0 && vector.rank() == 1, "it takes rows and a vector");
  if (x.shape().back() == vector.shape()[0]) return x;
  return x.reshape_to({x.sizes().slice(0, 0, -1), vector.size(0)});
}

std::vector<Translator> microsoft_layer_translators() {
  constexpr auto kInF32 = Translator::in_f32;
  return {
      {"SkipLayerNormalization SkipSimplifiedLayerNormalization", translate_skip_norm, kInF32},
      {"EmbedLayerNormalization", translate_embed_norm, kInF32},
      {"Gelu BiasGelu", [](Call& n) -> Results { return activation(plus_input(n[0], n, 1), "gelu"); }, kInF32},
      {"FastGelu", [](Call& n) -> Results { return activation(plus_input(n[0], n, 1), "gelu_tanh"); }, kInF32},
      {"QuickGelu",
       [](Call& n) -> Results {
         const double alpha = n.number("alpha", 1.702F);
         return alpha == 1 ? activation(n[0], "silu") : n[0] * (n[0] * alpha).call("Sigmoid");
       },
       kInF32},
      {"FusedConv", translate_fused_conv, kInF32},
      {"FusedGemm", translate_fused_gemm, kInF32},
      {"FusedMatMul", translate_fused_matmul, kInF32},
  };
}

}  // namespace planish::onnx
