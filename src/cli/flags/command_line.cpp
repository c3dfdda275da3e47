#include "cli/flags/command_line.h"

#include "api/command_host.h"
#include "base/error.h"
#include "base/units.h"

namespace planish::cli {
namespace {

constexpr const char* kModelHelp =
    "A .planish, .gguf or .onnx file, a checkpoint or adapter, a Hugging Face ID[@REVISION][:FILE], "
    "ollama:NAME[:TAG] or ngc:ORG[/TEAM]/NAME:VERSION";

void add_pim_options(CLI::App* command, PimOptions& pim) {
  const char* group = "With --backend pim, the simulated processing in memory";
  command->add_option("--offload", pim.offload, "auto takes what gains by it; unsplit takes all, with whole sums")
      ->type_name("{auto,all,unsplit}")
      ->group(group);
  command->add_option("--pim-device", pim.device, "A JSON file that describes another device")
      ->type_name("FILE")
      ->group(group);
  command->add_option("--pim-host", pim.host, "What computes the rest")->type_name("{cpu,cuda}")->group(group);
}

}  // namespace

CommandLine::CommandLine() {
  app.set_version_flag("--version", command_host::version_text,
                       "Show the version, and the back ends and instruction sets found");
  app.require_subcommand(1);
  app.footer(
      "Start with:  planish quantize openai-community/gpt2\n"
      "Exit status: 0; 1 for an error; 2 for usage; 3 for a missed budget; 130 after Ctrl-C.");
  for (const auto add_command : {add_quantize, add_analyze, add_compress, add_run, add_chat, add_serve, add_tokenize,
                                 add_eval, add_export, add_bench, add_report, add_inspect, add_completion})
    add_command(*this);
}

int CommandLine::run(int argc, char** argv) {
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    const bool is_unknown = app.get_subcommands().empty() && argc > 1;
    const std::string cause = is_unknown ? "'" + std::string(argv[1]) + "' is not a command" : error.what();
    throw UsageError(cause + ". See --help.");
  }
  return 0;
}

void CommandLine::add_model_options(CLI::App* command, CLI::Option* model) {
  model->description(kModelHelp)->required()->type_name("");
  const auto is_one_of = [&](std::initializer_list<const char*> names) {
    return std::ranges::count(names, command->get_name()) > 0;
  };
  const auto add_shared = [&](const char* flag, auto& value, const char* help) {
    return command->add_option(flag, value, help)->group(kCommonGroup);
  };
  RuntimeOptions& runtime = common.runtime;
  add_shared("--threads", runtime.threads, "By default, one for each physical core that may be used");
  add_shared("--backend", runtime.backend, "The last three are ONNX Runtime")
      ->type_name("{auto,cpu,cuda,pim,ort,ort-cuda,trt}");
  command
      ->add_option_function<std::string>(
          "--device-memory", [&runtime](const std::string& size) { runtime.device_memory = parse_bytes(size); },
          "The most of the GPU's memory to plan with; layers beyond it run on the CPU")
      ->type_name("SIZE")
      ->group(kCommonGroup);
  command->add_flag("--trust-remote-code", runtime.trust_remote_code, "Allow a model's files to run code")
      ->group(kCommonGroup);
  add_shared("--task", runtime.task, "Which head of a checkpoint to use; by default its own");
  add_shared("--base", runtime.base, "The model to merge an adapter into")->type_name("MODEL");
  if (!is_one_of({"quantize", "compress", "analyze"})) {
    add_shared("--kv-cache", runtime.kv_cache, "By default f16 if quantized")->type_name("{f32,f16,int8}");
    add_shared("--activations", runtime.activations,
               "For weights that another tool quantized; by default int8 for GGUF")
        ->type_name("{float,int8}");
  }
  if (is_one_of({"run", "chat", "serve", "eval", "inspect"})) add_pim_options(command, runtime.pim);
  if (is_one_of({"quantize", "run", "serve"}))
    command->add_flag("--no-split", is_on_its_own_, "Under mpirun, do a job of its own in each process")
        ->group(kCommonGroup);
}

void CommandLine::finish(CLI::App* command, const char* examples, const std::function<void()>& action) {
  command->add_flag("--json", common.json, "Print one JSON object")->group(kCommonGroup);
  command->add_flag("-q,--quiet", common.quiet, "Show no progress")->group(kCommonGroup);
  command->footer(std::string("Examples:\n") + examples);
  command->callback([this, action, command] {
    common.runtime.split = command->get_option_no_throw("--no-split") && !is_on_its_own_;
    if (is_helper(common)) {
      common.quiet = true;
      silence_output();
    }
    show_progress(!common.quiet);
    action();
  });
}

void add_preprocess_option(CLI::App* command, std::string& preprocess) {
  command
      ->add_option("--preprocess", preprocess,
                   "How images become inputs: a file, or settings such as size=224,fit=crop,resize=256,"
                   "scale=1/255,mean=0.5,std=0.5,layout=nchw")
      ->type_name("SETTINGS");
}

void add_input_option(CLI::App* command, std::vector<std::string>& inputs) {
  command->add_option("--input", inputs, "An input tensor; may be repeated")
      ->type_name("NAME=FILE.npy")
      ->allow_extra_args(false);
}

}  // namespace planish::cli
