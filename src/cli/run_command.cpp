#include "base/error.h"
#include "base/tensor.h"
#include "cli/inputs.h"
#include "cli/output.h"
#include "cli/pim_report.h"
#include "cli/profile_report.h"
#include "cli/prompt.h"
#include "cli/run_task.h"
#include "formats/npy.h"

namespace planish::cli {
namespace {

const char* reason_name(StopReason reason) {
  constexpr std::array kNames{"end_of_text", "stop_string", "max_tokens", "context_full"};
  return kNames.at(static_cast<size_t>(reason));
}

OrderedJson run_on_text(Model& model, const RunArguments& arguments, const Common& common) {
  const ModelInfo info = model.info();
  const bool is_chat = !arguments.raw && (arguments.prompt.asks_for_chat() || info.has_chat_template);
  GenerateOptions options = arguments.generation;
  const std::string text = is_chat ? "" : prompt_text(arguments.prompt);
  // The prompt is echoed only once it is known to be accepted.
  std::string pending = text;
  if (std::ranges::count(info.inputs, "decoder_input_ids", &TensorInfo::name)) {
    pending.clear();
    if (!arguments.has_temperature) options.sampling.temperature = 0;
  }
  if (!common.json) options.on_text = [&](std::string_view piece) { print(std::exchange(pending, "").append(piece)); };
  const Conversation conversation = is_chat ? conversation_of(arguments.prompt) : Conversation{};
  // Tried apart, so that only an error that concerns the file names it.
  if (is_chat && !arguments.prompt.messages_file.empty()) conversation_ids(model, conversation, arguments.prompt);
  const Generation result =
      is_chat ? model.chat(conversation.messages, options, conversation.variables) : model.generate(text, options);

  if (!common.json) print(pending + "\n");
  if (result.stop_reason == StopReason::context_full && !is_helper(common))
    fmt::print(stderr, "warning: stopped early, since the context of {} tokens is full\n", info.context);
  if (!common.json && !common.quiet && info.backend != "pim")
    fmt::print(stderr, "[{}, {}: {} prompt tokens at {:.0f}/s, {} new tokens at {:.1f}/s{}]\n", info.backend,
               counted(info.threads, "thread"), result.prompt_ids.size(), result.prompt_tokens_per_s, result.ids.size(),
               result.decode_tokens_per_s,
               result.proposed_tokens == 0 ? ""
                                           : fmt::format(", {} of {} proposed tokens accepted", result.accepted_tokens,
                                                         result.proposed_tokens));
  return {{"text", result.text},
          {"ids", result.ids},
          {"prompt_ids", result.prompt_ids},
          {"stop_reason", reason_name(result.stop_reason)},
          {"backend", info.backend},
          {"prompt_tokens_per_s", result.prompt_tokens_per_s},
          {"decode_tokens_per_s", result.decode_tokens_per_s},
          {"proposed_tokens", result.proposed_tokens},
          {"accepted_tokens", result.accepted_tokens}};
}

OrderedJson run_on_audio(Model& model, const RunArguments& arguments, const Common& common) {
  const Transcript transcript = model.transcribe(arguments.audio, arguments.transcription);
  if (!common.json) print(transcript.text + "\n");
  return {{"text", transcript.text}, {"language", transcript.language}, {"ids", transcript.ids}};
}

OrderedJson run_on_tensors(Model& model, const RunArguments& arguments, const Common& common) {
  const std::map<std::string, Tensor> outputs = model.run(read_inputs(arguments.inputs));
  OrderedJson json;
  if (!arguments.output.empty() && !is_helper(common)) {
    write_npz(arguments.output, outputs);
    json["output"] = arguments.output;
  }
  OrderedJson::object_t described;  // appended to, since a look-up by name reads all that it holds
  for (const auto& [name, tensor] : outputs) {
    described.emplace_back(name, OrderedJson{{"dtype", name_of(tensor.dtype())}, {"shape", tensor.shape()}});
    if (!common.json)
      print(fmt::format("{}: {}{}\n", one_line(name), name_of(tensor.dtype()), shape_text(tensor.shape())));
  }
  json["outputs"] = std::move(described);
  return json;
}

void refuse_generation_flags(const RunArguments& arguments) {
  if (arguments.prompt.asks_for_chat()) fail<UsageError>("the options for chat are only for language models, on text.");
  const bool samples = arguments.has_temperature && arguments.generation.sampling.temperature != 0;
  if (samples || !arguments.generation_flag.empty())
    fail<UsageError>("{} is only for generating from a text. Leave it out.",
                     samples ? std::string("--temperature") : arguments.generation_flag);
}

}  // namespace

void run_command(const Common& common, const RunArguments& arguments) {
  // A model may have no inputs.
  const bool on_tensors = !arguments.inputs.empty() || (!arguments.output.empty() && !arguments.prompt.is_given());
  const bool is_for_task =
      !arguments.task.image.empty() || arguments.task.text_pair || !arguments.text_pair_file.empty();
  const bool on_audio = !arguments.audio.empty();
  if (on_tensors + on_audio + (arguments.prompt.is_given() || is_for_task) != 1)
    fail<UsageError>("give either a text, with -p or -f, an --image, --audio, or tensors, with --input.");
  if (on_tensors || on_audio) refuse_generation_flags(arguments);
  if (!on_tensors && !arguments.output.empty())
    fail<UsageError>("-o saves tensors, and so needs --input. Text goes to standard output.");
  if (arguments.raw && arguments.prompt.asks_for_chat()) fail<UsageError>("--raw rules out the options for chat.");
  const std::string profile_path = arguments.profile.value_or("");
  if (!profile_path.empty() && !arguments.output.empty() &&
      std::filesystem::absolute(profile_path).lexically_normal() ==
          std::filesystem::absolute(arguments.output).lexically_normal())
    fail<UsageError>("-o and --profile both name {}. Give each its own file.", profile_path);
  std::vector<std::string> sources{arguments.prompt.file, arguments.prompt.messages_file,
                                   arguments.task.image,  arguments.text_pair_file,
                                   arguments.audio,       common.runtime.pim.device};
  for (const auto& [name, file] : input_files(arguments.inputs)) sources.push_back(file);
  for (const std::string& output : {arguments.output, profile_path})
    require_distinct(output, {arguments.model}, common.runtime, sources);
  if (!arguments.draft.empty())
    require_distinct(profile_path, {arguments.draft}, {.trust_remote_code = common.runtime.trust_remote_code});

  std::optional<OutputFile> profile_file;
  if (!profile_path.empty() && !is_helper(common)) profile_file.emplace(profile_path);
  Model model(arguments.model, {.runtime = common.runtime,
                                .context = arguments.context,
                                .draft = arguments.draft,
                                .skip_padding = arguments.skip_padding});
  const bool on_task = !on_tensors && !on_audio && (is_for_task || !model.info().task.empty());
  if (on_task) refuse_generation_flags(arguments);
  if (arguments.has_top && !on_task)
    fail<UsageError>("--top is for labels, answers and fillers. Sampling has --top-k and --top-p.");
  if (arguments.profile) model.start_profiling();
  OrderedJson json = on_tensors ? run_on_tensors(model, arguments, common)
                     : on_audio ? run_on_audio(model, arguments, common)
                     : on_task  ? run_task(model, arguments, common)
                                : run_on_text(model, arguments, common);
  if (common.runtime.backend == "pim") {
    const PimReport report = model.pim_report();
    if (arguments.profile) show_pim_layers(report);
    if (!common.json && !common.quiet) show_pim_totals(report);
    if (profile_file) save_pim_timeline(report, *profile_file);
    json["pim"] = pim_json(report, arguments.profile.has_value());
    for (const std::string key : {"prompt_tokens_per_s", "decode_tokens_per_s"})
      if (json.contains(key)) json[key] = nullptr;
  } else {
    if (arguments.profile && !is_helper(common)) show_profile(model);
    if (profile_file) save_profile(model, *profile_file);
  }
  if (common.json) print_json(json);
}

}  // namespace planish::cli
