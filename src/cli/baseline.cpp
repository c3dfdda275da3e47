#include "cli/baseline.h"

#include "base/error.h"
#include "base/plain_text.h"
#include "base/progress.h"

namespace planish::cli {
namespace {

// A machine drifts between two benchmarks by more than either can see.
constexpr double kDrift = 0.1;

Json field_at(const Json& object, const char* pointer) {
  const Json::json_pointer place(pointer);
  return object.contains(place) ? object[place] : Json();
}

double figure_at(const Json& result, const char* pointer) {
  const Json field = field_at(result, pointer);
  return field.is_number() ? std::max(field.get<double>(), 0.0) : 0;
}

// The time now over the time then, by the worst of the figures that both have.
double slowdown(const Json& then, const Json& now) {
  double worst = 0;
  for (const auto& [pointer, is_rate] :
       {std::pair{"/latency_ms/p50", false}, {"/throughput", true}, {"/prompt_tokens_per_s", true}}) {
    const double before = figure_at(then, pointer);
    const double after = figure_at(now, pointer);
    if (before > 0 && after > 0) worst = std::max(worst, is_rate ? before / after : after / before);
  }
  return worst;
}

bool is_same_case(const Json& a, const Json& b) {
  const auto has_shapes = [](const Json& one) {
    return field_at(one, "/inputs").is_string() && !one.contains("error");
  };
  if (has_shapes(a) && has_shapes(b) && a["inputs"] != b["inputs"]) return false;
  return std::ranges::all_of(std::array{"/model", "/backend", "/batch"},
                             [&](const char* key) { return field_at(a, key) == field_at(b, key); });
}

}  // namespace

Baseline::Baseline(const Path& file, const OrderedJson& settings, const OrderedJson& machine)
    : file_(read_result_file(file)) {
  require_result_kind(file_, ResultKind::bench);
  const Json now{{"settings", settings}, {"machine", machine}};
  const auto differs = [&](const char* pointer) {
    const Json then = field_at(file_.contents, pointer);
    return !then.is_null() && then != field_at(now, pointer);
  };
  for (const char* pointer :
       {"/settings/prompt_tokens", "/settings/new_tokens", "/settings/depth", "/settings/seq_len", "/machine/threads"})
    if (differs(pointer))
      fail<UsageError>("{} was measured with {} {}, and this would be with {}. Use the same settings.", file_.name,
                       Path(pointer).filename().string(), json_text(field_at(file_.contents, pointer)),
                       json_text(field_at(now, pointer)));
  if (differs("/machine/cpu") || differs("/machine/instruction_set"))
    warn(file_.name + " was measured on another machine, so a difference may be the machine's");
}

std::vector<std::string> Baseline::mark(OrderedJson& results, const std::string& device) const {
  if (const Json then = field_at(file_.contents, "/machine/device");
      then.is_string() && !device.empty() && then != device)
    warn(file_.name + " was measured on another GPU, so a difference may be the GPU's");
  const Json earlier = field_at(file_.contents, "/results");
  std::vector<std::string> regressions;
  size_t compared = 0;
  for (OrderedJson& result : results) {
    const Json now = result;
    const auto then = std::ranges::find_if(
        earlier, [&](const Json& one) { return is_same_case(one, now) && slowdown(one, one) > 0; });
    if (then == earlier.end()) continue;
    ++compared;
    const double ratio = slowdown(*then, now);
    const double noise = kDrift + figure_at(*then, "/spread") + figure_at(now, "/spread");
    const bool has_regressed = ratio == 0 || ratio - 1 > noise;
    result["baseline"] = {{"change", ratio > 0 ? OrderedJson(ratio - 1) : OrderedJson()}, {"regressed", has_regressed}};
    if (has_regressed)
      regressions.push_back(fmt::format("{} on {} at batch {} {}", one_line(now["model"].get<std::string>()),
                                        now["backend"].get<std::string>(), now["batch"].get<int64_t>(),
                                        ratio == 0 ? "now fails"
                                                   : fmt::format("is {:.0f}% slower, with {:.0f}% allowed for noise",
                                                                 100 * (ratio - 1), 100 * noise)));
  }
  if (compared == 0) fail("{} has none of these cases. Name the same models, back ends and batch sizes.", file_.name);
  if (compared < results.size())
    warn(fmt::format("{} of the {} cases are not in {}", results.size() - compared, results.size(), file_.name));
  return regressions;
}

}  // namespace planish::cli
