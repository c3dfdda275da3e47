#include "backends/cuda/cuda_backend.h"

#include <fmt/ranges.h>

#include "backends/cuda/kernels.h"
#include "backends/cuda/open_gpu.h"
#include "base/progress.h"
#include "base/units.h"
#include "compiler/fused_linear.h"
#include "compiler/weights.h"
#include "ir/rewrite.h"
#include "ops/builder.h"

namespace planish {
namespace {

const cuda::KernelEntry* entry_for(const Node& node) {
  static const std::map<std::string_view, cuda::KernelEntry> entries = [] {
    std::map<std::string_view, cuda::KernelEntry> all;
    for (const auto& list :
         {cuda::attention_kernels(), cuda::element_kernels(), cuda::exchange_kernels(), cuda::linear_kernels(),
          cuda::movement_kernels(), cuda::product_kernels(), cuda::reduction_kernels(), cuda::resize_kernels(),
          cuda::routing_kernels(), cuda::window_kernels()})
      for (const cuda::KernelEntry& entry : list) all.emplace(entry.op, entry);
    return all;
  }();
  const auto found = entries.find(node.op.name());
  return found == entries.end() ? nullptr : &found->second;
}

bool is_within_rank(const Value* value) { return !value || value->type.rank() <= cuda::kMaxAxes; }

Values widen_for_card(Graph& graph, const Node& node, const cuda::GpuFacts& gpu) {
  const bool is_bf16 = !node.inputs.empty() && node.inputs[0] && node.inputs[0]->type.dtype == DType::bf16;
  const bool lacks_type = node.op.as<Reduce>() || node.op.as<Softmax>() || node.op.as<Pool>() ||
                          node.op.as<ConvTranspose>() ||
                          (is_bf16 && (node.op.as<Conv>() || (node.op.as<MatMul>() && !gpu.has_bf16())));
  return lacks_type ? computed_in_f32(graph, node) : Values{};
}

// cuDNN takes no encoded matrix, so that multiplies patches.
Values place_convolution(Graph& graph, const Node& node, const cuda::Admission& admission, cuda::Gpu& gpu) {
  const Conv* conv = node.op.as<Conv>();
  if (!conv || !cuda::suits_cudnn(node)) return {};
  const Value& weight = *node.inputs[1];
  if (weight.constant && !admission.products.contains(weight.constant.get())) return {};
  const Term x{&graph, node.inputs[0]};
  if (weight.type.rank() == 2)
    return {x.apply(Patches{conv->window})
                .apply(Linear{}, x.with(node.inputs[1]), x.with(node.inputs[2]))
                .move_axis(-1, 1)
                .value};
  if (!gpu.convolution_obstacle().empty()) return {};
  Values operands = node.inputs;
  if (weight.constant && !weight.type.encoding.is_plain())
    operands[1] = graph.add_constant(weight.name, make_constant(weight.constant->decoded()));
  return graph.add_node(cuda::DeviceConv{*conv}, operands);
}

// A weight that arrives as the graph runs is read where it lies, so the input takes its type.
Values multiply_given_weight(Graph& graph, const Node& node, const cuda::GpuFacts& gpu) {
  if (!node.op.as<Linear>() || node.inputs[1]->constant) return {};
  const Term x{&graph, node.inputs[0]};
  Term weight = x.with(node.inputs[1]);
  if (weight.dtype() == DType::i8 || (weight.dtype() == DType::bf16 && !gpu.has_bf16()))
    weight = weight.cast(DType::f32);
  const Term product = x.cast(weight.dtype()).apply(cuda::RowProduct{}, weight);
  return {(node.inputs[2] ? product + x.with(node.inputs[2]) : product).value};
}

// Siblings read one copy of their input, so their floats must be of one type, and of 16 bits beside packed codes.
bool runs_on_card(const FusedLinear& op, const Values& operands) {
  std::set<DType> floats;
  bool has_codes = false;
  for (size_t index = FusedLinear::kFirstWeight; index < operands.size(); index += 2) {
    const Encoding& encoding = operands[index]->type.encoding;
    has_codes |= encoding.is_packed();
    if (!encoding.is_packed()) floats.insert(encoding.float_type());
  }
  return floats.size() <= 1 && !(has_codes && floats.contains(DType::f32)) && !operands[FusedLinear::kKeptRows] &&
         !operands[FusedLinear::kEncodeZeroPoint] && op.rotation_block <= cuda::RowsJob::kMaxRotation &&
         cuda::rounds_in_rows(op.input_encoding, *operands[FusedLinear::kInput]->shape().back().known());
}

}  // namespace

CudaBackend::CudaBackend(Backend& host, ThreadPool& threads, const CudaSettings& settings)
    : host_(host),
      settings_(settings),
      gpu_(cuda::open_gpu()),
      weights_(gpu_, threads),
      share_(gpu_, weights_, settings.memory) {}

void CudaBackend::fuse(Graph& graph) const {
  const cuda::Admission& admission = admission_.emplace(graph, gpu_, weights_, share_.room(), settings_.context);
  share_.promise_state(admission.bytes_of_state);
  if (admission.bytes_refused && !std::exchange(has_refused_weights_, true))
    warn(fmt::format("{} of {} of weights fit {}; the later layers run on the cpu",
                     bytes_text(admission.bytes_admitted),
                     bytes_text(admission.bytes_admitted + admission.bytes_refused),
                     settings_.memory ? "in --device-memory" : "on " + gpu().name));
  rewrite_nodes(graph, [&](const Node& node) -> Values {
    if (cuda::is_table_lookup(node) && admission.tables.contains(node.inputs[0]->constant.get()))
      return graph.add_node(cuda::DeviceTable{}, node.inputs);
    if (Values widened = widen_for_card(graph, node, gpu()); !widened.empty()) return widened;
    return place_convolution(graph, node, admission, gpu_);
  });
  const auto holds = [&](const Value& weight) { return admission.products.contains(weight.constant.get()); };
  fuse_linears(graph, {name(), holds, runs_on_card});
  rewrite_nodes(graph, [&](const Node& node) { return multiply_given_weight(graph, node, gpu()); });
  host_.fuse_weighted(graph);
}

bool CudaBackend::supports(const Node& node) const {
  const cuda::KernelEntry* entry = entry_for(node);
  if (!entry || (entry->accepts && !entry->accepts(node))) return false;
  if (node.op.as<FusedLinear>() || node.op.as<cuda::DeviceTable>()) return true;
  return takes_plain(node) && std::ranges::all_of(node.inputs, is_within_rank) &&
         std::ranges::all_of(node.outputs, is_within_rank);
}

std::unique_ptr<Kernel> CudaBackend::make_kernel(const Node& node) {
  // sm_86 and sm_89 have GDDR; the cards around them have HBM.
  const bool has_fast_memory = gpu().capability == 80 || gpu().capability >= 90;
  return entry_for(node)->make(node, {gpu(), weights_, settings_.one_row_uses_tensor_cores.value_or(has_fast_memory)});
}

bool CudaBackend::has_room_for_constants(const Node& node) const {
  if (node.op.as<cuda::DeviceConv>() || !(host_.supports(node) || node.op.has_reference())) return true;
  for (size_t operand = 0; operand < node.inputs.size(); ++operand) {
    const Value* input = node.inputs[operand];
    if (!input || !input->constant || reads_on_host(node, operand) || admission_->admit_other(input->constant))
      continue;
    warn_once(fmt::format("{} runs on the cpu wherever its constants do not fit the GPU", node.op.name()));
    return false;
  }
  return true;
}

// Once the card's last weights are used and the host has more, the host does the rest, so values cross only once.
std::unordered_set<const Node*> CudaBackend::nodes_to_run(const Graph& graph) const {
  std::unordered_set<const Node*> nodes;
  std::vector<const Node*> after_last_product;
  bool host_has_more = false;
  for (const Node& node : graph.nodes()) {
    const bool is_supported = supports(node) && has_room_for_constants(node);
    if (is_supported) nodes.insert(&node);
    if (!node.op.traits().is_product) {
      after_last_product.push_back(&node);
      continue;
    }
    host_has_more = !is_supported;
    if (is_supported) after_last_product.clear();
  }
  for (const Node* node : after_last_product)
    if (host_has_more && host_.supports(*node)) nodes.erase(node);
  return nodes;
}

bool CudaBackend::reads_on_host(const Node& node, size_t operand) const {
  const auto rule = entry_for(node)->reads_on_host;
  return rule && rule(operand);
}

std::shared_ptr<const std::byte> CudaBackend::resident(const Constant& constant) {
  return weights_.get(constant, cuda::DeviceWeights::Form::stored);
}

void CudaBackend::announce(const std::unordered_set<const Node*>& left_to_host) {
  std::set<std::string_view> names;
  bool convolves = false;
  for (const Node* node : left_to_host) {
    const bool is_known = has_refused_weights_ && (node->op.traits().is_product || cuda::is_table_lookup(*node));
    if (is_known || supports(*node)) continue;
    const bool is_linear = node->op.as<FusedLinear>();
    names.insert(is_linear ? Linear::kName : node->op.name());
    convolves |= node->op.traits().is_product && !is_linear;
  }
  if (names.empty()) return;
  warn_once(fmt::format("these operators run on the cpu: {}. --profile shows their cost.", fmt::join(names, ", ")));
  if (convolves && !gpu_.convolution_obstacle().empty())
    warn_once("convolutions need cuDNN 9 to run on the GPU: " + gpu_.convolution_obstacle());
}

void CudaBackend::warn_once(const std::string& message) const {
  if (warned_.insert(message).second) warn(message);
}

Peaks CudaBackend::measure_peaks(ThreadPool&) const {
  constexpr int kCopies = 8;
  const size_t bytes = std::min<uint64_t>(gpu_.free_memory() / 16, 256 << 20);
  const std::unique_ptr<Queue> queue = gpu_.make_queue();
  const std::shared_ptr<std::byte> memory = queue->allocate(2 * bytes, Queue::Memory::device);
  queue->clear(memory.get(), 2 * bytes);
  queue->finish();
  const Stopwatch watch;
  for (int round = 0; round < kCopies; ++round) queue->copy(Stream::compute, memory.get() + bytes, memory.get(), bytes);
  queue->finish();
  return {.bytes_per_s = 2.0 * kCopies * static_cast<double>(bytes) / watch.seconds()};
}

}  // namespace planish
