#include "cli/flags/command_line.h"

namespace planish::cli {
namespace {

constexpr const char* kGridGroup = "Fixed grids, as integer hardware has them";

void add_budget_options(CLI::App* command, QuantizeArguments& arguments) {
  const auto add = [&](const char* flag, auto& value, const char* help) {
    return command->add_option(flag, value, help)->group("Budgets")->allow_extra_args(false);
  };
  const auto positive = [](const std::string& text) {
    return std::string(std::atof(text.c_str()) > 0 ? "" : "give a number above 0");
  };
  add("--bits", arguments.bits,
      "Bits a weight, over the whole file; 4.75 for a language model. 2,3,4 gives three files")
      ->delimiter(',')
      ->check(positive);
  add("--size", arguments.sizes, "The whole file, such as 80MB; may be repeated")->type_name("SIZE");
  add("--memory", arguments.memory, "The file and the KV cache")->type_name("SIZE");
  add("--context", arguments.options.context, "The tokens in that cache; by default the model's, up to 4096")
      ->check(positive);
  add("--max-kl", arguments.options.max_kl, "The smallest file within this KL divergence")->check(positive);
  add("--max-drop", arguments.options.max_drop, "The smallest within so many points of accuracy")->check(positive);
}

void add_calibration_options(CLI::App* command, auto& options) {
  command->add_option("--effort", options.effort, "How much data each step uses")->type_name("{quick,normal,thorough}");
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

void add_grid_options(CLI::App* command, QuantizeOptions& options) {
  const auto add = [&](const char* flag, auto& value, const char* help) {
    return command->add_option(flag, value, help)->group(kGridGroup);
  };
  add("--config", options.config, "What the device rounds: an AIMET runtime config, or default, per-tensor or products")
      ->type_name("FILE");
  add("--granularity", options.granularity, "Of weights: tensor, channel, block:N or lpbq:N");
  add("--ranges", options.ranges, "min-max, sqnr or percentile:P");
  add("--encodings", options.encodings, "Take all grids from this AIMET file")->type_name("FILE");
  add("--steps", options.steps, "For each block, in the methods that learn")->check(CLI::PositiveNumber);
}

}  // namespace

void add_quantize(CommandLine& line) {
  auto [command, arguments] = line.add<QuantizeArguments>(
      "quantize", quantize_command, "Make a model small and fast, and measure what that cost",
      "  planish quantize openai-community/gpt2\n"
      "  planish quantize ./my-model --size 80MB --calib chats.jsonl -o small.planish\n"
      "  planish quantize ./my-model --bits 2.5,3,4 -o 'm-{bits}.planish'\n"
      "  planish quantize ./my-model --max-kl 0.05\n"
      "  planish quantize ./my-model --weights Q4_K_M -o my-model.gguf\n"
      "  planish quantize resnet.onnx --calib photos --preprocess imagenet.json\n"
      "  planish quantize bert.onnx --weights int8 -o bert.int8.onnx");
  QuantizeOptions& options = arguments.options;
  command->add_option("-o,--output", options.output, "By default NAME.planish")->type_name("FILE");
  add_budget_options(command, arguments);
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
  command->add_option("--format", options.format, "By default from the output's name")
      ->type_name("{planish,gguf,onnx,aimet,compressed-tensors,vptq}");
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
      command->add_option("--report", arguments.report, "Write a page on before and after, layer by layer")
          ->type_name("DIR");
  command->add_flag("--dry-run", arguments.dry_run, "Estimate time, memory and disk, and fetch no weights")
      ->excludes(report);
}

void add_analyze(CommandLine& line) {
  auto [command, arguments] =
      line.add<AnalyzeArguments>("analyze", analyze_command, "Find the layers that suffer most on fixed grids",
                                 "  planish analyze timm/resnet18.a1_in1k --calib photos --weights int4\n"
                                 "  planish analyze bert.onnx --calib samples.npz --report bert-report");
  QuantizeOptions& options = arguments.options;
  command->add_option("--weights", options.weights, "int2 to int16, or a float type; by default int8");
  command->add_option("--activations", options.activations, "float, int8-static, int16-static and so on");
  command->add_option("--method", options.method, "Apply these first, as quantize would on fixed grids");
  add_calibration_options(command, options);
  add_grid_options(command, options);
  command->add_option("--top", arguments.top, "How many tensors the table shows")->capture_default_str();
  command->add_option("-o,--output", arguments.output, "Save all figures as JSON, for report")->type_name("FILE");
  command->add_option("--report", arguments.report, "Write a page with all of them")->type_name("DIR");
}

void add_compress(CommandLine& line) {
  auto [command, arguments] = line.add<CompressArguments>(
      "compress", compress_command, "Factor and prune a model's layers, and measure what that cost",
      "  planish compress timm/resnet18.a1_in1k --macs 0.7 --calib photos\n"
      "  planish compress bert.onnx --parameters 0.6 --calib samples.npz -o small.onnx\n"
      "  planish compress net.onnx --method spatial-svd --ratio layer4=0.5 --calib samples.npz");
  CompressOptions& options = arguments.options;
  command->add_option("-o,--output", options.output, "*.planish or *.onnx; by default NAME-compressed.planish")
      ->type_name("FILE");
  command->add_option("--macs", options.macs, "The share of the multiply-accumulates that may stay")
      ->type_name("SHARE");
  command->add_option("--parameters", options.parameters, "The share of the parameters that may stay")
      ->type_name("SHARE");
  command->add_option("--ratio", arguments.ratios, "The share for layers whose names hold a pattern; may be repeated")
      ->type_name("PATTERN=SHARE")
      ->allow_extra_args(false);
  command->add_option("--method", options.method,
                      "A list of weight-svd, spatial-svd and channel-pruning; by default all");
  command->add_option("--multiple", options.multiple, "Ranks and numbers of channels are multiples of this")
      ->capture_default_str();
  command->add_flag("--tune", options.tunes, "Then fine-tune all weights on --calib, towards the source's outputs");
  add_calibration_options(command, options);
}

}  // namespace planish::cli
