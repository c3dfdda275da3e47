#include "api/engine.h"

#include "backends/cuda/open_gpu.h"
#include "base/progress.h"
#include "base/system.h"
#include "base/units.h"
#include "compiler/compile.h"
#include "compiler/padding.h"
#include "ops/experts.h"

namespace planish {
namespace {

// What a further token adds to a step of decoding. It shares the reading of the weights, unless it has its own experts.
double row_cost_of(const Graph& model) {
  const auto routes = [](const Node& node) { return node.op.as<Dispatch>() != nullptr; };
  return std::ranges::any_of(model.nodes(), routes) ? 0.7 : 0.35;
}

}  // namespace

// `auto` stays on the CPU until the CUDA back end has been proved on a GPU.
Engine::Engine(Bundle bundle, ThreadPool& threads, const RuntimeOptions& options, int64_t context)
    : bundle_(std::move(bundle)), threads_(threads), cpu_(threads) {
  if (options.backend != "cuda") return;
  CudaSettings settings{options.device_memory};
  settings.context = context ? context : std::min(settings.context, bundle_.facts.context);
  cuda_.emplace(cpu_, threads, settings);
}

void Engine::check_backend(const RuntimeOptions& options) {
  if (options.backend == "cuda") {
    cuda::open_gpu();
    return;
  }
  for (const char* planned : {"pim", "ort", "ort-cuda", "trt"})
    if (options.backend == planned) fail("this build has no {} back end. Use --backend cpu.", planned);
  if (options.backend != "auto" && options.backend != "cpu")
    fail<UsageError>("'{}' is not a back end. Use auto, cpu or cuda.", options.backend);
  if (options.device_memory) fail<UsageError>("--device-memory is for a GPU. Add --backend cuda, or leave it out.");
}

std::string Engine::hardware() const {
  const std::string host = fmt::format("the cpu ({}, {} threads)", cpu_.isa().name, threads_.size());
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
  return bundle_.facts.context > 0 && planish::is_language_model(bundle_.graph);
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
  executor_.reset();
}

void Engine::use_cpu_alone() {
  vacate_device();
  cuda_.reset();
}

void Engine::skip_padding() {
  Graph graph = bundle_.graph.clone();
  if (planish::skip_padding(graph))
    executor_.emplace(compile(std::move(graph), backend()), threads_);
  else
    warn("planish cannot tell which work of " + bundle_.name + " is on padding, so none is skipped");
}

Executor& Engine::executor() {
  if (!executor_) executor_.emplace(compile(bundle_.graph.clone(), backend()), threads_);
  return *executor_;
}

double Engine::time_run(const std::vector<Tensor>& inputs) {
  const Stopwatch watch;
  executor().run(std::vector<TensorView>(inputs.begin(), inputs.end()));
  return watch.seconds();
}

const std::shared_ptr<const Program>& Engine::paged_program() {
  require_generation();
  if (!paged_) paged_ = compile(paged_for_generation(bundle_.graph), backend(), kPagedResidence);
  return paged_;
}

uint64_t Engine::check_memory(int64_t pages, uint64_t taken) {
  const Program& program = *paged_program();
  const double cache = static_cast<double>(pages) * static_cast<double>(KvCache::host_bytes_per_page(program));
  std::vector<int64_t> sizes(program.symbols.size(), 1);
  sizes[program.symbols.at(*program.inputs[kPagedTokens].type.shape[1].as_symbol())] = Decoder::prompt_chunk(program);
  uint64_t scratch = 0;
  for (size_t buffer = 0; buffer < program.buffers.size(); ++buffer)
    if (!program.is_device_buffer[buffer])
      scratch += BoundDim(program.buffers[buffer], program.symbols).evaluate(sizes);
  // Integer weights are repacked in memory. Float ones are only while there is room.
  uint64_t packed = 0;
  for (const Constant& constant : program.constants) packed += constant->encoding().is_packed() ? constant->bytes() : 0;
  if (cuda_) packed -= std::min(packed, cuda_->weight_bytes());
  if (cache + static_cast<double>(scratch + packed) > static_cast<double>(memory_limit() - taken))
    fail(
        "{} needs {} for weights, {} for the KV cache and {} for activations, and there is {} of memory. Use fewer "
        "tokens or a smaller model.",
        bundle_.name, bytes_text(packed), bytes_text(static_cast<uint64_t>(std::min(cache, 1e19))), bytes_text(scratch),
        bytes_text(memory_limit() - taken));
  return static_cast<uint64_t>(cache) + scratch + packed;
}

std::unique_ptr<Decoder> Engine::make_decoder(int64_t pages) {
  require_language_model();
  check_memory(pages);
  return std::make_unique<Decoder>(paged_program(), threads_, pages);
}

std::unique_ptr<Generator> Engine::make_generator(int64_t context) {
  const Tokenizer& text = tokenizer();  // first, so that its passing needs are gone before the weights are packed
  return std::make_unique<Generator>(paged_program(), threads_, text, context, bundle_.facts.stop_tokens,
                                     length_boundary(bundle_.graph), row_cost_of(bundle_.graph));
}

}  // namespace planish
