#include "base/error.h"
#include "cli/output.h"
#include "cli/results.h"

namespace planish::cli {
namespace {

struct ScoreColumn {
  const char* title;
  std::optional<Estimate> Scores::* score;
  int decimals;  // 0 for a percentage
};

constexpr std::array<ScoreColumn, 6> kScoreColumns{{{"Perplexity", &Scores::perplexity, 3},
                                                    {"Accuracy", &Scores::accuracy, 0},
                                                    {"Spearman", &Scores::spearman, 4},
                                                    {"KL divergence", &Scores::kl, 5},
                                                    {"Top-1 agreement", &Scores::top1_agreement, 0},
                                                    {"Relative error", &Scores::relative_error, 5}}};

struct DifferenceLine {
  const char* field;
  const char* title;
  const char* unit;
  std::optional<Differences> Scores::* differences;
};

constexpr std::array<DifferenceLine, 2> kDifferenceLines{
    {{"token_differences", "token ids", "texts", &Scores::token_differences},
     {"template_differences", "rendered chats", "conversations", &Scores::template_differences}}};

std::string differences_text(const Evaluation& evaluation) {
  std::string text;
  for (const Scores& scores : evaluation.results) {
    for (const DifferenceLine& line : kDifferenceLines) {
      const std::optional<Differences>& found = scores.*line.differences;
      if (!found) continue;
      text += fmt::format("{}: {} ", scores.model, line.title);
      text += found->differing ? fmt::format("DIFFER from the reference's in {} of {} {}. The first: {}\n",
                                             found->differing, found->compared, line.unit, one_line(found->first))
                               : fmt::format("equal the reference's in all {} {}.\n", found->compared, line.unit);
    }
  }
  return text;
}

OrderedJson evaluation_json(const Evaluation& evaluation, const EvaluateOptions& options) {
  OrderedJson json = result_header("planish.eval", options.runtime);
  json.update({{"data", evaluation.data},
               {"backend", evaluation.backend},
               {"context", evaluation.context},
               {"windows", evaluation.windows},
               {"skip", options.skip}});
  if (!options.reference.empty()) json["reference"] = options.reference;
  for (const Scores& scores : evaluation.results) {
    OrderedJson result{{"model", scores.model}, {"bytes", scores.bytes}, {"precision", scores.precision}};
    put_scores(result, scores);
    for (const DifferenceLine& line : kDifferenceLines)
      if (const std::optional<Differences>& found = scores.*line.differences)
        result[line.field] = {{"compared", found->compared}, {"differing", found->differing}, {"first", found->first}};
    json["results"].push_back(result);
  }
  return json;
}

std::string evaluation_text(const Evaluation& evaluation) {
  std::vector<std::vector<std::string>> rows{{"Model"}};
  for (const Scores& scores : evaluation.results) rows.push_back({scores.model});
  for (const ScoreColumn& column : kScoreColumns) {
    if (std::ranges::none_of(evaluation.results,
                             [&](const Scores& scores) { return (scores.*column.score).has_value(); }))
      continue;
    rows[0].emplace_back(evaluation.windows && column.score == &Scores::accuracy ? "Next-token accuracy"
                                                                                 : column.title);
    for (size_t row = 1; const Scores& scores : evaluation.results) {
      const std::optional<Estimate>& score = scores.*column.score;
      rows[row++].push_back(!score            ? ""
                            : column.decimals ? estimate_text(*score, column.decimals)
                                              : percent_text(*score));
    }
  }
  const std::string what = evaluation.windows ? fmt::format("tokens of {}, in {} windows of {}", evaluation.data,
                                                            evaluation.windows, evaluation.context)
                                              : "samples of " + evaluation.data;
  return fmt::format("{}\n{} {}, on the {}; ± is one standard error.\n", table_text(rows),
                     grouped(evaluation.results[0].count), what, hardware_of(evaluation.backend));
}

}  // namespace

void eval_command(const Common& common, EvalArguments arguments) {
  arguments.options.runtime = common.runtime;
  const EvaluateOptions& options = arguments.options;
  std::vector<std::string> models = arguments.models;
  if (!options.reference.empty()) models.push_back(options.reference);
  require_distinct(arguments.output, models, common.runtime, {options.data, options.preprocess});
  std::optional<OutputFile> file;
  if (!arguments.output.empty()) file.emplace(arguments.output);
  const Evaluation evaluation = evaluate(arguments.models, options);
  const OrderedJson json = evaluation_json(evaluation, options);
  if (file) save_results(json, *file);
  if (common.json)
    print_json(json);
  else
    print(evaluation_text(evaluation) + differences_text(evaluation));
}

}  // namespace planish::cli
