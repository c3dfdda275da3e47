#pragma once

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "api/serve.h"
#include "base/system.h"
#include "planish/planish.h"

// Each command's arguments, as cli/flags parses them, and the function that carries it out.

namespace planish::cli {

/// Set by any signal to stop but Ctrl-C, which a command may take to mean only the work in hand.
inline volatile std::sig_atomic_t must_exit = 0;

struct Common {
  RuntimeOptions runtime;
  bool json = false;
  bool quiet = false;
};

/// Whether it is one of mpirun's processes that leave all output to rank 0.
inline bool is_helper(const Common& common) { return common.runtime.split && launched_rank().rank > 0; }
/// From now on, print() writes nothing.
void silence_output();

struct PromptArguments {
  std::optional<std::string> text;
  std::string file;
  bool keeps_bytes = false;  ///< Of the file: its byte-order mark and its line ends.
  bool chat = false;
  std::optional<std::string> system;
  std::string messages_file;
  std::string template_variables;

  bool is_given() const { return text || !file.empty() || !messages_file.empty(); }
  bool asks_for_chat() const { return chat || system || !messages_file.empty() || !template_variables.empty(); }
};

struct QuantizeArguments {
  std::string model;
  QuantizeOptions options;
  std::vector<double> bits;
  std::vector<std::string> sizes;
  std::string memory;
  bool dry_run = false;
  std::string report;
};

struct AnalyzeArguments {
  std::string model;
  QuantizeOptions options;
  std::string output;
  std::string report;
  size_t top = 20;
};

struct CompressArguments {
  std::string model;
  CompressOptions options;
  std::vector<std::string> ratios;
};

struct RunArguments {
  std::string model;
  PromptArguments prompt;
  bool raw = false;
  GenerateOptions generation;
  int64_t context = 0;
  std::string draft;
  bool has_temperature = false;
  std::string generation_flag;  ///< One that was given, of those that only generating reads.
  bool has_top = false;
  std::string audio;
  TranscribeOptions transcription;
  std::vector<std::string> inputs;
  bool skip_padding = false;
  std::string output;
  std::optional<std::string> profile;  ///< Empty to show it and save nothing.
  TaskInput task;                      ///< All but its first text.
  std::string text_pair_file;
};

struct TokenizeArguments {
  std::string model;
  PromptArguments prompt;
};

struct EvalArguments {
  std::vector<std::string> models;
  EvaluateOptions options;
  std::string output;
};

struct ExportArguments {
  std::string model;
  std::string output;
  SaveOptions options;
  double workspace_gb = 0;
  std::vector<std::string> ranges;
};

struct BenchArguments {
  std::vector<std::string> models;
  BenchmarkOptions options;
  std::vector<std::string> inputs;
  std::string output;
  std::string baseline;
};

struct ReportArguments {
  std::vector<std::string> files;
  std::string folder = "report";
  std::vector<std::string> formats{"html", "markdown", "console"};
};

struct ServeArguments {
  std::string model;
  command_host::ServeOptions options;
};

struct InspectArguments {
  std::string model;
  std::string ir;
  bool weights = false;
};

void quantize_command(const Common& common, QuantizeArguments arguments);
void analyze_command(const Common& common, AnalyzeArguments arguments);
void compress_command(const Common& common, CompressArguments arguments);
void run_command(const Common& common, const RunArguments& arguments);
void chat_command(const Common& common, const RunArguments& arguments);
void tokenize_command(const Common& common, const TokenizeArguments& arguments);
void eval_command(const Common& common, EvalArguments arguments);
void export_command(const Common& common, const ExportArguments& arguments);
void bench_command(const Common& common, BenchArguments arguments);
void report_command(const Common& common, const ReportArguments& arguments);
void serve_command(const Common& common, const ServeArguments& arguments);
void inspect_command(const Common& common, const InspectArguments& arguments);

}  // namespace planish::cli
