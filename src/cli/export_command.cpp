#include <sstream>

#include "base/error.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/output.h"

namespace planish::cli {

namespace {

std::pair<std::string, AxisRange> parse_range(const std::string& text) {
  std::istringstream fields(text);
  std::string axis;
  AxisRange range;
  std::array<char, 2> colons{};
  std::getline(fields, axis, '=') >> range.least >> colons[0] >> range.usual >> colons[1] >> range.most;
  if (!fields || !fields.eof() || colons != std::array{':', ':'})
    fail<UsageError>("--range {} must be AXIS=LEAST:USUAL:MOST, as in batch=1:8:32.", text);
  return {axis, range};
}

}  // namespace

void export_command(const Common& common, const ExportArguments& arguments) {
  SaveOptions options = arguments.options;
  options.engine.workspace_bytes = static_cast<uint64_t>(arguments.workspace_gb * 1e9);
  for (const std::string& range : arguments.ranges)
    if (!options.engine.ranges.insert(parse_range(range)).second)
      fail<UsageError>("--range {} names an axis for the second time. Give each one range.", range);
  RuntimeOptions runtime = common.runtime;
  if (arguments.output.ends_with(".engine")) runtime.backend = "trt";
  const uint64_t bytes = Model(arguments.model, {runtime}).save(arguments.output, options);
  if (common.json)
    print_json({{"output", arguments.output}, {"bytes", bytes}});
  else
    print(fmt::format("Wrote {}, {}\n", arguments.output, bytes_text(bytes)));
}

}  // namespace planish::cli
