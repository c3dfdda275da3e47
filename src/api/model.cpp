#include "planish/model.h"

#include "api/draft.h"
#include "api/encoder_decoder.h"
#include "api/export.h"
#include "api/predict.h"
#include "api/ranks.h"
#include "compiler/compile.h"
#include "compiler/paging.h"
#include "runtime/inputs.h"
#include "runtime/profile.h"
#include "runtime/sampler.h"

namespace planish {
namespace {

// A language model takes tokens alone, even one whose graph wants a past too.
NamedTensors with_empty_past(const Engine& engine, NamedTensors inputs) {
  const auto ids = inputs.find("input_ids");
  if (!engine.past() || inputs.size() != 1 || ids == inputs.end() || ids->second.shape().size() != 2 ||
      is_float(ids->second.dtype()))
    return inputs;
  const std::vector<Tensor> all = engine.past()->inputs_for(ids->second, 0, ids->second.shape()[1]);
  for (size_t index = 0; const Value* input : engine.bundle().graph.inputs()) inputs.emplace(input->name, all[index++]);
  return inputs;
}

TensorInfo tensor_info(const std::string& name, const TensorType& type) {
  TensorInfo info{name, type.dtype};
  for (const Dim& dim : type.shape) info.shape.push_back(dim.known().value_or(-1));
  return info;
}

}  // namespace

struct Model::State {
  State(const std::string& name, const LoadOptions& options)
      : threads(options.runtime.threads),
        ranks(options.tokenizer_only ? nullptr : ranks_for(options.runtime)),
        engine(options.tokenizer_only ? load_bundle(name, Contents::tokenizer, options.runtime)
                                      : share_of(load_to_run(name, options.runtime), ranks, options.runtime),
               threads, options.runtime, options.context),
        context(options.context ? options.context : engine.bundle().facts.context) {}

  Generation generate(std::vector<TokenId> prompt, bool is_reply, const GenerateOptions& options) {
    Generation result = timed_generation(std::move(prompt), is_reply, options);
    // These time the simulator, and must not pass for the device's.
    if (engine.pim()) result.prompt_tokens_per_s = result.decode_tokens_per_s = 0;
    return result;
  }

  Generation timed_generation(std::vector<TokenId> prompt, bool is_reply, const GenerateOptions& given) {
    const GenerateOptions options = ranks ? agreed_options(*ranks, prompt, given) : given;
    if (engine.is_encoder_decoder()) return encoder_decoder().answer(std::move(prompt), options);
    if (!generator) generator = engine.make_generator(context);
    const int64_t longest = std::min(context, std::ssize(prompt) + std::min(context, options.max_tokens));
    const uint64_t taken = engine.check_memory(pages_for(longest));
    if (draft && options.speculate) {
      DraftModel& small = draft->model_for(longest, taken);
      small.decoder().profile_into(profile.get());
      generator->use_draft(&small);
    }
    generator->decoder().profile_into(profile.get());
    return generator->generate(std::move(prompt), is_reply, options);
  }

  EncoderDecoder& encoder_decoder() {
    if (!both_parts) both_parts.emplace(engine, context);
    both_parts->profile_into(profile.get());
    return *both_parts;
  }

