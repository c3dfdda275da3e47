#pragma once

#include "base/json.h"
#include "planish/pim.h"

namespace planish::cli {

OrderedJson pim_json(const PimReport& report, bool with_layers);
/// Both print to stderr.
void show_pim_totals(const PimReport& report);
void show_pim_layers(const PimReport& report);
/// Writes and commits a Chrome trace of both streams in simulated time, with pim_json() as a further field.
void save_pim_timeline(const PimReport& report, OutputFile& file);

}  // namespace planish::cli
