#include "api/engine.h"
#include "base/json.h"
#include "compiler/compile.h"
#include "models/quantized/quantized.h"
#include "models/quantized/quantized_module.h"
#include "ops/builder.h"
#include "ops/layers.h"
#include "planish/vptq.h"
#include "runtime/inputs.h"

namespace planish {
namespace {

Bundle vptq_layer_bundle(const std::string& settings, const std::map<std::string, Tensor>& tensors) {
  constexpr const char* kName = "the VPTQ layer";
  std::map<std::string, Tensor> copies;
  for (const auto& [name, tensor] : tensors) copies.emplace("layer." + name, TensorView(tensor).copy());
  Checkpoint checkpoint(copies, kName);
  std::vector<QuantizedModule> modules = QuantizedModule::all_with(checkpoint, "indices");
  if (modules.size() != 1) fail("{} needs one tensor named indices. Give the state_dict() of a VQuantLinear.", kName);
  const Constant weight = take_vptq_weight(modules[0], Config::of(parse_json(settings, kName), kName));

  Bundle bundle{.name = kName};
  Graph& graph = bundle.graph;
  const Term x{&graph, graph.add_input("x", {DType::f32, {Dim::symbol("rows"), weight->columns()}})};
  const Term bias = modules[0].has("bias")
                        ? x.constant(converted(modules[0].take_scales("bias", {weight->rows()}), DType::f32))
                        : Term{};
  graph.add_output("y", x.apply(Linear{}, x.with(graph.add_constant("weight", weight)), bias).value);
  return bundle;
}

}  // namespace

struct VptqLayer::State {
  State(Bundle bundle, const RuntimeOptions& options)
      : threads(options.threads),
        engine(std::move(bundle), threads, options, 0),
        product(compile(engine.bundle().graph.clone(), engine.backend()), threads) {}

  ThreadPool threads;
  Engine engine;
  Executor product;
};

VptqLayer::VptqLayer(const std::string& settings, const std::map<std::string, Tensor>& tensors,
                     const RuntimeOptions& options) {
  Engine::refuse_simulator(options.backend, "run a single layer");
  Engine::check_backend(options);
  if (ort::provider_of(options.backend))
    fail<UsageError>("{} has no kernels for VPTQ. Use cpu or cuda.", options.backend);
  state_ = std::make_unique<State>(vptq_layer_bundle(settings, tensors), options);
}

VptqLayer::VptqLayer(VptqLayer&&) noexcept = default;
VptqLayer& VptqLayer::operator=(VptqLayer&&) noexcept = default;
VptqLayer::~VptqLayer() = default;

Tensor VptqLayer::multiply(const Tensor& x) {
  const Tensor input = as_input_type(x, DType::f32, "x");
  return state_->product.run(std::array{TensorView(input)})[0].copy();
}

Tensor VptqLayer::expand() {
  const Constant& weight = state_->engine.bundle().graph.outputs()[0].value->producer->inputs[1]->constant;
  Graph graph;
  const Term rows{&graph, graph.add_input("rows", {DType::i64, {weight->rows()}})};
  graph.add_output("weight", rows.with(graph.add_constant("table", weight)).take(0, rows).value);
  const Tensor all = make_tensor(DType::i64, {weight->rows()}, axes_between(0, weight->rows()));
  return run_once(std::move(graph), {all}, state_->engine.backend(), state_->threads)[0];
}

}  // namespace planish
