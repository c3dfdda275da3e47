// Functions of single elements, norms, rope and rounding.

#include "backends/cuda/kernels.h"
#include "ops/attention.h"
#include "ops/quantization.h"

namespace planish::cuda {
namespace {

struct NamedFunction {
  std::string_view name;
  Function function;
};

// clang-format off
constexpr NamedFunction kFunctions[]{
    {"Abs", Function::abs}, {"Ceil", Function::ceil}, {"Cos", Function::cos}, {"Erf", Function::erf},
    {"Exp", Function::exp}, {"Expm1", Function::expm1}, {"Floor", Function::floor}, {"IsNaN", Function::is_nan},
    {"Log", Function::log}, {"Log1p", Function::log1p}, {"Neg", Function::neg}, {"Relu", Function::relu},
    {"Round", Function::round}, {"Sigmoid", Function::sigmoid}, {"Sign", Function::sign}, {"Sin", Function::sin},
    {"Softplus", Function::softplus}, {"Sqrt", Function::sqrt}, {"Tanh", Function::tanh}, {"Add", Function::add},
    {"Sub", Function::sub}, {"Mul", Function::mul}, {"Div", Function::div}, {"Pow", Function::pow},
    {"Max", Function::max}, {"Min", Function::min}, {"Equal", Function::equal}, {"Less", Function::less},
    {"LessOrEqual", Function::less_or_equal}, {"And", Function::bit_and}, {"Or", Function::bit_or},
    {"Xor", Function::bit_xor}, {"Cast", Function::identity}};
// clang-format on

bool maps_numbers(const Node& node) {
  const DType from = node.inputs[0]->type.dtype;
  return is_computable(from) && is_computable(node.outputs[0]->type.dtype) &&
         (is_float(from) || node.op.name() != "Pow");
}

std::unique_ptr<Kernel> make_map(const Node& node, const KernelContext&) {
  const Activation* activation = node.op.as<Activation>();
  const Function function = activation ? function_of(activation->kind())
                                       : std::ranges::find(kFunctions, node.op.name(), &NamedFunction::name)->function;
  return kernel_from(node, broadcast_shapes(node), [function](const KernelCall& call) {
    const TensorView& a = call.inputs.front();
    const TensorView& b = call.inputs.back();
    const TensorView& out = call.outputs[0];
    launch(call, MapJob{function, a.dtype, out.dtype, a.data, b.data, out.data, broadcast_indexing(out, a, b)});
  });
}

std::unique_ptr<Kernel> make_where(const Node& node, const KernelContext&) {
  return kernel_from(node, broadcast_shapes(node), [](const KernelCall& call) {
    const Views in = call.inputs;
    const TensorView& out = call.outputs[0];
    launch(call, ChooseJob{bytes_in(out.dtype), in[0].as<uint8_t>(), in[1].data, in[2].data, out.data,
                           broadcast_indexing(out, in[0], in[1], in[2])});
  });
}

std::unique_ptr<Kernel> make_positions(const Node& node, const KernelContext&) {
  return kernel_from(node, Shapes::proved, [](const KernelCall& call) {
    const TensorView& out = call.outputs[0];
    launch(call, PositionsJob{out.as<int64_t>(), out.size(), out.columns()});
  });
}

/// Kernels count the columns of a row in 32 bits.
bool has_modest_rows(const Node& node) { return node.inputs[0]->shape().back().known() <= 1 << 30; }

std::unique_ptr<Kernel> make_rope(const Node& node, const KernelContext&) {
  return kernel_from(node, Shapes::proved, [head_size = node.op.as<Rope>()->head_size](const KernelCall& call) {
    const TensorView& x = call.inputs[0];
    const int64_t turned = call.inputs[1].columns();
    launch(call, RopeJob{x.as<float>(), call.inputs[1].as<float>(), call.outputs[0].as<float>(), x.rows(),
                         static_cast<int>(x.columns()), static_cast<int>(std::max(head_size, turned)),
                         static_cast<int>(turned)});
  });
}

std::unique_ptr<Kernel> make_rows(const Node& node, const KernelContext&) {
  RowsJob steps;
  if (const auto* norm = node.op.as<RmsNorm>()) steps = {.epsilon = norm->epsilon};
  if (const auto* norm = node.op.as<LayerNorm>()) steps = {.centres = true, .epsilon = norm->epsilon};
  if (const auto* rotate = node.op.as<Rotate>()) steps = {.rotation = static_cast<int>(rotate->block)};
  return kernel_from(node, Shapes::proved, [steps](const KernelCall& call) {
    RowsJob job = steps;
    job.x = call.inputs[0].as<float>();
    job.rows = call.inputs[0].rows();
    job.width = job.stride = static_cast<int>(call.inputs[0].columns());
    if (call.inputs.size() > 1) job.gain = call.inputs[1].as<float>();
    if (call.inputs.size() > 2) job.bias = call.inputs[2].as<float>();
    job.out = call.outputs[0].data;
    launch(call, job);
  });
}

bool rotates_in_rows(const Node& node) {
  return has_modest_rows(node) && node.op.as<Rotate>()->block <= RowsJob::kMaxRotation;
}

std::unique_ptr<Kernel> make_encode(const Node& node, const KernelContext&) {
  return kernel_from(node, Shapes::proved, [encoding = node.op.as<Encode>()->encoding](const KernelCall& call) {
    const TensorView& x = call.inputs[0];
    const TensorView& scale = call.inputs[Encode::kScale];
    const TensorView& zero_point = call.inputs[Encode::kZeroPoint];
    float* out = call.outputs[0].as<float>();
    if (scale.data)
      return launch(call, EncodeGivenJob{grid_of(encoding), x.as<float>(), scale.as<float>(), zero_point.as<float>(),
                                         out, broadcast_indexing(x, scale, zero_point)});
    const int64_t group = encoding.scales[0].group;
    launch(call, EncodeJob{grid_of(encoding), !encoding.zero_points.empty(), x.as<float>(), out, x.rows(), x.columns(),
                           group ? group : x.columns()});
  });
}

}  // namespace

Function function_of(ActivationKind kind) {
  constexpr std::array kByKind{Function::identity, Function::relu, Function::silu, Function::gelu, Function::gelu_tanh};
  return kByKind[static_cast<int>(kind)];
}

CodeGrid grid_of(const Encoding& encoding) {
  if (encoding.is_plain()) return {};
  if (encoding.codes == Encoding::Codes::fp8) return {CodeGrid::Kind::fp8, Encode::kLargestFp8};
  return {encoding.is_integer() ? CodeGrid::Kind::integer : CodeGrid::Kind::natural, encoding.numbers().back()};
}

bool rounds_in_rows(const Encoding& encoding, int64_t width) {
  if (encoding.is_plain()) return true;
  const ScaleLevel& level = encoding.scales[0];
  return encoding.codes != Encoding::Codes::natural &&
         (level.count(width) == 1 || level.group == 32 || level.group == 256);
}

std::vector<KernelEntry> element_kernels() {
  std::vector<KernelEntry> entries{{Activation::kName, make_map},
                                   {Encode::kName, make_encode},
                                   {LayerNorm::kName, make_rows, has_modest_rows},
                                   {Positions::kName, make_positions},
                                   {RmsNorm::kName, make_rows, has_modest_rows},
                                   {Rope::kName, make_rope, has_modest_rows},
                                   {Rotate::kName, make_rows, rotates_in_rows},
                                   {Where::kName, make_where}};
  for (const NamedFunction& function : kFunctions) entries.push_back({function.name, make_map, maps_numbers});
  return entries;
}

}  // namespace planish::cuda
