#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdio>

#include "api/command_host.h"
#include "base/error.h"
#include "base/units.h"
#include "cli/commands.h"

namespace planish::cli {
namespace {

enum ExitStatus { kFailed = 1, kBadUsage = 2, kMissedBudget = 3, kInterrupted = 130 };

constexpr const char* kCommonGroup = "Every command";
constexpr const char* kGridGroup = "Fixed grids, as integer hardware has them";
constexpr const char* kModelHelp =
    "A .planish, .gguf or .onnx file, a checkpoint or adapter, a Hugging Face ID[@REVISION][:FILE], "
    "ollama:NAME[:TAG] or ngc:ORG[/TEAM]/NAME:VERSION";

// Every output has a temporary name or none until it is whole, so stopping is always safe.
void stop_on_signals() {
  struct sigaction action{};
  action.sa_handler = [](int signal) {  // no SA_RESTART: a read from the terminal must end too
    if (signal != SIGINT) must_exit = 1;
    interrupt();
    request_interrupt();  // the command reads and writes its own files with its own copy of the base layer
  };
  for (const int signal : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction inherited{};
    sigaction(signal, nullptr, &inherited);
    if (signal != SIGHUP || inherited.sa_handler != SIG_IGN) sigaction(signal, &action, nullptr);  // respects nohup
  }
  std::signal(SIGXFSZ, SIG_IGN);  // so that a write past the limit on file size fails like any other
}

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "planish " + std::string(version()));
    app_.require_subcommand(1);
    app_.footer(
        "Start with:  planish quantize openai-community/gpt2\n"
        "Exit status: 0; 1 for an error; 2 for usage; 3 for a missed budget; 130 after Ctrl-C.");
    add_quantize();
    add_analyze();
    add_compress();
    add_run();
    add_chat();
    add_serve();
    add_tokenize();
    add_eval();
    add_export();
    add_bench();
    add_report();
    add_inspect();
  }

  int run(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::ParseError& error) {
      if (error.get_exit_code() == 0) return app_.exit(error);
      const bool is_unknown = app_.get_subcommands().empty() && argc > 1;
      const std::string cause = is_unknown ? "'" + std::string(argv[1]) + "' is not a command" : error.what();
      throw UsageError(cause + ". See --help.");
    }
    return 0;
  }

 private:
  template <class Models>
  CLI::App* add_command(const char* name, const char* summary, Models& models, const char* examples,
                        const std::function<void()>& action) {
    CLI::App* command = app_.add_subcommand(name, summary);
    command->add_option("MODEL", models, kModelHelp)->required()->type_name("");
    const char* group = kCommonGroup;
    command->add_option("--threads", common_.runtime.threads, "By default, one for each physical core that may be used")
        ->group(group);
    command
        ->add_option("--backend", common_.runtime.backend,
                     "auto, cpu, cuda, pim, or ONNX Runtime: ort, ort-cuda or trt")
        ->group(group);
    command
        ->add_option_function<std::string>(
            "--device-memory", [this](const std::string& size) { common_.runtime.device_memory = parse_bytes(size); },
            "The most of the GPU's memory to plan with; layers beyond it run on the CPU")
        ->type_name("SIZE")
        ->group(group);
    command->add_flag("--trust-remote-code", common_.runtime.trust_remote_code, "Allow a model's files to run code")
        ->group(group);
    command->add_option("--task", common_.runtime.task, "Which head of a checkpoint to use; by default its own")
        ->group(group);
    command->add_option("--base", common_.runtime.base, "The model to merge an adapter into")
        ->type_name("MODEL")
        ->group(group);
    if (command->get_name() != "quantize" && command->get_name() != "compress" && command->get_name() != "analyze") {
      command->add_option("--kv-cache", common_.runtime.kv_cache, "f32, f16 or int8; by default f16 if quantized")
          ->group(group);
      command
          ->add_option("--activations", common_.runtime.activations,
                       "float or int8, for weights that another tool quantized; by default int8 for GGUF")
          ->group(group);
    }
    if (std::ranges::count(std::array{"run", "chat", "serve", "eval", "inspect"}, command->get_name()))
      add_pim_options(command);
    if (std::ranges::count(std::array{"quantize", "run", "serve"}, command->get_name()))
      command->add_flag("--no-split", is_on_its_own_, "Under mpirun, do a job of its own in each process")
          ->group(group);
    return finish_command(command, examples, action);
  }

  void add_pim_options(CLI::App* command) {
    const char* group = "With --backend pim, the simulated processing in memory";
    PimOptions& pim = common_.runtime.pim;
    command->add_option("--offload", pim.offload, "auto for what gains by it, all, or unsplit: all, with whole sums")
        ->group(group);
    command->add_option("--pim-device", pim.device, "A JSON file that describes another device")
        ->type_name("FILE")
        ->group(group);
    command->add_option("--pim-host", pim.host, "cpu or cuda: what computes the rest")->group(group);
  }

  CLI::App* finish_command(CLI::App* command, const char* examples, const std::function<void()>& action) {
    command->add_flag("--json", common_.json, "Print one JSON object")->group(kCommonGroup);
    command->add_flag("-q,--quiet", common_.quiet, "Show no progress")->group(kCommonGroup);
    command->footer(std::string("Examples:\n") + examples);
    return command->callback([this, action, command] {
      common_.runtime.split = command->get_option_no_throw("--no-split") && !is_on_its_own_;
      if (is_helper(common_)) {
        common_.quiet = true;
        silence_output();
      }
      show_progress(!common_.quiet);
      action();
    });
  }

  static void add_template_options(CLI::App* command, PromptArguments& prompt) {
    command->add_option("--system", prompt.system, "A system message for the chat template");
    command->add_option("--template-variables", prompt.template_variables, "A JSON object for the chat template")
        ->type_name("JSON");
  }

  static void add_prompt_options(CLI::App* command, PromptArguments& prompt) {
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

  static void add_preprocess_option(CLI::App* command, std::string& preprocess) {
    command
        ->add_option("--preprocess", preprocess,
                     "How images become inputs: a file, or settings such as size=224,fit=crop,resize=256,"
                     "scale=1/255,mean=0.5,std=0.5,layout=nchw")
        ->type_name("SETTINGS");
  }

  static void add_input_option(CLI::App* command, std::vector<std::string>& inputs) {
    command->add_option("--input", inputs, "An input tensor; may be repeated")
        ->type_name("NAME=FILE.npy")
        ->allow_extra_args(false);
  }

  static void add_generation_options(CLI::App* command, RunArguments& arguments) {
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

  void add_budget_options(CLI::App* command) {
    const auto add = [&](const char* flag, auto& value, const char* help) {
      return command->add_option(flag, value, help)->group("Budgets")->allow_extra_args(false);
    };
    const auto positive = [](const std::string& text) {
      return std::string(std::atof(text.c_str()) > 0 ? "" : "give a number above 0");
    };
    add("--bits", quantize_.bits,
        "Bits a weight, over the whole file; 4.75 for a language model. 2,3,4 gives three files")
        ->delimiter(',')
        ->check(positive);
    add("--size", quantize_.sizes, "The whole file, such as 80MB; may be repeated")->type_name("SIZE");
    add("--memory", quantize_.memory, "The file and the KV cache")->type_name("SIZE");
    add("--context", quantize_.options.context, "The tokens in that cache; by default the model's, up to 4096")
        ->check(positive);
    add("--max-kl", quantize_.options.max_kl, "The smallest file within this KL divergence")->check(positive);
    add("--max-drop", quantize_.options.max_drop, "The smallest within so many points of accuracy")->check(positive);
  }

  static void add_calibration_options(CLI::App* command, auto& options) {
    command->add_option("--effort", options.effort, "quick, normal or thorough: how much data each step uses");
    command
        ->add_option("--calib", options.calibration,
                     "Text, a table, images or .npz to calibrate on; language models have built-in text")
        ->type_name("DATA");
    command
        ->add_option("--data", options.data, "Other data to judge on; by default built-in text, or the rest of --calib")
        ->type_name("DATA");
    add_preprocess_option(command, options.preprocess);
    command->add_option("--exclude", options.exclude, "Leave weights whose names hold this pattern; may be repeated")
        ->type_name("PATTERN")
        ->allow_extra_args(false);
  }

  static void add_grid_options(CLI::App* command, QuantizeOptions& options) {
    const auto add = [&](const char* flag, auto& value, const char* help) {
      return command->add_option(flag, value, help)->group(kGridGroup);
    };
    add("--config", options.config,
        "What the device rounds: an AIMET runtime config, or default, per-tensor or products")
        ->type_name("FILE");
    add("--granularity", options.granularity, "Of weights: tensor, channel, block:N or lpbq:N");
    add("--ranges", options.ranges, "min-max, sqnr or percentile:P");
    add("--encodings", options.encodings, "Take all grids from this AIMET file")->type_name("FILE");
    add("--steps", options.steps, "For each block, in the methods that learn")->check(CLI::PositiveNumber);
  }

  void add_analyze() {
    CLI::App* command = add_command("analyze", "Find the layers that suffer most on fixed grids", analyze_.model,
                                    "  planish analyze timm/resnet18.a1_in1k --calib photos --weights int4\n"
                                    "  planish analyze bert.onnx --calib samples.npz --report bert-report",
                                    [this] { analyze_command(common_, analyze_); });
    QuantizeOptions& options = analyze_.options;
    command->add_option("--weights", options.weights, "int2 to int16, or a float type; by default int8");
    command->add_option("--activations", options.activations, "float, int8-static, int16-static and so on");
    command->add_option("--method", options.method, "Apply these first, as quantize would on fixed grids");
    add_calibration_options(command, options);
    add_grid_options(command, options);
    command->add_option("--top", analyze_.top, "How many tensors the table shows")->capture_default_str();
    command->add_option("-o,--output", analyze_.output, "Save all figures as JSON, for report")->type_name("FILE");
    command->add_option("--report", analyze_.report, "Write a page with all of them")->type_name("DIR");
  }

  void add_compress() {
    CLI::App* command =
        add_command("compress", "Factor and prune a model's layers, and measure what that cost", compress_.model,
                    "  planish compress timm/resnet18.a1_in1k --macs 0.7 --calib photos\n"
                    "  planish compress bert.onnx --parameters 0.6 --calib samples.npz -o small.onnx\n"
                    "  planish compress net.onnx --method spatial-svd --ratio layer4=0.5 --calib samples.npz",
                    [this] { compress_command(common_, compress_); });
    CompressOptions& options = compress_.options;
    command->add_option("-o,--output", options.output, "*.planish or *.onnx; by default NAME-compressed.planish")
        ->type_name("FILE");
    command->add_option("--macs", options.macs, "The share of the multiply-accumulates that may stay")
        ->type_name("SHARE");
    command->add_option("--parameters", options.parameters, "The share of the parameters that may stay")
        ->type_name("SHARE");
    command->add_option("--ratio", compress_.ratios, "The share for layers whose names hold a pattern; may be repeated")
        ->type_name("PATTERN=SHARE")
        ->allow_extra_args(false);
    command->add_option("--method", options.method,
                        "A list of weight-svd, spatial-svd and channel-pruning; by default all");
    command->add_option("--multiple", options.multiple, "Ranks and numbers of channels are multiples of this")
        ->capture_default_str();
    command->add_flag("--tune", options.tunes, "Then fine-tune all weights on --calib, towards the source's outputs");
    add_calibration_options(command, options);
  }

  void add_quantize() {
    CLI::App* command =
        add_command("quantize", "Make a model small and fast, and measure what that cost", quantize_.model,
                    "  planish quantize openai-community/gpt2\n"
                    "  planish quantize ./my-model --size 80MB --calib chats.jsonl -o small.planish\n"
                    "  planish quantize ./my-model --bits 2.5,3,4 -o 'm-{bits}.planish'\n"
                    "  planish quantize ./my-model --max-kl 0.05\n"
                    "  planish quantize ./my-model --weights Q4_K_M -o my-model.gguf\n"
                    "  planish quantize resnet.onnx --calib photos --preprocess imagenet.json\n"
                    "  planish quantize bert.onnx --weights int8 -o bert.int8.onnx",
                    [this] { quantize_command(common_, quantize_); });
    QuantizeOptions& options = quantize_.options;
    command->add_option("-o,--output", options.output, "By default NAME.planish")->type_name("FILE");
    add_budget_options(command);
    command->add_option(
        "--weights", options.weights,
        "f32, f16, bf16, fp8, int2 to int8, vq1.5 to vq4, or a GGUF type; int or vptq for a mix of those");
    command->add_option(
        "--activations", options.activations,
        "float, int8 (scaled in each run); int8-static, int16-static or fp8 (scaled by --calib); for ONNX f16");
    command->add_option(
        "--method", options.method,
        "A list: gptaq, gptq or rtn (quickest); balance, awq, smoothquant or unscaled; hadamard or unrotated. "
        "For fixed grids: cle, bias-absorption, bias-correction, seqmse, gptq, adaround, adascale, omniquant, "
        "spinquant, "
        "spinquant-learned; amp or auto");
    command->add_option("--recipe", options.recipe, "Do as for this quantized file, or as its JSON says")
        ->type_name("FILE");
    command->add_option("--work-dir", options.work_dir, "Keep finished work here, and go on from it")->type_name("DIR");
    add_calibration_options(command, options);
    command->add_option("--format", options.format,
                        "planish, gguf, onnx, aimet, compressed-tensors or vptq; by default from the output's name");
    add_grid_options(command, options);
    command->add_option("--encodings-version", options.encodings_version, "For --format aimet: 1.0.0 or 2.0.0")
        ->group(kGridGroup);
    command->add_option("--candidates", options.candidates, "For --method amp, such as w8a16,w8a8,w4a8")
        ->group(kGridGroup);
    command
        ->add_option("--metric-command", options.metric_command,
                     "Gets each candidate's file and prints its score, which --max-drop is then on")
        ->type_name("COMMAND")
        ->group(kGridGroup);
    command->add_flag("--requantize", options.requantize, "Accept a source that is already quantized");
    CLI::Option* report =
        command->add_option("--report", quantize_.report, "Write a page on before and after, layer by layer")
            ->type_name("DIR");
    command->add_flag("--dry-run", quantize_.dry_run, "Estimate time, memory and disk, and fetch no weights")
        ->excludes(report);
  }

  static void add_task_options(CLI::App* command, RunArguments& run) {
    CLI::Option* pair = command->add_option_function<std::string>(
        "--text-pair", [&run](const std::string& text) { run.task.text_pair = text; },
        "A second text: the other of a pair, or the passage that a question is about");
    command->add_option("--text-pair-file", run.text_pair_file, "A file that holds it")
        ->type_name("FILE")
        ->excludes(pair);
    CLI::Option* image = command->add_option("--image", run.task.image, "A JPEG or PNG file")->type_name("FILE");
    command->add_option("--preprocess", run.task.preprocess, "How to prepare it, if the model does not say")
        ->needs(image);
    command->add_option("--top", run.task.top, "The most labels, answers or fillers to show")->capture_default_str();
  }

  void add_run() {
    CLI::App* command =
        add_command("run", "Generate text, label or embed a text or an image, or run a model on tensors", run_.model,
                    "  planish run gpt2.planish -p 'Once upon a time' -n 50\n"
                    "  planish run microsoft/resnet-50 --image cat.jpg\n"
                    "  planish run gpt2.planish --input input_ids=ids.npy -o logits.npz",
                    [this] { run_command(common_, run_); });
    add_prompt_options(command, run_.prompt);
    command->add_flag("--raw", run_.raw, "Continue the text as it is, even if the model has a chat template");
    add_task_options(command, run_);
    CLI::Option* audio = command->add_option("--audio", run_.audio, "Speech to transcribe")->type_name("FILE");
    command->add_option("--language", run_.transcription.language, "Of the speech, such as de; by default detected")
        ->needs(audio);
    command->add_flag("--translate", run_.transcription.translate, "Translate the speech into English")->needs(audio);
    add_input_option(command, run_.inputs);
    command->add_flag("--skip-padding", run_.skip_padding, "Do not compute tokens that attention_mask hides")
        ->needs("--input");
    command->add_option("-o,--output", run_.output, "Where to save the output tensors")->type_name("FILE.npz");
    command
        ->add_option_function<std::string>(
            "--profile", [this](const std::string& file) { run_.profile = file; },
            "Show each operator's time and share of the machine's peak; a file gets a Chrome trace too")
        ->expected(0, 1)
        ->type_name("[FILE.json]");
    add_generation_options(command, run_);
    for (const char* name : {"-n", "--top-k", "--top-p", "--min-p", "--repetition-penalty", "--stop", "--ignore-eos"})
      audio->excludes(name);
    command->get_option("--draft")->excludes("--input");
  }

  void add_chat() {
    chat_.generation.max_tokens = 1024;
    CLI::App* command =
        add_command("chat", "Talk to a model. /clear starts afresh; /exit or Ctrl-D leaves", chat_.model,
                    "  planish chat HuggingFaceTB/SmolLM2-135M-Instruct", [this] { chat_command(common_, chat_); });
    add_template_options(command, chat_.prompt);
    add_generation_options(command, chat_);
  }

  void add_tokenize() {
    tokenize_.prompt.keeps_bytes = true;
    add_prompt_options(add_command("tokenize", "Show the tokens of a text, byte for byte", tokenize_.model,
                                   "  planish tokenize gpt2.planish -p 'Hello, world'",
                                   [this] { tokenize_command(common_, tokenize_); }),
                       tokenize_.prompt);
  }

  void add_eval() {
    CLI::App* command =
        add_command("eval", "Measure perplexity or accuracy, and divergence from a reference", eval_.models,
                    "  planish eval gpt2.planish --reference openai-community/gpt2 --data book.txt\n"
                    "  planish eval resnet.planish --data labelled-photos",
                    [this] { eval_command(common_, eval_); });
    EvaluateOptions& options = eval_.options;
    command->add_option("--data", options.data, "Text, a table, images or .npz; language models have built-in text")
        ->type_name("DATA");
    command->add_option("--reference", options.reference, "The model to measure KL and top-1 agreement from")
        ->type_name("MODEL");
    command->add_option("--context", options.context, "Tokens in a window; by default 512");
    command->add_option("--skip", options.skip, "Positions left unscored in each window");
    command->add_option("--limit", options.limit, "Use only the first N windows or samples");
    add_preprocess_option(command, options.preprocess);
    command->add_option("-o,--output", eval_.output, "Save the results, for `planish report`")->type_name("FILE.json");
  }

  void add_export() {
    CLI::App* command = add_command("export", "Write a model in another format, without rounding it", export_.model,
                                    "  planish export openai-community/gpt2 -o gpt2.onnx",
                                    [this] { export_command(common_, export_); });
    command->add_option("-o,--output", export_.output, "A .planish, .onnx, .gguf or TensorRT .engine file, or a folder")
        ->required()
        ->type_name("FILE");
    command->add_option("--format", export_.options.format,
                        "planish, onnx, gguf, engine, compressed-tensors or vptq; by default from the extension");
    command->add_option("--opset", export_.options.opset, "For ONNX; by default 17, or more if the model needs it");
    const char* group = "TensorRT";
    command
        ->add_option("--precision", export_.options.engine.precision,
                     "fp32, fp16, int8 or fp8; by default the model's own")
        ->group(group);
    command->add_option("--workspace-gb", export_.workspace_gb, "The most memory for building the engine")
        ->check(CLI::Range(0.001, 1e6).description(""))
        ->group(group);
    command->add_option("--range", export_.ranges, "The lengths of an axis, such as batch=1:8:32; may be repeated")
        ->type_name("AXIS=LEAST:USUAL:MOST")
        ->allow_extra_args(false)
        ->group(group);
  }

  void add_bench() {
    CLI::App* command =
        add_command("bench", "Compare speed, memory and accuracy over models, back ends and batch sizes", bench_.models,
                    "  planish bench openai-community/gpt2 gpt2.planish\n"
                    "  planish bench bert.onnx bert.int8.onnx --backends cpu,ort --batch-sizes 1,8,32 -o results.json",
                    [this] { bench_command(common_, bench_); });
    BenchmarkOptions& options = bench_.options;
    options.least_seconds = 3;
    command->add_option("--backends", options.backends, "Such as cpu,ort")
        ->delimiter(',')
        ->allow_extra_args(false)
        ->excludes("--backend");
    command->add_option("--batch-sizes", options.batch_sizes, "Such as 1,8,32")
        ->delimiter(',')
        ->allow_extra_args(false);
    command->add_option("--seq-len", options.sequence_length, "The length of inputs, for other than language models")
        ->capture_default_str();
    add_input_option(command, bench_.inputs);
    command->add_option("--prompt-tokens", options.prompt_tokens, "The length of the prompt")->capture_default_str();
    command->add_option("--new-tokens", options.new_tokens, "Tokens to decode")->capture_default_str();
    command->add_option("--depth", options.depth, "Tokens in the cache before either")->capture_default_str();
    command->add_option("--warmup", options.warmup, "Untimed runs in each round")->capture_default_str();
    command->add_option("--iters", options.iterations, "Timed runs in all; by default 5, or enough for 3 seconds")
        ->each([&options](const std::string&) { options.least_seconds = 0; });
    command->add_option("--rounds", options.rounds, "Processes for each case, taken in turn")->capture_default_str();
    CLI::Option* data = command->add_option("--data", options.data, "Score on this, as eval does")->type_name("DATA");
    command->add_option("--limit", options.limit, "Use only its first N windows or samples")->needs(data);
    add_preprocess_option(command, options.preprocess);
    command->add_option("--baseline", bench_.baseline, "Exit with 3 if a case is slower than here, beyond the noise")
        ->type_name("OLD.json");
    command->add_option("-o,--output", bench_.output, "Save the results, for `planish report`")->type_name("FILE.json");

    app_.add_subcommand(command_host::kJobCommand)
        ->group("")
        ->add_option_function<std::string>("FILE", command_host::run_benchmark_job);
  }

  void add_serve() {
    CLI::App* command = add_command("serve", "Answer OpenAI's API over HTTP", serve_.model,
                                    "  planish serve SmolLM2-135M-Instruct.planish\n"
                                    "  PLANISH_API_KEY=secret planish serve model.planish --host 0.0.0.0 --memory 4GB",
                                    [this] { serve_command(common_, serve_); });
    command_host::ServeOptions& options = serve_.options;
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

  void add_report() {
    CLI::App* command = app_.add_subcommand("report", "Turn saved results into a page, charts and a conclusion");
    command->add_option("RESULTS", report_.files, "JSON files from bench, eval or quantize")->required()->type_name("");
    command->add_option("-o,--output", report_.folder, "The folder to write")->capture_default_str()->type_name("DIR");
    command->add_option("--format", report_.formats, "One or more, such as html,console; by default all")
        ->check(CLI::IsMember(report_.formats))
        ->delimiter(',')
        ->allow_extra_args(false);
    command->add_option("--threads", common_.runtime.threads, "Has no effect here")->group(kCommonGroup);
    finish_command(command,
                   "  planish report results.json\n"
                   "  planish report speed.json accuracy.json -o docs/results --format markdown",
                   [this] { report_command(common_, report_); });
  }

  void add_inspect() {
    CLI::App* command =
        add_command("inspect", "Show what a model holds and how it will run", inspect_.model,
                    "  planish inspect gpt2.planish --weights\n  planish inspect gpt2.planish --ir program",
                    [this] { inspect_command(common_, inspect_); });
    command->add_option("--ir", inspect_.ir, "Print the model at this stage of compiling")
        ->check(CLI::IsMember({"graph", "optimized", "program"}));
    command->add_flag("--weights", inspect_.weights, "List each weight with its type and size");
  }

  CLI::App app_{"Quantizes a model, runs it, and shows what that cost.", "planish"};
  Common common_;
  bool is_on_its_own_ = false;
  QuantizeArguments quantize_;
  AnalyzeArguments analyze_;
  CompressArguments compress_;
  RunArguments run_;
  RunArguments chat_;
  TokenizeArguments tokenize_;
  EvalArguments eval_;
  ExportArguments export_;
  BenchArguments bench_;
  ReportArguments report_;
  InspectArguments inspect_;
  ServeArguments serve_;
};

int report(const char* message, int status) {
  const LaunchedRank own = launched_rank();
  std::fprintf(stderr, "error: %s%s\n", own.size > 1 ? fmt::format("on rank {}: ", own.rank).c_str() : "", message);
  return status;
}

}  // namespace
}  // namespace planish::cli

int main(int argc, char** argv) {
  using namespace planish;
  using namespace planish::cli;
  stop_on_signals();
  try {
    return CommandLine().run(argc, argv);
  } catch (const Interrupted&) {
    return report("interrupted; nothing was left half-written.", kInterrupted);
  } catch (const UsageError& error) {
    return report(error.what(), kBadUsage);
  } catch (const BudgetError& error) {
    return report(error.what(), kMissedBudget);
  } catch (const std::bad_alloc&) {
    return report("out of memory. Close other programs, or use a smaller model or input.", kFailed);
  } catch (const std::exception& error) {
    return report(error.what(), kFailed);
  }
}
