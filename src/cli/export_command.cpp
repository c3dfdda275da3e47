#include "base/error.h"
#include "base/units.h"
#include "cli/commands.h"
#include "cli/output.h"

namespace planish::cli {

void export_command(const Common& common, const ExportArguments& arguments) {
  const uint64_t bytes = Model(arguments.model, {common.runtime}).save(arguments.output, arguments.options);
  if (common.json)
    print_json({{"output", arguments.output}, {"bytes", bytes}});
  else
    print(fmt::format("Wrote {}, {}\n", arguments.output, bytes_text(bytes)));
}

}  // namespace planish::cli
