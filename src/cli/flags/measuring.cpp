#include "api/command_host.h"
#include "cli/flags/command_line.h"

namespace planish::cli {

void add_eval(CommandLine& line) {
  auto [command, arguments] =
      line.add<EvalArguments>("eval", eval_command, "Measure perplexity or accuracy, and divergence from a reference",
                              "  planish eval gpt2.planish --reference openai-community/gpt2 --data book.txt\n"
                              "  planish eval resnet.planish --data labelled-photos");
  EvaluateOptions& options = arguments.options;
  command->add_option("--data", options.data, "Text, a table, images or .npz; language models have built-in text")
      ->type_name("DATA");
  command->add_option("--reference", options.reference, "The model to measure KL and top-1 agreement from")
      ->type_name("MODEL");
  command->add_option("--context", options.context, "Tokens in a window; by default 512");
  command->add_option("--skip", options.skip, "Positions left unscored in each window");
  command->add_option("--limit", options.limit, "Use only the first N windows or samples");
  add_preprocess_option(command, options.preprocess);
  command->add_option("-o,--output", arguments.output, "Save the results, for `planish report`")
      ->type_name("FILE.json");
}

void add_bench(CommandLine& line) {
  auto [command, arguments] = line.add<BenchArguments>(
      "bench", bench_command, "Compare speed, memory and accuracy over models, back ends and batch sizes",
      "  planish bench openai-community/gpt2 gpt2.planish\n"
      "  planish bench bert.onnx bert.int8.onnx --backends cpu,ort --batch-sizes 1,8,32 -o results.json");
  BenchmarkOptions& options = arguments.options;
  options.least_seconds = 3;
  command->add_option("--backends", options.backends, "Such as cpu,ort")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->excludes("--backend");
  command->add_option("--batch-sizes", options.batch_sizes, "Such as 1,8,32")->delimiter(',')->allow_extra_args(false);
  command->add_option("--seq-len", options.sequence_length, "The length of inputs, for other than language models")
      ->capture_default_str();
  add_input_option(command, arguments.inputs);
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
  command->add_option("--baseline", arguments.baseline, "Exit with 3 if a case is slower than here, beyond the noise")
      ->type_name("OLD.json");
  command->add_option("-o,--output", arguments.output, "Save the results, for `planish report`")
      ->type_name("FILE.json");

  line.app.add_subcommand(command_host::kJobCommand)
      ->group("")
      ->add_option_function<std::string>("FILE", command_host::run_benchmark_job);
}

void add_report(CommandLine& line) {
  auto [command, arguments] =
      line.add<ReportArguments>("report", report_command, "Turn saved results into a page, charts and a conclusion",
                                "  planish report results.json\n"
                                "  planish report speed.json accuracy.json -o docs/results --format markdown");
  command->add_option("RESULTS", arguments.files, "JSON files from bench, eval, quantize, compress or analyze")
      ->required()
      ->type_name("");
  command->add_option("-o,--output", arguments.folder, "The folder to write")->capture_default_str()->type_name("DIR");
  command->add_option("--format", arguments.formats, "One or more, such as html,console; by default all")
      ->check(CLI::IsMember(arguments.formats))
      ->delimiter(',')
      ->allow_extra_args(false);
  command->add_option("--threads", line.common.runtime.threads, "Has no effect here")->group(kCommonGroup);
}

}  // namespace planish::cli
