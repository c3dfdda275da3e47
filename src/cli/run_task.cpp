#include "cli/run_task.h"

#include <fmt/ranges.h>

#include "cli/output.h"
#include "cli/prompt.h"

namespace planish::cli {
namespace {

OrderedJson finding_json(const Finding& finding) {
  OrderedJson json;
  if (!finding.label.empty()) json["label"] = finding.label;
  if (finding.start >= 0) json["text"] = finding.text;
  json["score"] = finding.score;
  if (finding.id >= 0) json["id"] = finding.id;
  if (finding.start >= 0) json.update(OrderedJson{{"start", finding.start}, {"end", finding.end}});
  return json;
}

std::string findings_text(const std::vector<Finding>& findings) {
  size_t width = 0;
  for (const Finding& finding : findings)
    if (!finding.label.empty() && !finding.text.empty()) width = std::max(width, finding.label.size() + 2);
  std::string text;
  for (size_t index = 0; index < findings.size(); ++index) {
    const Finding& finding = findings[index];
    if (index > 0 && finding.id >= 0 && finding.start != findings[index - 1].start) text += "\n";  // the next mask
    text += fmt::format("{:.4f}  {:<{}}{}\n", finding.score, one_line(finding.label), width, one_line(finding.text));
  }
  return text;
}

}  // namespace

OrderedJson run_task(Model& model, const RunArguments& arguments, const Common& common) {
  TaskInput input = arguments.task;
  if (arguments.prompt.is_given()) input.text = prompt_text(arguments.prompt);
  if (!arguments.text_pair_file.empty()) input.text_pair = prompt_text({.file = arguments.text_pair_file});
  const TaskResult result = model.predict(input);

  OrderedJson json{{"task", result.task}, {"findings", OrderedJson::array()}};
  for (const Finding& finding : result.findings) json["findings"].push_back(finding_json(finding));
  if (!result.embedding.empty()) json["embedding"] = result.embedding;
  if (common.json) return json;
  if (!result.findings.empty())
    print(findings_text(result.findings));
  else if (!result.embedding.empty())
    print(fmt::format("{}\n", fmt::join(result.embedding, " ")));
  else if (!common.quiet)
    fmt::print(stderr, "Nothing was found\n");
  return json;
}

}  // namespace planish::cli
