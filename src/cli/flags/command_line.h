#pragma once

#include <CLI/CLI.hpp>

#include "cli/commands.h"

namespace planish::cli {

/// All the commands, and the flags that they share.
class CommandLine {
 public:
  CommandLine();

  /// Carries out the command, and gives the exit status.
  int run(int argc, char** argv);

  /// Adds a command, and gives it with the arguments that its own flags are to fill.
  template <class Arguments>
  std::pair<CLI::App*, Arguments&> add(const char* name, const auto& action, const char* summary,
                                       const char* examples) {
    const auto arguments = std::make_shared<Arguments>();
    CLI::App* command = app.add_subcommand(name, summary);
    if constexpr (requires { arguments->model; })
      add_model_options(command, command->add_option("MODEL", arguments->model));
    if constexpr (requires { arguments->models; })
      add_model_options(command, command->add_option("MODEL", arguments->models));
    finish(command, examples, [this, &action, arguments] { action(common, *arguments); });
    return {command, *arguments};
  }

  CLI::App app{"Quantizes a model, runs it, and shows what that cost.", "planish"};
  Common common;

 private:
  void add_model_options(CLI::App* command, CLI::Option* model);
  void finish(CLI::App* command, const char* examples, const std::function<void()>& action);

  bool is_on_its_own_ = false;
};

inline constexpr const char* kCommonGroup = "Every command";

void add_preprocess_option(CLI::App* command, std::string& preprocess);
void add_input_option(CLI::App* command, std::vector<std::string>& inputs);

void add_quantize(CommandLine& line);
void add_analyze(CommandLine& line);
void add_compress(CommandLine& line);
void add_run(CommandLine& line);
void add_chat(CommandLine& line);
void add_serve(CommandLine& line);
void add_tokenize(CommandLine& line);
void add_eval(CommandLine& line);
void add_export(CommandLine& line);
void add_bench(CommandLine& line);
void add_report(CommandLine& line);
void add_inspect(CommandLine& line);
void add_completion(CommandLine& line);

}  // namespace planish::cli
