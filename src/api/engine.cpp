#include "api/engine.h"

#include "api/other_runtime.h"
#include "backends/cuda/open_gpu.h"
#include "base/plain_text.h"
#include "base/progress.h"
#include "base/system.h"
#include "base/units.h"
#include "compiler/compile.h"
#include "compiler/padding.h"
#include "convert/onnx/export/export.h"
#include "ops/attention.h"
#include "ops/experts.h"
#include "runtime/paged_decoder.h"

namespace planish {
namespace {

// What a further token adds to a step of decoding. It shares the reading of the weights, unless it has its own experts.
double row_cost_of(const Graph& model) {
  const auto routes = [](const Node& node) { return node.op.as<Dispatch>() != nullptr; };
  return std::ranges::any_of(model.nodes(), routes) ? 0.7 : 0.35;
}

// `auto` stays on the CPU until the CUDA back end has been proved on a GPU.
std::string backend_for(const Bundle& bundle, const RuntimeOptions& options) {
  if (!bundle.onnx.is_engine) return options.backend == "auto" ? "cpu" : options.backend;
  if (options.backend != "auto" && options.backend != "trt")
    fail("{} is a TensorRT engine, which runs only with --backend trt.", bundle.name);
  ort::require_provider(ort::Provider::tensorrt);
  if (!options.trust_remote_code)
    fail("{} is a TensorRT engine, which holds compiled code. If you built or trust it, pass --trust-remote-code.",
         bundle.name);
  return "trt";
}

bool uses_gpu(const RuntimeOptions& options) {
  return (options.backend == "pim" ? options.pim.host : options.backend) == "cuda";
}

}  // namespace

Bundle load_to_run(const std::string& model, const RuntimeOptions& options, Purpose purpose) {
  return load_bundle(model, ort::provider_of(options.backend) ? Contents::interface : Contents::everything, options,
                     purpose);
}

Engine::Engine(Bundle bundle, ThreadPool& threads, const RuntimeOptions& options, int64_t context)
    : bundle_(std::move(bundle)),
      threads_(threads),
      backend_name_(backend_for(bundle_, options)),
      past_(bundle_.facts.context > 0 ? PastInterface::of(bundle_.graph) : std::nullopt),
      cpu_(threads) {
  if (const std::optional<ort::Provider> provider = ort::provider_of(backend_name_)) {
    other_runtime_ = {*provider, threads.size()};
    bundle_.facts.context = context_with_past(bundle_);
  }
  if (backend_name_ == "pim")
    pim_.emplace(cpu_, PimBackend::checked_device(options.pim), options.pim.offload)
        .require_room(bundle_.graph, bundle_.name);
  if (!uses_gpu(options)) return;
  CudaSettings settings{options.device_memory};
  settings.context = context ? context : std::min(settings.context, bundle_.facts.context);
  cuda_.emplace(pim_ ? static_cast<Backend&>(*pim_) : cpu_, threads, settings);
}

void Engine::check_backend_name(const std::string& name) {
  if (!std::ranges::count(std::array{"auto", "cpu", "cuda", "pim"}, name) && !ort::provider_of(name))
    fail<UsageError>("'{}' is not a back end. Use auto, cpu, cuda, pim, ort, ort-cuda or trt.", name);
}

void Engine::check_backend(const RuntimeOptions& options) {
  check_backend_name(options.backend);
  if (options.backend == "pim")
    PimBackend::checked_device(options.pim);
  else if (options.pim != PimOptions())
    fail<UsageError>(
        "--offload, --pim-device and --pim-host are for the simulator. Add --backend pim, or leave them out.");
  if (uses_gpu(options)) {
    cuda::open_gpu();
    return;
  }
  const std::optional<ort::Provider> provider = ort::provider_of(options.backend);
  if (options.device_memory) fail<UsageError>("--device-memory is for a GPU. Add --backend cuda, or leave it out.");
  if (provider) ort::require_provider(*provider);
}

void Engine::refuse_simulator(const std::string& backend, std::string_view work) {
  if (backend == "pim")
    fail<UsageError>("the pim back end is a simulator, and cannot {}. Use --backend cpu; `run` and `eval` take pim.",
                     work);
}

std::string Engine::hardware() const {
  const std::string host = fmt::format("the cpu ({}, {})", cpu_.isa().name, counted(threads_.size(), "thread"));
  return cuda_ ? fmt::format("{} and {}", device_name(), host) : host;
}

const Tokenizer& Engine::tokenizer() const {
  if (!has_tokenizer())
    fail("{} has no tokenizer.json, so it cannot take text. Save one beside it with transformers, or give it tensors.",
         bundle_.name);
  if (!tokenizer_) {
    const auto first = [](const std::vector<int64_t>& ids) {
      return ids.empty() ? std::nullopt : std::optional(ids[0]);
    };
    tokenizer_.emplace(bundle_.tokenizer, first(bundle_.facts.start_tokens), first(bundle_.facts.stop_tokens));
    const HeadFacts& head = bundle_.facts.head;
    tokenizer_->follow({head.longest_input, head.positions, head.text_prefix, head.lowers_text});
    trim_heap();
  }
  return *tokenizer_;
}

bool Engine::has_chat_template() const {
  try {
    return tokenizer().has_chat_template();
  } catch (const Error&) {
    return false;  // a model whose tokenizer planish cannot use still takes tensors
  }
}

bool Engine::is_language_model() const {
  return past_ || (bundle_.facts.context > 0 && planish::is_language_model(bundle_.graph));
}

void Engine::require_language_model() const {
  if (!is_language_model())
    fail("{} was not loaded as a language model, which this needs. `planish run --input` runs it on tensors.",
         bundle_.name);
}

bool Engine::is_encoder_decoder() const {
  return bundle_.facts.context > 0 && planish::is_encoder_decoder(bundle_.graph);
}

void Engine::require_generation() const {
  if (!is_encoder_decoder()) require_language_model();
}

int64_t Engine::vocabulary() const {
  require_generation();
  return *bundle_.graph.outputs()[0].value->shape()[2].known();
}

void Engine::check_length(int64_t tokens, std::string_view what) const {
  require_generation();
  if (tokens > bundle_.facts.context)
    fail("{} is too long: it has {} tokens and the context of {} holds {}. Shorten it.", what, tokens, bundle_.name,
         bundle_.facts.context);
}

void Engine::vacate_device() {
  if (!cuda_) return;
  paged_.reset();
  past_decoder_.reset();
  runner_.reset();
}

void Engine::use_cpu_alone() {
  vacate_device();
  cuda_.reset();
  backend_name_ = cpu_.name();
}

void Engine::tune_other_runtime(std::map<std::string, AxisRange> sizes) {
  if (!other_runtime_) return;
  other_runtime_->owns_cores = true;
  other_runtime_->sizes = std::move(sizes);
}

void Engine::skip_padding() {
  if (other_runtime_) fail<UsageError>("only planish's own back ends can skip padding. Use --backend cpu.");
  Graph graph = bundle_.graph.clone();
  if (planish::skip_padding(graph))
    runner_ = std::make_shared<Executor>(compile(std::move(graph), backend()), threads_);
  else
    warn("planish cannot tell which work of " + bundle_.name + " is on padding, so none is skipped");
}

Runner& Engine::runner() {
  if (runner_) return *runner_;
  if (!other_runtime_)
    runner_ = std::make_shared<Executor>(compile(bundle_.graph.clone(), backend()), threads_);
  else if (bundle_.onnx.file.empty())
    runner_ = open_session(graph_to_export(bundle_), bundle_, *other_runtime_);
  else
    runner_ = open_session(bundle_, *other_runtime_);
  return *runner_;
}

std::unique_ptr<Runner> Engine::make_encoder() {
  if (other_runtime_) return open_session(encoder_for_generation(graph_to_export(bundle_)), bundle_, *other_runtime_);
  return std::make_unique<Executor>(compile(encoder_for_generation(bundle_.graph), backend()), threads_);
}

double Engine::time_run(const std::vector<Tensor>& inputs) {
  const Stopwatch watch;
  runner().run(views_of(inputs));
  return watch.seconds();
}

void Engine::prepare_generation() {
  require_generation();
  if (paged_ || past_decoder_) return;
  if (past_) {
    runner();
    past_decoder_.emplace(runner_, *past_);
  } else if (other_runtime_) {
    const Graph graph = graph_to_generate_with(bundle_);
    past_decoder_.emplace(open_session(graph, bundle_, *other_runtime_), *PastInterface::of(graph));
  } else {
    paged_ = compile(paged_for_generation(bundle_.graph), backend(), kPagedResidence);
  }
}

std::array<double, 3> Engine::memory_for(int64_t pages) {
  prepare_generation();
  if (past_decoder_)
    return {0, static_cast<double>(pages * PagedAttention::kPageTokens) * past_decoder_->bytes_per_token(), 0};
  const Program& program = *paged_;
  const double cache = static_cast<double>(pages) * static_cast<double>(KvCache::bytes_per_page(program, false));
  std::vector<int64_t> sizes(program.symbols.size(), 1);
  sizes[program.symbols.at(*program.inputs[kPagedTokens].type.shape[1].as_symbol())] = PagedDecoder::chunk_for(program);
  uint64_t scratch = 0;
  for (size_t buffer = 0; buffer < program.buffers.size(); ++buffer)
    if (!program.is_device_buffer[buffer])
      scratch += BoundDim(program.buffers[buffer], program.symbols).evaluate(sizes);
  // Integer weights are repacked in memory. Float ones are only while there is room.
  uint64_t packed = 0;
  for (const Constant& constant : program.constants) packed += constant->encoding().is_packed() ? constant->bytes() : 0;
  if (cuda_) packed -= std::min(packed, cuda_->weight_bytes());
  return {static_cast<double>(packed), cache, static_cast<double>(scratch)};
}

uint64_t Engine::bytes_per_page() {
  prepare_generation();
  return paged_ ? KvCache::bytes_per_page(*paged_, true) : static_cast<uint64_t>(memory_for(1)[1]);
}

uint64_t Engine::check_memory(int64_t pages, uint64_t taken) {
  const auto [weights, cache, scratch] = memory_for(pages);
  const auto text = [](double bytes) { return bytes_text(static_cast<uint64_t>(std::min(bytes, 1e19))); };
  if (weights + cache + scratch > static_cast<double>(memory_limit() - taken))
    fail(
        "{} needs {} for weights, {} for the KV cache and {} for activations, and there is {} of memory. Use fewer "
        "tokens or a smaller model.",
        bundle_.name, text(weights), text(cache), text(scratch), bytes_text(memory_limit() - taken));
  return static_cast<uint64_t>(weights + cache + scratch);
}

std::unique_ptr<Decoder> Engine::make_decoder(int64_t pages) {
  require_language_model();
  check_memory(pages);
  return make_unchecked_decoder(pages);
}

std::unique_ptr<Decoder> Engine::make_unchecked_decoder(int64_t pages) {
  prepare_generation();
  if (past_decoder_) return std::make_unique<PastDecoder>(*past_decoder_);
  return std::make_unique<PagedDecoder>(paged_, threads_, pages);
}

std::unique_ptr<Generator> Engine::make_generator(int64_t context) {
  const Tokenizer& text = tokenizer();  // first, so that its passing needs are gone before the weights are packed
  return std::make_unique<Generator>(make_unchecked_decoder(pages_for(context)), text, context,
                                     bundle_.facts.stop_tokens, length_boundary(bundle_.graph),
                                     row_cost_of(bundle_.graph));
}

}  // namespace planish
