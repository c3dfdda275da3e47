#include "base/error.h"
#include "cli/commands.h"
#include "cli/output.h"

namespace planish::cli {

void eval_command(const Common& common, EvalArguments arguments) {
  arguments.options.runtime = common.runtime;
  const Evaluation evaluation = evaluate(arguments.models, arguments.options);

  OrderedJson json{{"data", evaluation.data},
                   {"backend", evaluation.backend},
                   {"context", evaluation.context},
                   {"windows", evaluation.windows},
                   {"skip", arguments.options.skip}};
  std::vector<std::vector<std::string>> rows{{"Model", "Perplexity", "Next-token accuracy"}};
  if (!arguments.options.reference.empty()) {
    json["reference"] = arguments.options.reference;
    rows[0].insert(rows[0].end(), {"KL divergence", "Top-1 agreement"});
  }
  for (const Scores& scores : evaluation.results) {
    OrderedJson result{{"model", scores.model}, {"count", scores.count}};
    put_estimate(result, "perplexity", scores.perplexity);
    put_estimate(result, "accuracy", scores.accuracy);
    put_estimate(result, "kl", scores.kl);
    put_estimate(result, "top1_agreement", scores.top1_agreement);
    json["results"].push_back(result);
    rows.push_back({scores.model, estimate_text(*scores.perplexity, 3), percent_text(*scores.accuracy)});
    if (scores.kl)
      rows.back().insert(rows.back().end(), {estimate_text(*scores.kl, 5), percent_text(*scores.top1_agreement)});
  }
  if (common.json) return print_json(json);
  print(fmt::format("{}\n{} tokens of {}, in {} windows of {}, on the {}; ± is one standard error.\n", table_text(rows),
                    grouped(evaluation.results[0].count), evaluation.data, evaluation.windows, evaluation.context,
                    evaluation.backend));
}

}  // namespace planish::cli
