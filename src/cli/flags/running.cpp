#include "base/units.h"
#include "cli/flags/command_line.h"

namespace planish::cli {
namespace {

void add_template_options(CLI::App* command, PromptArguments& prompt) {
  command->add_option("--system", prompt.system, "A system message for the chat template");
  command->add_option("--template-variables", prompt.template_variables, "A JSON object for the chat template")
      ->type_name("JSON");
}

void add_prompt_options(CLI::App* command, PromptArguments& prompt) {
  CLI::Option* text = command->add_option_function<std::string>(
      "-p,--prompt", [&](const std::string& value) { prompt.text = value; }, "The text");
  CLI::Option* file = command->add_option("-f,--file", prompt.file, "Read the text from a UTF-8 file")
                          ->type_name("FILE")
                          ->excludes(text);
  command->add_option("--messages", prompt.messages_file, "A JSON file with a list of chat messages")
      ->type_name("FILE")
      ->excludes(text)
      ->excludes(file);
  command->add_flag("--chat", prompt.chat, "Pass the text through the chat template, as a user's message");
  add_template_options(command, prompt);
}

void add_generation_options(CLI::App* command, RunArguments& arguments) {
  GenerateOptions& options = arguments.generation;
  Sampling& sampling = options.sampling;
  const char* group = "Generation";
  const auto add = [&](const char* name, auto& value, const char* help) {
    return command->add_option(name, value, help)->group(group);
  };
  add("-n,--max-tokens", options.max_tokens, "The most tokens to generate")->capture_default_str();
  add("--temperature", sampling.temperature, "0 is greedy, and an encoder-decoder's default")
      ->capture_default_str()
      ->each([&](const std::string&) { arguments.has_temperature = true; });
  add("--top-k", sampling.top_k, "Sample from the K likeliest tokens");
  add("--top-p", sampling.top_p, "Sample from the likeliest tokens that hold this much probability");
  add("--min-p", sampling.min_p, "Drop tokens below this share of the best one's probability");
  add("--repetition-penalty", sampling.repetition_penalty, "Above 1, discourages tokens that have appeared");
  add("--seed", sampling.seed, "Makes sampling repeatable");
  add("--stop", options.stop, "End before this text; may be repeated")->allow_extra_args(false);
  add("--context", arguments.context, "The most tokens in all; by default the model's limit");
  command->add_flag("--ignore-eos", options.ignore_end_of_text, "Go on past the end-of-text token")->group(group);
  CLI::Option* draft =
      add("--draft", arguments.draft, "A small model with the same tokenizer, to propose tokens")->type_name("MODEL");
  command
      ->add_flag_callback(
          "--no-speculation", [&options] { options.speculate = false; },
          "Check no proposed tokens: take one step for each")
      ->group(group)
      ->excludes(draft);
}

void add_task_options(CLI::App* command, RunArguments& run) {
  CLI::Option* pair = command->add_option_function<std::string>(
      "--text-pair", [&run](const std::string& text) { run.task.text_pair = text; },
      "A second text: the other of a pair, or the passage that a question is about");
  command->add_option("--text-pair-file", run.text_pair_file, "A file that holds it")
      ->type_name("FILE")
      ->excludes(pair);
  CLI::Option* image = command->add_option("--image", run.task.image, "A JPEG or PNG file")->type_name("FILE");
  command->add_option("--preprocess", run.task.preprocess, "How to prepare it, if the model does not say")
      ->needs(image);
  command->add_option("--top", run.task.top, "The most labels, answers or fillers to show")
      ->capture_default_str()
      ->each([&run](const std::string&) { run.has_top = true; });
}

}  // namespace

void add_run(CommandLine& line) {
  auto [command, arguments] = line.add<RunArguments>(
      "run", run_command, "Generate text, label or embed a text or an image, or run a model on tensors",
      "  planish run gpt2.planish -p 'Once upon a time' -n 50\n"
      "  planish run microsoft/resnet-50 --image cat.jpg\n"
      "  planish run gpt2.planish --input input_ids=ids.npy -o logits.npz");
  add_prompt_options(command, arguments.prompt);
  command->add_flag("--raw", arguments.raw, "Continue the text as it is, even if the model has a chat template");
  add_task_options(command, arguments);
  CLI::Option* audio = command->add_option("--audio", arguments.audio, "Speech to transcribe")->type_name("FILE");
  command->add_option("--language", arguments.transcription.language, "Of the speech, such as de; by default detected")
      ->needs(audio);
  command->add_flag("--translate", arguments.transcription.translate, "Translate the speech into English")
      ->needs(audio);
  add_input_option(command, arguments.inputs);
  command->add_flag("--skip-padding", arguments.skip_padding, "Do not compute tokens that attention_mask hides")
      ->needs("--input");
  command->add_option("-o,--output", arguments.output, "Where to save the output tensors")->type_name("FILE.npz");
  command
      ->add_option_function<std::string>(
          "--profile", [&arguments](const std::string& file) { arguments.profile = file; },
          "Show each operator's time and share of the machine's peak; a file gets a Chrome trace too")
      ->expected(0, 1)
      ->type_name("[FILE.json]");
  add_generation_options(command, arguments);
  for (const char* name : {"-n", "--top-k", "--top-p", "--min-p", "--repetition-penalty", "--stop", "--ignore-eos"})
    command->get_option(name)->each([&flag = arguments.generation_flag, name](const std::string&) { flag = name; });
  command->get_option("--draft")->excludes("--input");
}

void add_chat(CommandLine& line) {
  auto [command, arguments] =
      line.add<RunArguments>("chat", chat_command, "Talk to a model. /clear starts afresh; /exit or Ctrl-D leaves",
                             "  planish chat HuggingFaceTB/SmolLM2-135M-Instruct");
  arguments.generation.max_tokens = 1024;
  add_template_options(command, arguments.prompt);
  add_generation_options(command, arguments);
}

void add_serve(CommandLine& line) {
  auto [command, arguments] =
      line.add<ServeArguments>("serve", serve_command, "Answer OpenAI's API over HTTP",
                               "  planish serve SmolLM2-135M-Instruct.planish\n"
                               "  PLANISH_API_KEY=secret planish serve model.planish --host 0.0.0.0 --memory 4GB");
  command_host::ServeOptions& options = arguments.options;
  const auto add_count = [&](const char* name, int64_t& value, int64_t most, const char* help) {
    return command->add_option(name, value, help)->check(CLI::Range(int64_t{1}, most).description(""));
  };
  // An empty one is usually a variable that was not set.
  const auto refuse_empty = [](const std::string& text) { return std::string(text.empty() ? "it is empty" : ""); };
  command->add_option("--host", options.host, "The address to listen on")->check(refuse_empty)->capture_default_str();
  command->add_option("--port", options.port, "0 takes any that is free")
      ->check(CLI::Range(0, 65535).description(""))
      ->capture_default_str();
  command->add_option("--api-key", options.api_key, "What clients must send; by default $PLANISH_API_KEY")
      ->check(refuse_empty);
  command->add_option("--allow-origin", options.origins, "Let web pages of this origin call it; may be repeated")
      ->type_name("URL")
      ->allow_extra_args(false);
  command->add_option("--name", options.name, "The model's name in the API; requests for any other are refused");
  add_count("--context", options.context, INT32_MAX, "The most tokens of one text; by default the model's limit");
  command
      ->add_option_function<std::string>(
          "--memory",
          [&options](const std::string& size) { options.memory = std::max<uint64_t>(parse_bytes(size), 1); },
          "For the KV cache of all texts together")
      ->type_name("SIZE");
  add_count("--batch", options.batch, 1024, "The most texts in one step")->capture_default_str();
  add_count("--prompt-chunk", options.prompt_chunk, 8192, "Tokens of prompts in a step that also generates");
  add_count("--queue", options.queue, 512, "The most requests that are open at once")->capture_default_str();
  command->add_option("--client-timeout", options.client_timeout, "Seconds for a client to send or to read")
      ->check(CLI::Range(0.1, 86400.0).description(""))
      ->capture_default_str();
}

void add_tokenize(CommandLine& line) {
  auto [command, arguments] =
      line.add<TokenizeArguments>("tokenize", tokenize_command, "Show the tokens of a text, byte for byte",
                                  "  planish tokenize gpt2.planish -p 'Hello, world'");
  arguments.prompt.keeps_bytes = true;
  add_prompt_options(command, arguments.prompt);
}

}  // namespace planish::cli
