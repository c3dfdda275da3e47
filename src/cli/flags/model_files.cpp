#include "cli/flags/command_line.h"

namespace planish::cli {

void add_export(CommandLine& line) {
  auto [command, arguments] =
      line.add<ExportArguments>("export", export_command, "Write a model in another format, without rounding it",
                                "  planish export openai-community/gpt2 -o gpt2.onnx");
  command->add_option("-o,--output", arguments.output, "A .planish, .onnx, .gguf or TensorRT .engine file, or a folder")
      ->required()
      ->type_name("FILE");
  command->add_option("--format", arguments.options.format, "By default from the extension")
      ->type_name("{planish,onnx,gguf,engine,compressed-tensors,vptq}");
  command->add_option("--opset", arguments.options.opset, "For ONNX; by default 17, or more if the model needs it");
  const char* group = "TensorRT";
  command
      ->add_option("--precision", arguments.options.engine.precision,
                   "fp32, fp16, int8 or fp8; by default the model's own")
      ->group(group);
  command->add_option("--workspace-gb", arguments.workspace_gb, "The most memory for building the engine")
      ->check(CLI::Range(0.001, 1e6).description(""))
      ->group(group);
  command->add_option("--range", arguments.ranges, "The lengths of an axis, such as batch=1:8:32; may be repeated")
      ->type_name("AXIS=LEAST:USUAL:MOST")
      ->allow_extra_args(false)
      ->group(group);
}

void add_inspect(CommandLine& line) {
  auto [command, arguments] = line.add<InspectArguments>(
      "inspect", inspect_command, "Show what a model holds and how it will run",
      "  planish inspect gpt2.planish --weights\n  planish inspect gpt2.planish --ir program");
  command->add_option("--ir", arguments.ir, "Print the model at this stage of compiling")
      ->check(CLI::IsMember({"graph", "optimized", "program"}));
  command->add_flag("--weights", arguments.weights, "List each weight with its type and size")->excludes("--ir");
}

}  // namespace planish::cli