  ThreadPool threads;
  std::shared_ptr<comm::Group> ranks;  // null unless the model is split
  Engine engine;
  int64_t context;
  std::optional<Draft> draft;
  std::unique_ptr<Generator> generator;
  std::optional<EncoderDecoder> both_parts;
  std::unique_ptr<Profile> profile;
};

Model::Model(const std::string& name, const LoadOptions& options) {
  Engine::check_backend(options.runtime);
  if (!options.draft.empty()) Engine::refuse_simulator(options.runtime.backend, "count a draft's work too");
  if (options.context < 0)
    fail<UsageError>("the context is {}, but must be positive, or 0 for the model's.", options.context);
  state_ = std::make_unique<State>(name, options);
  if (options.context && !options.tokenizer_only) state_->engine.check_length(state_->context, "the context asked for");
  if (options.skip_padding && !options.tokenizer_only) state_->engine.skip_padding();
  if (!options.draft.empty() && !options.tokenizer_only)
    state_->draft.emplace(options.draft, options.runtime, state_->engine, state_->context, state_->ranks.get());
}

Model::Model(Model&&) noexcept = default;
Model& Model::operator=(Model&&) noexcept = default;
Model::~Model() = default;

ModelInfo Model::info() const {
  Engine& engine = state_->engine;
  const Bundle& bundle = engine.bundle();
  ModelInfo info{.name = bundle.name,
                 .architecture = bundle.facts.architecture,
                 .source = bundle.facts.source,
                 .revision = bundle.facts.revision,
                 .backend = engine.backend_name(),
                 .threads = state_->threads.size(),
                 .parameters = bundle.facts.parameters,
                 .context = state_->context,
                 .vocabulary = engine.is_language_model() || engine.is_encoder_decoder() ? engine.vocabulary() : 0,
                 .bytes = bundle.bytes,
                 .has_tokenizer = engine.has_tokenizer(),
                 .has_chat_template = engine.has_chat_template(),
                 .files = {bundle.files.begin(), bundle.files.end()},
                 .recipe = bundle.facts.recipe,
                 .measurements = bundle.facts.measurements};
  for (const Value* value : bundle.graph.constants())
    if (value->type.rank() > 1)
      info.weights.push_back(
          {value->name, value->constant->shape(), value->type.encoding.code_name(), value->constant->bytes()});
  for (const Value* input : bundle.graph.inputs()) info.inputs.push_back(tensor_info(input->name, input->type));
  for (const auto& [name, value] : bundle.graph.outputs()) info.outputs.push_back(tensor_info(name, value->type));
  info.task = bundle.facts.head.task;
  info.labels = bundle.facts.head.labels;
  return info;
}

std::vector<int32_t> Model::tokenize(std::string_view text) const { return state_->engine.tokenizer().encode(text); }

std::vector<int32_t> Model::tokenize_chat(const std::vector<Message>& messages, const std::string& variables) const {
  std::vector<ChatMessage> turns;
  turns.reserve(messages.size());
  for (const Message& message : messages) turns.push_back({message.role, message.content});
  return state_->engine.tokenizer().encode_chat(turns, {.variables_json = variables});
}

std::string Model::detokenize(const std::vector<int32_t>& ids) const { return state_->engine.tokenizer().decode(ids); }

Generation Model::generate(std::string_view prompt, const GenerateOptions& options) {
  std::vector<TokenId> ids = tokenize(prompt);
  if (const std::optional<TokenId> start = state_->engine.tokenizer().bos(); ids.empty() && start)
    ids.push_back(*start);
  return state_->generate(std::move(ids), false, options);
}

Generation Model::chat(const std::vector<Message>& messages, const GenerateOptions& options,
                       const std::string& variables) {
  return state_->generate(tokenize_chat(messages, variables), true, options);
}

TaskResult Model::predict(const TaskInput& input) {
  return predict_with(state_->engine, input, [this](const NamedTensors& inputs) { return run(inputs); });
}

Transcript Model::transcribe(const std::string& audio_file, const TranscribeOptions& options) {
  if (!state_->engine.is_encoder_decoder())
    fail<UsageError>("{} takes no sound. Give a Whisper model.", state_->engine.bundle().name);
  if (state_->ranks)
    state_->ranks->require_same("their sound", read_file(audio_file, UINT64_MAX), "Give all the same file.");
  return state_->encoder_decoder().transcribe(audio_file, options);
}

std::map<std::string, Tensor> Model::run(const std::map<std::string, Tensor>& inputs) {
  Engine& engine = state_->engine;
  const Values& ports = engine.bundle().graph.inputs();
  const NamedTensors complete = with_empty_past(engine, with_usual_inputs(engine.bundle(), inputs));
  const std::vector<Tensor> ordered = ordered_inputs(engine.bundle().graph, complete);
  for (const auto& [name, tensor] : inputs)
    if (!std::ranges::count(ports, name, &Value::name))
      fail("{} has no input called '{}'. `planish inspect --ir graph` lists its inputs.", engine.bundle().name, name);
  if (engine.is_language_model())
    if (const int64_t length = TensorView(ordered[engine.past() ? engine.past()->tokens : 0]).columns();
        length > state_->context)
      fail("the input is too long: it has {} tokens and the context holds {}. Shorten it.", length, state_->context);
  // A Gather would count a negative id, such as a label's -100, from the end of the table.
  if (engine.is_language_model() || engine.is_encoder_decoder())
    for (size_t index = 0; index < ordered.size(); ++index)
      if (ports[index]->name.ends_with("input_ids") && ordered[index].dtype() == DType::i64)
        check_token_ids<int64_t>(ordered[index].values<int64_t>(), engine.vocabulary());

  if (state_->ranks) require_same_inputs(*state_->ranks, ordered);
  engine.runner().profile_into(state_->profile.get());
  const std::vector<Tensor> results = engine.runner().run_and_keep(views_of(ordered));
  if (engine.is_language_model()) require_finite(converted(results[0], DType::f32).values<float>());
  return named_outputs(engine.bundle().graph, results);
}

uint64_t Model::save(const std::string& path, const SaveOptions& options) const {
  if (state_->ranks) fail<UsageError>("this rank holds only a share of the model. Load it without `split` to save it.");
  return save_bundle(state_->engine.bundle(), path, options);
}

void Model::start_profiling() {
  if (state_->engine.is_on_other_runtime())
    fail<UsageError>("only planish's own back ends are profiled. Use --backend cpu.");
  if (PimBackend* pim = state_->engine.pim()) return pim->start_timeline();
  state_->profile = std::make_unique<Profile>(state_->engine.backend().measure_peaks(state_->threads));
}

std::vector<OperatorTime> Model::profile() const {
  return state_->profile ? state_->profile->operators() : std::vector<OperatorTime>();
}

std::vector<OperatorCall> Model::trace() const {
  return state_->profile ? state_->profile->calls() : std::vector<OperatorCall>();
}

MachinePeaks Model::peaks() const {
  const Peaks peaks = state_->profile ? state_->profile->peaks() : Peaks();
  return {peaks.float_operations_per_s, peaks.integer_operations_per_s, peaks.bytes_per_s};
}

PimReport Model::pim_report() const {
  const PimBackend* pim = state_->engine.pim();
  if (!pim) fail<UsageError>("only a model that was loaded with the back end pim has such a report.");
  return pim->report();
}

std::string Model::describe(Stage stage) {
  Engine& engine = state_->engine;
  const Graph& source = engine.bundle().graph;
  if (stage == Stage::graph) return text_of(source);
  if (engine.is_on_other_runtime())
    fail<UsageError>("planish cannot show what another runtime makes of a model. Use --backend cpu.");
  const bool is_paged = engine.is_language_model() && !engine.past();
  Graph graph = is_paged ? paged_for_generation(source) : source.clone();
  const Residence residence = is_paged ? kPagedResidence : Residence{};
  optimize(graph, engine.backend());
  return stage == Stage::optimized ? text_of(graph) : lower(std::move(graph), engine.backend(), residence).text();
}

}  // namespace planish
